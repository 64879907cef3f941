//! A sum of intervals that fails, where DataFusion's would wrap.

use arrow::array::{Array, ArrayRef, ArrowNumericType, AsArray};
use arrow::compute::sum_checked;
use arrow::datatypes::{ArrowNativeTypeOp, DataType};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

#[derive(Debug)]
pub(super) struct SpanTotal<T: ArrowNumericType> {
    total: T::Native,
    values: usize,
    data_type: DataType,
}

impl<T: ArrowNumericType> SpanTotal<T> {
    pub fn new(data_type: &DataType) -> Self {
        Self {
            total: T::Native::ZERO,
            values: 0,
            data_type: data_type.clone(),
        }
    }
}

impl<T: ArrowNumericType + std::fmt::Debug> Accumulator for SpanTotal<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let array = values[0].as_primitive::<T>();
        self.total = (self.total).add_checked(sum_checked(array)?.unwrap_or_default())?;
        self.values += array.len() - array.null_count();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let array = values[0].as_primitive::<T>();
        self.total = (self.total).sub_checked(sum_checked(array)?.unwrap_or_default())?;
        self.values -= array.len() - array.null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<T>((self.values > 0).then_some(self.total), &self.data_type)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
