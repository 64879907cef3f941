//! A cast between dates and timestamps that the optimizer cannot get wrong.
//!
//! DataFusion turns `CAST(column AS finer) < constant` into `column < CAST(constant AS coarser)`,
//! though that truncates the constant, and likewise forgets a change of zone. This function is
//! opaque to that rule, and gives the exact range of the column instead, so the scan still prunes.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use trawl_functions::across_clocks;

/// The function to use in place of a cast from `from` to `to`, if one is needed.
pub(crate) fn retime(from: &DataType, to: &DataType) -> Option<ScalarUDF> {
    let is_needed = matches!(to, DataType::Timestamp(..))
        && (tick_nanos(from)? != tick_nanos(to)? || moves_the_clock(from, to));
    is_needed.then(|| Retime::function(to.clone()))
}

/// It takes a time that a zone's clocks skip or repeat, on which Arrow's cast fails.
pub(super) fn cast_time(value: &ColumnarValue, to: &DataType) -> Result<ColumnarValue> {
    let moved: ColumnarValue = match value {
        _ if !moves_the_clock(&value.data_type(), to) => value.clone(),
        ColumnarValue::Array(times) => across_clocks(times, to)?.into(),
        ColumnarValue::Scalar(time) => {
            ScalarValue::try_from_array(&across_clocks(&time.to_array()?, to)?, 0)?.into()
        }
    };
    moved.cast_to(to, None)
}

fn tick_nanos(data_type: &DataType) -> Option<i128> {
    match data_type {
        DataType::Date32 => Some(86_400_000_000_000),
        DataType::Timestamp(TimeUnit::Second, _) => Some(1_000_000_000),
        DataType::Timestamp(TimeUnit::Millisecond, _) => Some(1_000_000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(1_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(1),
        _ => None,
    }
}

fn moves_the_clock(from: &DataType, to: &DataType) -> bool {
    !matches!(from, DataType::Timestamp(_, Some(_)))
        && matches!(to, DataType::Timestamp(_, Some(zone)) if &**zone != "UTC")
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Retime {
    pub to: DataType,
    signature: Signature,
}

impl Retime {
    pub fn function(to: DataType) -> ScalarUDF {
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { to, signature })
    }

    /// The values of type `from` that become `value`: from the first up to, not including, the last.
    fn sources(&self, from: &DataType, value: &ScalarValue) -> Option<Interval> {
        let ScalarValue::Int64(Some(ticks)) = value.cast_to(&DataType::Int64).ok()? else {
            return None;
        };
        let (source, target) = (tick_nanos(from)?, tick_nanos(&self.to)?);
        // Arrow truncates towards zero, so the ranges before 1970 lie differently.
        if moves_the_clock(from, &self.to) || (source < target && ticks <= 0) {
            return None;
        }
        let first_from = |ticks: i128| {
            let first = -(-ticks * target).div_euclid(source);
            ScalarValue::from(i64::try_from(first).ok()?)
                .cast_to(from)
                .ok()
        };
        Interval::try_new(
            first_from(ticks.into())?,
            first_from(i128::from(ticks) + 1)?,
        )
        .ok()
    }
}

impl ScalarUDFImpl for Retime {
    fn name(&self) -> &str {
        "retime"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(
            self.name(),
            self.to.clone(),
            args.arg_fields[0].is_nullable(),
        )))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        cast_time(&args.args[0], &self.to)
    }

    fn preimage(
        &self,
        args: &[Expr],
        constant: &Expr,
        info: &SimplifyContext,
    ) -> Result<PreimageResult> {
        let from = info.get_data_type(&args[0])?;
        let value = constant
            .as_literal()
            .filter(|value| value.data_type() == self.to);
        Ok(match value.and_then(|value| self.sources(&from, value)) {
            Some(interval) => PreimageResult::Range {
                expr: args[0].clone(),
                interval: Box::new(interval),
            },
            None => PreimageResult::None,
        })
    }
}
