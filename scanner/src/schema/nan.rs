//! Arrow orders floats by their bits, so a NaN with the sign set, as x86 makes them, would sort below
//! every number and differ from other NaNs. In SQL there is one NaN, above them all.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, make_array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;

/// `array` with the same bits for every NaN, at any depth.
pub fn one_nan(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(mended(array)?.unwrap_or_else(|| array.clone()))
}

/// `None` if `array` holds no NaN.
fn mended(array: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    fn replaced<T: ArrowPrimitiveType>(
        floats: &PrimitiveArray<T>,
        nan: T::Native,
    ) -> Option<ArrayRef> {
        let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
        let has_nan = floats
            .values()
            .iter()
            .fold(false, |any, value| any | is_nan(*value));
        has_nan.then(|| {
            Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })) as _
        })
    }
    Ok(match array.data_type() {
        DataType::Float32 => replaced::<Float32Type>(array.as_primitive(), f32::NAN),
        DataType::Float64 => replaced::<Float64Type>(array.as_primitive(), f64::NAN),
        DataType::Dictionary(_, values) if !values.is_floating() => None,
        outer if outer.is_nested() || matches!(outer, DataType::Dictionary(..)) => {
            let (data, mut has_nan) = (array.to_data(), false);
            let mut children = data.child_data().to_vec();
            for child in &mut children {
                if let Some(replaced) = mended(&make_array(child.clone()))? {
                    (*child, has_nan) = (replaced.into_data(), true);
                }
            }
            has_nan
                .then(|| data.into_builder().child_data(children).build())
                .transpose()?
                .map(make_array)
        }
        _ => None,
    })
}
