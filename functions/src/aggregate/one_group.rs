//! An accumulator of many groups, used for one.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use parking_lot::Mutex;

pub(super) struct OneGroup {
    /// Never contended: an accumulator must be `Sync`.
    groups: Mutex<Box<dyn GroupsAccumulator>>,
    /// The types of the state's columns. The first is also the result.
    state_types: Vec<DataType>,
    is_empty: bool,
}

impl OneGroup {
    pub fn boxed(
        groups: Box<dyn GroupsAccumulator>,
        state_types: Vec<DataType>,
    ) -> Box<dyn Accumulator> {
        Box::new(Self {
            groups: Mutex::new(groups),
            state_types,
            is_empty: true,
        })
    }
}

impl std::fmt::Debug for OneGroup {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("OneGroup").finish_non_exhaustive()
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if values[0].is_empty() {
            return Ok(());
        }
        self.is_empty = false;
        self.groups
            .get_mut()
            .update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        if states[0].is_empty() {
            return Ok(());
        }
        self.is_empty = false;
        self.groups
            .get_mut()
            .merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        if self.is_empty {
            return self
                .state_types
                .iter()
                .map(ScalarValue::try_new_null)
                .collect();
        }
        let state = self.groups.get_mut().state(EmitTo::All)?;
        // A window goes on adding rows.
        self.merge_batch(&state)?;
        state
            .iter()
            .map(|column| ScalarValue::try_from_array(column, 0))
            .collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.state()?.swap_remove(0))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.groups.lock().size()
    }
}
