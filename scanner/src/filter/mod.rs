//! A scan's filter, whatever the format: which containers it rules out, and which rows it keeps.

mod conjunct;
mod prune;
mod selection;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use parking_lot::Mutex;

pub(crate) use conjunct::{Conjunct, Verdicts};
pub(crate) use prune::{Bounds, Pruner};
pub(crate) use selection::Selection;

use crate::schema::conform;

/// Rows of one column, in whatever form they were decoded to.
#[derive(Clone)]
pub(crate) enum Values {
    Array(ArrayRef),
    /// One row that stands for all.
    Constant(ArrayRef),
}

impl Values {
    /// These rows as an array of the relation's type.
    pub fn expand(&self, data_type: &DataType, rows: usize) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Array(array) => conform(array, data_type),
            Self::Constant(value) => {
                Ok(ScalarValue::try_from_array(value, 0)?.to_array_of_size(rows)?)
            }
        }
    }
}

/// Conditions over a scan's inputs. Dynamic ones, from a join or a top-k, tighten as the query runs.
pub(crate) struct Filter {
    inputs: SchemaRef,
    fixed: Vec<Arc<Conjunct>>,
    dynamic: Vec<Arc<dyn PhysicalExpr>>,
    current: Mutex<Arc<Conditions>>,
}

/// The filter at one moment.
pub(crate) struct Conditions {
    pub generation: u64,
    pub conjuncts: Vec<Arc<Conjunct>>,
    pub pruner: Pruner,
}

impl Filter {
    pub fn new(
        inputs: SchemaRef,
        fixed: &[Arc<dyn PhysicalExpr>],
        dynamic: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        let fixed = Conjunct::group(fixed.iter().flat_map(split_conjunction), &inputs, true)?;
        let current = Mutex::new(Arc::new(Self::snapshot(&inputs, &fixed, &dynamic)?));
        Ok(Self {
            inputs,
            fixed,
            dynamic,
            current,
        })
    }

    pub fn current(&self) -> Result<Arc<Conditions>> {
        let known = self.current.lock().clone();
        if known.generation == generation(&self.dynamic) {
            return Ok(known);
        }
        let fresh = Arc::new(Self::snapshot(&self.inputs, &self.fixed, &self.dynamic)?);
        *self.current.lock() = fresh.clone();
        Ok(fresh)
    }

    fn snapshot(
        inputs: &SchemaRef,
        fixed: &[Arc<Conjunct>],
        dynamic: &[Arc<dyn PhysicalExpr>],
    ) -> Result<Conditions> {
        // Read first: conditions may then be newer than their generation says, but never older.
        let generation = generation(dynamic);
        let now = dynamic
            .iter()
            .cloned()
            .map(snapshot_physical_expr)
            .collect::<Result<Vec<_>>>()?;
        let mut conjuncts = fixed.to_vec();
        conjuncts.extend(Conjunct::group(
            now.iter().flat_map(split_conjunction),
            inputs,
            false,
        )?);
        let pruner = Pruner::new(&conjuncts, inputs);
        Ok(Conditions {
            generation,
            conjuncts,
            pruner,
        })
    }
}

fn generation(dynamic: &[Arc<dyn PhysicalExpr>]) -> u64 {
    dynamic
        .iter()
        .map(snapshot_generation)
        .fold(0, u64::wrapping_add)
}
