//! Rounding, signs and bits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::compute::kernels::numeric::rem;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int8Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::binary::binary_numeric_coercion;

use crate::scalar::Param::*;
use crate::scalar::{Binding, Call, Definition, HUGEINT, Returns, convert, define, form};

const TINYINT: Returns = Returns::Computed(|_| Ok(DataType::Int8));

pub(crate) const FUNCTIONS: &[Definition] = &[
    define(
        "round trunc",
        &[
            form(&[Whole, Optional, Int], Returns::SameAs(0), round_exact),
            form(
                &[Decimal, Optional, Int],
                Returns::Computed(rounded_type),
                round_exact,
            ),
            form(&[Float, Optional, Int], Returns::SameAs(0), round_float),
        ],
    ),
    define(
        "floor ceil ceiling",
        &[
            form(&[Decimal], Returns::Computed(rounded_type), round_exact),
            form(&[Float], Returns::SameAs(0), round_float),
            form(&[Double], Returns::Double, round_float),
        ],
    ),
    define(
        "even",
        &[form(&[Double], Returns::Double, |call| {
            let value = call.double(0);
            let even = |value: f64| ((value.abs() / 2.0).ceil() * 2.0).copysign(value);
            call.strict()
                .primitives::<Float64Type>(|row| Ok(even(value.at(row))))
        })],
    ),
    define(
        "sign",
        &[form(&[Double], TINYINT, |call| {
            let value = call.double(0);
            (call.strict()).primitives::<Int8Type>(|row| {
                Ok(i8::from(value.at(row) > 0.0) - i8::from(value.at(row) < 0.0))
            })
        })],
    ),
    define(
        "signbit",
        &[form(&[Double], Returns::Boolean, |call| {
            test(call, f64::is_sign_negative)
        })],
    ),
    define(
        "isinf",
        &[form(&[Double], Returns::Boolean, |call| {
            test(call, f64::is_infinite)
        })],
    ),
    define(
        "isfinite",
        &[form(&[Double], Returns::Boolean, |call| {
            test(call, f64::is_finite)
        })],
    ),
    define(
        "mod",
        &[form(&[Item, Item], Returns::SameAs(0), |call| {
            match call.data_type(0) {
                DataType::Null => call.array(0),
                _ => Ok(rem(&call.array(0)?, &call.array(1)?)?),
            }
        })],
    ),
    define(
        "xor",
        &[form(
            &[Whole, Whole],
            Returns::Computed(common_integer),
            |call| {
                let (a, b) = (wide(call, 0)?, wide(call, 1)?);
                call.strict()
                    .primitives::<Decimal128Type>(|row| Ok(a.value(row) ^ b.value(row)))
                    .map(whole)
            },
        )],
    ),
    // The operator `~`.
    define(
        "#complement",
        &[form(&[Whole], Returns::SameAs(0), |call| {
            let (values, own) = (wide(call, 0)?, call.data_type(0));
            let mask = match own.is_signed_integer() {
                true => -1,
                false => (1 << (own.primitive_width().unwrap_or(8) * 8)) - 1,
            };
            call.strict()
                .primitives::<Decimal128Type>(|row| Ok(values.value(row) ^ mask))
                .map(whole)
        })],
    ),
    define(
        "bit_count",
        &[form(&[Whole], TINYINT, |call| {
            let bits = call.data_type(0).primitive_width().unwrap_or(8) * 8;
            let count = |value: i128| (value & ((1 << bits) - 1)).count_ones() as i8;
            Ok(Arc::new(wide(call, 0)?.unary::<_, Int8Type>(count)))
        })],
    ),
];

/// An integer argument, in a type that holds any.
fn wide(call: &Call, position: usize) -> Result<Decimal128Array> {
    Ok(convert(&call.array(position)?, &HUGEINT)?
        .as_primitive()
        .clone())
}

fn whole(digits: ArrayRef) -> ArrayRef {
    Arc::new(
        digits
            .as_primitive::<Decimal128Type>()
            .clone()
            .with_data_type(HUGEINT),
    )
}

fn common_integer(binding: &Binding) -> Result<DataType> {
    let common = binary_numeric_coercion(&binding.types[0], &binding.types[1]);
    Ok(common.filter(DataType::is_integer).unwrap_or(HUGEINT))
}

fn test(call: &Call, test: impl Fn(f64) -> bool) -> Result<ArrayRef> {
    let value = call.double(0);
    call.strict().booleans(|row| Ok(test(value.at(row))))
}

#[derive(Clone, Copy)]
enum Direction {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Direction {
    fn of(call: &Call) -> Self {
        match call.name {
            "round" => Self::Nearest,
            "trunc" => Self::Zero,
            "floor" => Self::Down,
            _ => Self::Up,
        }
    }

    fn divide(self, value: i128, unit: i128) -> i128 {
        // Division in 64 bits is several times faster.
        let quotient = match (i64::try_from(value), i64::try_from(unit)) {
            (Ok(value), Ok(unit)) => i128::from(value / unit),
            _ => value / unit,
        };
        let rest = value - quotient * unit;
        quotient
            + match self {
                Self::Nearest if rest.abs() >= unit - rest.abs() => rest.signum(),
                Self::Down => rest.signum().min(0),
                Self::Up => rest.signum().max(0),
                _ => 0,
            }
    }

    fn whole(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// A decimal keeps its precision, and only the digits that are asked for.
fn rounded_type(binding: &Binding) -> Result<DataType> {
    let DataType::Decimal128(precision, scale) = binding.types[0] else {
        return plan_err!("{} needs a decimal", binding.name);
    };
    let digits = match binding.types.len() {
        1 => 0,
        _ => match binding
            .constant(1, "a decimal's number of digits")?
            .cast_to(&DataType::Int64)?
        {
            ScalarValue::Int64(Some(digits)) => digits,
            _ => scale.into(),
        },
    };
    Ok(DataType::Decimal128(
        precision,
        digits.max(0).min(scale.into()) as i8,
    ))
}

fn round_exact(call: &Call) -> Result<ArrayRef> {
    let scale_of = |data_type: &DataType| match data_type {
        DataType::Decimal128(precision, scale) => (*precision, *scale),
        _ => (38, 0),
    };
    let (precision, from) = scale_of(call.data_type(0));
    let (direction, to) = (Direction::of(call), scale_of(call.return_type()).1);
    if call.arity() == 1 && from == 0 {
        return call.array(0);
    }
    let values = convert(&call.array(0)?, &DataType::Decimal128(precision, from))?;
    let (values, digits) = (
        values.as_primitive::<Decimal128Type>(),
        call.optional_int(1),
    );
    let powers: Vec<i128> = (0..=38).map(|exponent| 10i128.pow(exponent)).collect();
    let rounded = call.strict().primitives::<Decimal128Type>(|row| {
        let digits = digits
            .as_ref()
            .map_or(0, |it| it.at(row))
            .clamp(-100, from.into());
        let Some(&unit) = powers.get((i64::from(from) - digits) as usize) else {
            return Ok(0);
        };
        let rounded = direction.divide(values.value(row), unit);
        (rounded.checked_mul(powers[(i64::from(to) - digits).clamp(0, 38) as usize]))
            .filter(|rounded| rounded.abs() < powers[usize::from(precision)])
            .ok_or_else(|| call.error("the result has too many digits for its type"))
    })?;
    let rounded = rounded.as_primitive::<Decimal128Type>().clone();
    Ok(Arc::new(
        rounded.with_data_type(DataType::Decimal128(precision, to)),
    ))
}

fn round_float(call: &Call) -> Result<ArrayRef> {
    let values = convert(&call.array(0)?, &DataType::Float64)?;
    let (values, direction) = (values.as_primitive::<Float64Type>(), Direction::of(call));
    let Some(digits) = call.optional_int(1) else {
        return Ok(Arc::new(
            values.unary::<_, Float64Type>(|value| direction.whole(value)),
        ));
    };
    let mut last = (0, 1.0);
    call.strict().primitives::<Float64Type>(|row| {
        let (value, digits) = (values.value(row), digits.at(row));
        if digits != last.0 {
            last = (digits, 10f64.powf((digits as f64).abs()));
        }
        let unit = last.1;
        if digits < 0 {
            let rounded = direction.whole(value / unit) * unit;
            return Ok(if rounded.is_finite() || !value.is_finite() {
                rounded
            } else {
                0.0
            });
        }
        let scaled = value * unit;
        // 2.675 is a little less than it looks, though its product with 100 rounds to 267.5.
        let is_false_tie =
            scaled.fract().abs() == 0.5 && value.mul_add(unit, -scaled) * value < 0.0;
        let rounded = if is_false_tie {
            scaled.trunc()
        } else {
            direction.whole(scaled)
        } / unit;
        Ok(if rounded.is_finite() { rounded } else { value })
    })
}
