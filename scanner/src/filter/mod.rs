//! A scan's filter, whatever the format: which containers it rules out, and which rows it keeps.

mod bits;
mod conjunct;
mod join_keys;
mod prune;
mod range;
mod selection;
mod substring;
mod verdicts;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, IsNotNullExpr, IsNullExpr, Literal};
use datafusion::physical_expr::utils::split_disjunction;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use parking_lot::Mutex;

pub(crate) use bits::test_each;
pub(crate) use conjunct::Conjunct;
pub use join_keys::{JoinKeys, KeyBitmap};
pub use prune::Bounds;
pub(crate) use prune::Pruner;
pub(crate) use selection::Selection;

use crate::packed::{dictionary, wide_keys};
use crate::schema::conform;

/// Rows of one column, in whatever form they were decoded to.
#[derive(Clone)]
pub enum Values {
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

    /// These rows as a dictionary with 32-bit keys, whose values are of the relation's type.
    pub(crate) fn as_dictionary(
        &self,
        data_type: &DataType,
        rows: usize,
    ) -> Result<ArrayRef, ArrowError> {
        let (keys, values) = match self {
            Self::Constant(value) => (UInt32Array::from_value(0, rows), value),
            Self::Array(array) => match wide_keys(array) {
                Some(keys) => (keys, array.as_any_dictionary().values()),
                None => (UInt32Array::from_iter_values(0..rows as u32), array),
            },
        };
        dictionary(keys, conform(values, data_type)?)
    }
}

/// Conditions over a scan's inputs. Dynamic ones, from a join or a top-k, tighten as the query runs.
pub(crate) struct Filter {
    inputs: SchemaRef,
    fixed: Vec<Arc<Conjunct>>,
    dynamic: Vec<Arc<dyn PhysicalExpr>>,
    join_keys: JoinKeys,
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
        join_keys: JoinKeys,
    ) -> Result<Self> {
        let fixed = Conjunct::group(
            fixed.iter().flat_map(split_conjunction),
            &inputs,
            true,
            None,
        )?;
        let current = Self::snapshot(&inputs, &fixed, &dynamic, &join_keys)?;
        Ok(Self {
            inputs,
            fixed,
            dynamic,
            join_keys,
            current: Mutex::new(Arc::new(current)),
        })
    }

    pub fn is_dynamic(&self) -> bool {
        !self.dynamic.is_empty()
    }

    /// Whether some dynamic filter has not said its last word.
    pub fn may_tighten(&self) -> bool {
        self.dynamic.iter().any(|filter| {
            matches!(
                DynamicFilterTracking::classify(filter),
                DynamicFilterTracking::Watching(_)
            )
        })
    }

    pub fn is_empty(&self) -> bool {
        self.fixed.is_empty() && self.dynamic.is_empty()
    }

    pub fn current(&self) -> Result<Arc<Conditions>> {
        let known = self.current.lock().clone();
        if known.generation == generation(&self.dynamic) {
            return Ok(known);
        }
        let fresh = Self::snapshot(&self.inputs, &self.fixed, &self.dynamic, &self.join_keys)?;
        let fresh = Arc::new(fresh);
        *self.current.lock() = fresh.clone();
        Ok(fresh)
    }

    fn snapshot(
        inputs: &SchemaRef,
        fixed: &[Arc<Conjunct>],
        dynamic: &[Arc<dyn PhysicalExpr>],
        join_keys: &JoinKeys,
    ) -> Result<Conditions> {
        // Read first: conditions may then be newer than their generation says, but never older.
        let generation = generation(dynamic);
        let (mut conjuncts, mut now) = (fixed.to_vec(), Vec::new());
        for filter in dynamic {
            let condition = snapshot_physical_expr(filter.clone())?;
            if let Some(keys) = join_keys.of(filter.as_ref()) {
                let parts = split_conjunction(&condition).into_iter();
                conjuncts.extend(Conjunct::group(parts, inputs, false, Some(&keys))?);
            } else {
                now.push(condition.transform_up(without_added_zero).data()?);
            }
        }
        now.extend(now.iter().filter_map(first_key_bound).collect::<Vec<_>>());
        conjuncts.extend(Conjunct::group(
            now.iter().flat_map(split_conjunction),
            inputs,
            false,
            None,
        )?);
        Ok(Conditions {
            generation,
            ..Conditions::of(conjuncts, inputs)
        })
    }
}

fn generation(dynamic: &[Arc<dyn PhysicalExpr>]) -> u64 {
    dynamic
        .iter()
        .map(snapshot_generation)
        .fold(0, u64::wrapping_add)
}

/// A float is sorted as `x + 0`, so that its two zeros tie. They do in a comparison anyway, and only
/// `x` itself has statistics.
fn without_added_zero(test: Arc<dyn PhysicalExpr>) -> Result<Transformed<Arc<dyn PhysicalExpr>>> {
    use Operator::{Eq, Gt, Lt};
    let is_comparison =
        (test.downcast_ref::<BinaryExpr>()).is_some_and(|it| matches!(it.op(), Eq | Gt | Lt));
    if !(is_comparison || test.is::<IsNullExpr>() || test.is::<IsNotNullExpr>()) {
        return Ok(Transformed::no(test));
    }
    let is_zero = |term: &Literal| {
        matches!(
            term.value(),
            ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0))
        )
    };
    test.map_children(|operand| {
        Ok(match operand.downcast_ref::<BinaryExpr>() {
            Some(sum)
                if *sum.op() == Operator::Plus
                    && sum.right().downcast_ref().is_some_and(is_zero) =>
            {
                Transformed::yes(sum.left().clone())
            }
            _ => Transformed::no(operand),
        })
    })
}

/// A top-k on several keys says `a > x OR a = x AND …`. That implies `a >= x`, which needs one column.
fn first_key_bound(condition: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
    let cases = split_disjunction(condition);
    let (first, ties @ [_, ..]) = cases.split_first()? else {
        return None;
    };
    let first = first.downcast_ref::<BinaryExpr>()?;
    let compare = |operator| {
        Arc::new(BinaryExpr::new(
            first.left().clone(),
            operator,
            first.right().clone(),
        )) as Arc<dyn PhysicalExpr>
    };
    let tie = compare(Operator::Eq);
    match first.op() {
        _ if !ties
            .iter()
            .all(|case| split_conjunction(case).contains(&&tie)) =>
        {
            None
        }
        Operator::Gt => Some(compare(Operator::GtEq)),
        Operator::Lt => Some(compare(Operator::LtEq)),
        _ => None,
    }
}

impl Conditions {
    pub fn of(conjuncts: Vec<Arc<Conjunct>>, inputs: &SchemaRef) -> Self {
        Self {
            generation: 0,
            pruner: Pruner::new(&conjuncts, inputs),
            conjuncts,
        }
    }

    /// For the `ordinal`th row group of the scan.
    pub fn worth_testing(&self, ordinal: usize) -> impl Iterator<Item = &Arc<Conjunct>> {
        self.conjuncts
            .iter()
            .filter(move |conjunct| conjunct.is_worth_testing(ordinal))
    }

    /// The inputs that those name, ascending.
    pub fn tested_inputs(&self, ordinal: usize) -> Vec<usize> {
        let mut inputs: Vec<_> = self
            .worth_testing(ordinal)
            .flat_map(|conjunct| conjunct.inputs.iter().copied())
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}
