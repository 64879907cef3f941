//! The functions that casts and operators become. They are registered, so that a worker finds them
//! by name, but no user is meant to call them: each name starts with `#`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, StringArray};
use arrow::compute::try_binary;
use arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, IntervalMonthDayNanoType, IntervalUnit,
};
use arrow::error::ArrowError;
use datafusion::common::cast::as_int64_array;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit,
};
use trawl_functions::{as_text, is_json, marked_as_json};

use super::{convert as arrays, interval};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Builtin {
    /// To the type of the second argument. The third spells that type, since literals that differ
    /// only in their time zone are equal, and the optimizer would take two such casts for one.
    Cast,
    Json,
    Uuid,
    /// Like `Uuid`, but other text stays as it is.
    RespellUuid,
    MultiplyInterval,
    DivideInterval,
    /// `text[first:last]`
    Slice,
}

impl Builtin {
    /// The function that `tries` gives NULL for a value that does not fit.
    pub fn name(self, tries: bool) -> &'static str {
        match (self, tries) {
            (Self::Cast, false) => "#cast",
            (Self::Cast, true) => "#try_cast",
            (Self::Json, false) => "#json",
            (Self::Json, true) => "#try_json",
            (Self::Uuid, false) => "#uuid",
            (Self::Uuid, true) => "#try_uuid",
            (Self::RespellUuid, _) => "#respell_uuid",
            (Self::MultiplyInterval, _) => "#multiply_interval",
            (Self::DivideInterval, _) => "#divide_interval",
            (Self::Slice, _) => "#slice",
        }
    }

    fn function(self, tries: bool) -> ScalarUDF {
        let arity = match self {
            Self::Json | Self::Uuid | Self::RespellUuid => 1,
            Self::Cast | Self::Slice => 3,
            _ => 2,
        };
        ScalarUDF::new_from_impl(Function {
            builtin: self,
            tries,
            signature: Signature::any(arity, Volatility::Immutable),
        })
    }
}

pub(in crate::plan) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    use Builtin::*;
    let casts = [Cast, Json, Uuid].into_iter();
    let others = [RespellUuid, MultiplyInterval, DivideInterval, Slice];
    (casts.flat_map(|cast| [cast.function(false), cast.function(true)]))
        .chain(others.map(|other| other.function(false)))
        .map(Arc::new)
}

/// `expr` as a value of type `to`. A literal is converted at once, so that it can be pruned on.
pub(in crate::plan) fn convert(expr: Expr, to: &DataType, tries: bool) -> Expr {
    let folded = expr.as_literal().and_then(|value| {
        let converted = arrays::convert(&value.to_array().ok()?, to, tries).ok()?;
        ScalarValue::try_from_array(&converted, 0).ok()
    });
    match (folded, ScalarValue::try_new_null(to)) {
        (Some(value), _) => lit(value),
        (None, Ok(null)) => {
            Builtin::Cast
                .function(tries)
                .call(vec![expr, lit(null), lit(to.to_string())])
        }
        (None, Err(_)) => cast(expr, to.clone()),
    }
}

pub(crate) fn noted_as_uuid(field: Field) -> Field {
    field.with_metadata([(trawl_scanner::UUID_NOTE.to_owned(), String::new())].into())
}

pub(crate) fn is_uuid(field: &Field) -> bool {
    field.metadata().contains_key(trawl_scanner::UUID_NOTE)
}

pub(in crate::plan) fn uuid(text: Expr) -> Expr {
    Builtin::Uuid.function(false).call(vec![text])
}

pub(in crate::plan) fn respell_uuid(text: Expr) -> Expr {
    Builtin::RespellUuid.function(false).call(vec![text])
}

pub(in crate::plan) fn spell_uuid(text: &str) -> Option<String> {
    Some(uuid::Uuid::try_parse(text).ok()?.to_string())
}

/// `how` is one of the two that take an interval.
pub(in crate::plan) fn scale_interval(how: Builtin, interval: Expr, by: Expr) -> Expr {
    let interval = cast(interval, DataType::Interval(IntervalUnit::MonthDayNano));
    (how.function(false)).call(vec![interval, cast(by, DataType::Float64)])
}

pub(in crate::plan) fn slice(text: Expr, first: Expr, last: Expr) -> Expr {
    let ends = [first, last].map(|end| cast(end, DataType::Int64));
    (Builtin::Slice.function(false)).call([text].into_iter().chain(ends).collect())
}

/// Characters count from 1, or back from -1.
fn characters(text: &str, first: i64, last: i64) -> String {
    let length = text.chars().count() as i64;
    let position = |end: i64| if end < 0 { length + end + 1 } else { end };
    let kept = text.chars().take(position(last).max(0) as usize);
    kept.skip(position(first).max(1) as usize - 1).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    builtin: Builtin,
    tries: bool,
    signature: Signature,
}

impl Function {
    fn apply(&self, args: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
        let check = |name: &str, read: fn(&str) -> Option<String>| -> Result<ArrayRef> {
            let texts = as_text(&args[0])?;
            let checked: StringArray = texts.iter().map(|text| read(text?)).collect();
            if !self.tries {
                arrays::check_none_lost(&texts, &checked, name)?;
            }
            Ok(Arc::new(checked))
        };
        match self.builtin {
            Builtin::Cast => Ok(arrays::convert(&args[0], to, self.tries)?),
            Builtin::Json => check("JSON", |text| is_json(text).then(|| text.to_owned())),
            Builtin::Uuid => check("UUID", spell_uuid),
            Builtin::RespellUuid => check("UUID", |text| {
                spell_uuid(text).or_else(|| Some(text.to_owned()))
            }),
            Builtin::Slice => {
                let (texts, ends) = (as_text(&args[0])?, as_int64_array(&args[1])?);
                let rows = texts.iter().zip(ends).zip(as_int64_array(&args[2])?);
                let slices =
                    rows.map(|((text, first), last)| Some(characters(text?, first?, last?)));
                Ok(Arc::new(slices.collect::<StringArray>()))
            }
            how => {
                let (Some(intervals), Some(factors)) = (
                    args[0].as_primitive_opt::<IntervalMonthDayNanoType>(),
                    args[1].as_primitive_opt::<Float64Type>(),
                ) else {
                    return plan_err!("only an interval can be scaled, and only by a number");
                };
                let scaled: IntervalMonthDayNanoArray = try_binary(intervals, factors, |a, b| {
                    let scaled = match how {
                        Builtin::DivideInterval => interval::scale(a, 1.0, b),
                        _ => interval::scale(a, b, 1.0),
                    };
                    scaled.ok_or_else(|| {
                        ArrowError::ArithmeticOverflow("the interval is too long".to_owned())
                    })
                })?;
                Ok(Arc::new(scaled))
            }
        }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.builtin.name(self.tries)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let from = &types[0];
        match self.builtin {
            Builtin::Cast => Ok(types[1].clone()),
            Builtin::Json if from.is_nested() || from.is_temporal() => {
                plan_err!("only text, numbers and booleans are cast to JSON; write to_json(…)")
            }
            Builtin::Json | Builtin::Uuid | Builtin::RespellUuid | Builtin::Slice => {
                Ok(DataType::Utf8)
            }
            _ => Ok(from.clone()),
        }
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = args.arg_fields.iter();
        let types: Vec<_> = fields.map(|field| field.data_type().clone()).collect();
        let is_nullable =
            self.tries || self.builtin != Builtin::Cast || args.arg_fields[0].is_nullable();
        let field = Field::new(self.name(), self.return_type(&types)?, is_nullable);
        Ok(Arc::new(match self.builtin {
            Builtin::Json => marked_as_json(field),
            Builtin::Uuid => noted_as_uuid(field),
            _ => field,
        }))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = match self.builtin {
            Builtin::Cast => &args.args[..1],
            _ => &args.args,
        };
        let result = self.apply(
            &ColumnarValue::values_to_arrays(values)?,
            args.return_type(),
        )?;
        let is_scalar = |value: &ColumnarValue| matches!(value, ColumnarValue::Scalar(_));
        Ok(match values.iter().all(is_scalar) && result.len() == 1 {
            true => ScalarValue::try_from_array(&result, 0)?.into(),
            false => result.into(),
        })
    }
}
