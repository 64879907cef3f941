//! Operators as DuckDB has them: integers fail rather than wrap, and `/` does not truncate.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, PrimitiveArray, downcast_integer};
use arrow::compute::kernels::numeric;
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::binary::binary_numeric_coercion;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use crate::plan::types::{HUGEINT, sql_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Negate,
    ShiftLeft,
    ShiftRight,
    /// `/`
    Divide,
    /// `//`
    IntegerDivide,
    /// How a DOUBLE becomes an integer.
    RoundEven,
    /// Gives every NaN the same bits.
    OneNan,
}

impl Arithmetic {
    const CHECKED: [(Operator, Self); 5] = [
        (Operator::Plus, Self::Add),
        (Operator::Minus, Self::Subtract),
        (Operator::Multiply, Self::Multiply),
        (Operator::BitwiseShiftLeft, Self::ShiftLeft),
        (Operator::BitwiseShiftRight, Self::ShiftRight),
    ];

    /// What replaces `operator` between integers.
    pub fn checked(operator: Operator) -> Option<Self> {
        (Self::CHECKED.into_iter()).find_map(|(of, checked)| (of == operator).then_some(checked))
    }

    /// Whether `expr` is such a replacement, and so an integer. Asking a chain of calls for its type
    /// costs the square of its length.
    pub fn is_checked(expr: &Expr) -> bool {
        let Expr::ScalarFunction(call) = expr else {
            return false;
        };
        let own = call.func.inner().downcast_ref::<Function>();
        own.is_some_and(|own| Self::CHECKED.iter().any(|it| it.1 == own.operation))
    }

    pub(super) const ALL: [Self; 10] = [
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::Negate,
        Self::ShiftLeft,
        Self::ShiftRight,
        Self::Divide,
        Self::IntegerDivide,
        Self::RoundEven,
        Self::OneNan,
    ];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|it| it.function().name() == name)
    }

    pub(super) fn function(self) -> ScalarUDF {
        let signature = Signature::user_defined(Volatility::Immutable);
        ScalarUDF::new_from_impl(Function {
            operation: self,
            signature,
        })
    }

    pub fn call(self, args: Vec<Expr>) -> Expr {
        self.function().call(args)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    operation: Arithmetic,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.operation {
            Arithmetic::Add => "add",
            Arithmetic::Subtract => "subtract",
            Arithmetic::Multiply => "multiply",
            Arithmetic::Negate => "negate",
            Arithmetic::ShiftLeft => "shift_left",
            Arithmetic::ShiftRight => "shift_right",
            Arithmetic::Divide => "divide",
            Arithmetic::IntegerDivide => "integer_divide",
            Arithmetic::RoundEven => "round_even",
            Arithmetic::OneNan => "one_nan",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let common = match (self.operation, types) {
            (Arithmetic::Divide, [a, b]) => quotient_type(a, b)?,
            (Arithmetic::IntegerDivide, [a, b]) if is_whole(a) && is_whole(b) => {
                binary_numeric_coercion(a, b)
                    .filter(DataType::is_integer)
                    .unwrap_or(HUGEINT)
            }
            (Arithmetic::IntegerDivide, [a, b]) => quotient_type(a, b)?,
            (Arithmetic::RoundEven, _) => DataType::Float64,
            // The others replace operators whose operands are already of one type.
            _ => return Ok(types.to_vec()),
        };
        Ok(vec![common; types.len()])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name(),
            args.arg_fields[0].data_type().clone(),
            nullable,
        )))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = args.args;
        let binary = |kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>| {
            let [left, right] = take_function_args(self.name(), &args)?;
            apply(left, right, kernel)
        };
        let on_arrays = |kernel: fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError>| {
            let result = kernel(&ColumnarValue::values_to_arrays(&args)?)?;
            Ok(
                match args
                    .iter()
                    .all(|arg| matches!(arg, ColumnarValue::Scalar(_)))
                {
                    true => datafusion::scalar::ScalarValue::try_from_array(&result, 0)?.into(),
                    false => result.into(),
                },
            )
        };
        match self.operation {
            Arithmetic::Add => binary(numeric::add),
            Arithmetic::Subtract => binary(numeric::sub),
            Arithmetic::Multiply => binary(numeric::mul),
            Arithmetic::IntegerDivide if args[0].data_type() == HUGEINT => binary(divide_hugeints),
            Arithmetic::Divide | Arithmetic::IntegerDivide => binary(numeric::div),
            Arithmetic::OneNan => on_arrays(|arrays| trawl_scanner::one_nan(&arrays[0])),
            Arithmetic::Negate => on_arrays(|arrays| numeric::neg(&arrays[0])),
            Arithmetic::ShiftLeft => on_arrays(|arrays| shift(arrays, shift_left)),
            Arithmetic::ShiftRight => on_arrays(|arrays| shift(arrays, shift_right)),
            Arithmetic::RoundEven => on_arrays(|arrays| {
                let values = arrays[0].as_primitive::<Float64Type>();
                Ok(Arc::new(
                    values.unary::<_, Float64Type>(f64::round_ties_even),
                ))
            }),
        }
    }
}

fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || *data_type == HUGEINT
}

fn quotient_type(a: &DataType, b: &DataType) -> Result<DataType> {
    let both = [a, b].map(|operand| match operand {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    });
    if !both
        .iter()
        .all(|operand| operand.is_numeric() || operand.is_null())
    {
        return plan_err!("cannot divide {} by {}", sql_name(a), sql_name(b));
    }
    let single = both.contains(&&DataType::Float32) && !both.contains(&&DataType::Float64);
    Ok(if single {
        DataType::Float32
    } else {
        DataType::Float64
    })
}

/// Arrow's decimal division keeps fractional digits, so the remainder is taken off first.
fn divide_hugeints(a: &dyn Datum, b: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let multiple = numeric::sub(a, &numeric::rem(a, b)?)?;
    cast(&numeric::div(&multiple, b)?, &HUGEINT)
}

fn shift_left(value: i128, bits: i128, width: i128) -> Option<i128> {
    match (value, bits) {
        (0, 0..) => Some(0),
        (1.., 0..) if bits < width => Some(value << bits),
        _ => None,
    }
}

fn shift_right(value: i128, bits: i128, width: i128) -> Option<i128> {
    Some(if (0..width).contains(&bits) {
        value >> bits
    } else {
        0
    })
}

type Shift = fn(i128, i128, i128) -> Option<i128>;

fn shift(arrays: &[ArrayRef], operation: Shift) -> Result<ArrayRef, ArrowError> {
    fn typed<T>(arrays: &[ArrayRef], operation: Shift) -> Result<ArrayRef, ArrowError>
    where
        T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
    {
        let (values, bits) = (arrays[0].as_primitive::<T>(), arrays[1].as_primitive::<T>());
        let shifted: PrimitiveArray<T> = try_binary(values, bits, |value, bits| {
            operation(
                value.into(),
                bits.into(),
                8 * size_of::<T::Native>() as i128,
            )
            .and_then(|shifted| shifted.try_into().ok())
            .ok_or_else(|| {
                ArrowError::ArithmeticOverflow(format!("{value:?} << {bits:?} is out of range"))
            })
        })?;
        Ok(Arc::new(shifted))
    }
    macro_rules! typed {
        ($integer:ty) => {
            typed::<$integer>(arrays, operation)
        };
    }
    downcast_integer! {
        arrays[0].data_type() => (typed),
        other => Err(ArrowError::InvalidArgumentError(format!("cannot shift {}", sql_name(other)))),
    }
}
