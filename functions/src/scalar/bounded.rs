//! A limit on the values of functions that make as much as a number asks for. Their memory is not
//! reserved, and an allocation that fails ends the process.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::ColumnarValue;

use super::Addition;

const MOST_VALUE_BYTES: f64 = 1e8;
const MOST_BATCH_BYTES: f64 = 1e9;
/// What an element of a list is taken to need.
pub(crate) const ITEM_BYTES: f64 = 8.0;

/// `sizes` are the bytes that each row of a batch would need.
pub(crate) fn check_sizes(name: &str, sizes: impl Iterator<Item = f64>) -> Result<()> {
    let (largest, total) = sizes.fold((0f64, 0f64), |(largest, total), bytes| {
        (largest.max(bytes), total + bytes.max(0.0))
    });
    if largest > MOST_VALUE_BYTES {
        exec_err!("{name}: the result would be over the limit of 100 MB for one value")
    } else if total > MOST_BATCH_BYTES {
        exec_err!("{name}: the results would be over the limit of 1 GB for one batch of rows")
    } else {
        Ok(())
    }
}

/// A NULL is NaN, which no check refuses.
pub(crate) fn as_floats(numbers: &ArrayRef) -> Result<Vec<f64>> {
    let floats = cast(numbers, &DataType::Float64)?;
    let floats = floats.as_primitive::<Float64Type>().iter();
    Ok(floats.map(|number| number.unwrap_or(f64::NAN)).collect())
}

pub(crate) fn add_bounds(state: &mut SessionState) -> Result<()> {
    for name in ["repeat", "lpad", "rpad", "array_repeat"] {
        state.register_udf(Bound.to(state.udf(name)?))?;
    }
    Ok(())
}

/// For a function whose second argument is a count.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Bound;

impl Addition for Bound {
    const STAYS_IN_PLAN: bool = true;

    fn check_arguments(&self, name: &str, args: &[ColumnarValue]) -> Result<()> {
        let rows = args.iter().find_map(|arg| match arg {
            ColumnarValue::Array(array) => Some(array.len()),
            ColumnarValue::Scalar(_) => None,
        });
        // A constant stays one value.
        let counts = as_floats(&args[1].to_array(1)?)?;
        let units = match (name, args[0].data_type()) {
            ("repeat", text) if text.is_string() => as_floats(&length(&args[0].to_array(1)?)?)?,
            ("array_repeat", _) => vec![ITEM_BYTES],
            _ => vec![1.0],
        };
        let sizes = counts.iter().cycle().zip(units.iter().cycle());
        let sizes = sizes.map(|(count, unit)| count * unit);
        check_sizes(name, sizes.take(rows.unwrap_or(1)))
    }
}
