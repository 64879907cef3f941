//! Rules out containers of rows, such as row groups and pages, from bounds on their values.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::conjunction;
use datafusion::physical_expr::utils::Guarantee;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::Conjunct;

/// One column's bounds, with a row for each container. NULL is unknown.
#[derive(Clone)]
pub struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: UInt64Array,
}

pub(crate) struct Pruner {
    conjuncts: Vec<Arc<Conjunct>>,
    inputs: SchemaRef,
    built: OnceLock<Option<Built>>,
}

struct Built {
    predicate: PruningPredicate,
    /// Float inputs whose NaNs the filter may keep. Writers leave NaN, the greatest value, out of
    /// their bounds, so these have no usable maximum.
    keeps_nan: Vec<usize>,
    one_of: Vec<(usize, Vec<ScalarValue>)>,
}

impl Pruner {
    pub(super) fn new(conjuncts: &[Arc<Conjunct>], inputs: &SchemaRef) -> Self {
        Self {
            conjuncts: conjuncts.to_vec(),
            inputs: inputs.clone(),
            built: OnceLock::new(),
        }
    }

    /// For each container, whether it may hold a row that passes. `bounds` is asked by input.
    pub fn may_match(
        &self,
        rows: &UInt64Array,
        bounds: &dyn Fn(usize) -> Option<Bounds>,
    ) -> Vec<bool> {
        let pruned = self.built().and_then(|built| {
            let containers = Containers {
                rows,
                bounds,
                inputs: &self.inputs,
                keeps_nan: &built.keeps_nan,
            };
            built.predicate.prune(&containers).ok()
        });
        pruned.unwrap_or_else(|| vec![true; rows.len()])
    }

    /// Inputs that must equal one of a few values.
    pub fn one_of(&self) -> &[(usize, Vec<ScalarValue>)] {
        self.built().map_or(&[], |built| &built.one_of)
    }

    fn built(&self) -> Option<&Built> {
        let build = || {
            // A condition that may fail can hide a cast that does not keep order.
            let total: Vec<_> = self
                .conjuncts
                .iter()
                .filter(|conjunct| !conjunct.fallible)
                .collect();
            total.first()?;
            let builder = PruningPredicateBuilder::new().with_file_schema(self.inputs.clone());
            let predicate = builder
                .try_build(conjunction(
                    total.iter().map(|conjunct| conjunct.expr.clone()),
                ))
                .ok()?;
            let floats = (0..self.inputs.fields().len())
                .filter(|input| self.inputs.field(*input).data_type().is_floating());
            let keeps_nan =
                floats.filter(|input| !total.iter().any(|conjunct| conjunct.rejects_nan(*input)));
            let listed = predicate
                .literal_guarantees()
                .iter()
                .filter(|known| known.guarantee == Guarantee::In);
            let one_of = listed.filter_map(|known| {
                Some((
                    self.inputs.index_of(known.column.name()).ok()?,
                    known.literals.iter().cloned().collect(),
                ))
            });
            Some(Built {
                keeps_nan: keeps_nan.collect(),
                one_of: one_of.collect(),
                predicate,
            })
        };
        self.built.get_or_init(build).as_ref()
    }
}

struct Containers<'a> {
    rows: &'a UInt64Array,
    bounds: &'a dyn Fn(usize) -> Option<Bounds>,
    inputs: &'a SchemaRef,
    keeps_nan: &'a [usize],
}

impl Containers<'_> {
    fn input(&self, column: &Column) -> Option<usize> {
        self.inputs.index_of(column.name()).ok()
    }
}

impl PruningStatistics for Containers<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some((self.bounds)(self.input(column)?)?.min)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        let input = self
            .input(column)
            .filter(|input| !self.keeps_nan.contains(input))?;
        Some((self.bounds)(input)?.max)
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new((self.bounds)(self.input(column)?)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
