//! One condition of a filter, evaluated on just the columns it names.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, prep_null_mask_filter};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::joins::{HashExpr, HashTableLookupExpr};

use super::join_keys::KeyBitmap;
use super::range::ValueRange;
use super::substring::Substring;
use super::verdicts::Verdicts;
use super::{Selection, Values};
use crate::packed::unpacked;
use crate::schema::{conform, widens_to};

type Expr = Arc<dyn PhysicalExpr>;

pub(crate) struct Conjunct {
    /// Over all of the scan's inputs.
    pub expr: Expr,
    /// The inputs that it names, ascending.
    pub inputs: Vec<usize>,
    /// It may raise an error, so it sees only rows that the conditions before it have kept.
    pub fallible: bool,
    /// False for a dynamic filter, which an operator above applies again.
    required: bool,
    /// `expr` over `inputs` alone.
    narrow: Expr,
    schema: SchemaRef,
    kernel: Option<Kernel>,
    rows_seen: AtomicUsize,
    rows_kept: AtomicUsize,
}

/// A faster way to the same answer, on packed values.
enum Kernel {
    Range(ValueRange),
    Keys(Arc<KeyBitmap>),
    Substring(Box<Substring>),
}

impl Conjunct {
    /// Joins the conditions that test the same single column, so that it is decoded once. With `keys`,
    /// they are those of a join's filter, and together keep just these values.
    pub(super) fn group<'a>(
        conditions: impl Iterator<Item = &'a Expr>,
        inputs: &Schema,
        required: bool,
        keys: Option<&Arc<KeyBitmap>>,
    ) -> Result<Vec<Arc<Self>>> {
        let mut groups: Vec<(Vec<usize>, bool, Vec<Expr>)> = Vec::new();
        for condition in conditions.filter(|condition| !is_true(condition)) {
            let mut named: Vec<_> = collect_columns(condition)
                .iter()
                .map(Column::index)
                .collect();
            named.sort_unstable();
            let fallible = may_fail(condition, inputs);
            let joinable = |group: &&mut (Vec<usize>, bool, _)| {
                !fallible && !group.1 && named.len() == 1 && group.0 == named
            };
            match groups.iter_mut().find(joinable) {
                Some((_, _, joined)) => joined.push(condition.clone()),
                None if fallible && !required => {}
                None => groups.push((named, fallible, vec![condition.clone()])),
            }
        }
        let conjunct = |(named, fallible, conditions): (Vec<usize>, bool, Vec<Expr>)| {
            let expr = conjunction(conditions);
            let narrow = expr.clone().transform_up(|expr| {
                let column = expr.downcast_ref::<Column>();
                Ok(
                    match column.and_then(|column| {
                        Some((column, named.binary_search(&column.index()).ok()?))
                    }) {
                        Some((column, position)) => {
                            Transformed::yes(Arc::new(Column::new(column.name(), position)) as Expr)
                        }
                        None => Transformed::no(expr),
                    },
                )
            });
            let kernel = match named[..] {
                [_] if let Some(keys) = keys => Some(Kernel::Keys(keys.clone())),
                [input] => ValueRange::of(&expr, inputs.field(input).data_type())
                    .map(Kernel::Range)
                    .or_else(|| Some(Kernel::Substring(Box::new(Substring::of(&expr)?)))),
                _ => None,
            };
            Ok(Arc::new(Self {
                kernel,
                narrow: narrow.data()?,
                schema: Arc::new(inputs.project(&named)?),
                inputs: named,
                expr,
                fallible,
                required,
                rows_seen: AtomicUsize::new(0),
                rows_kept: AtomicUsize::new(0),
            }))
        };
        groups.into_iter().map(conjunct).collect()
    }

    pub fn record(&self, rows_seen: usize, rows_kept: usize) {
        // Sorted data changes its rate as the scan goes on, so the past fades.
        for (total, more) in [(&self.rows_seen, rows_seen), (&self.rows_kept, rows_kept)] {
            total.store(total.load(Relaxed) / 2 + more, Relaxed);
        }
    }

    /// The share of rows that it has kept lately; a half at first.
    pub fn pass_rate(&self) -> f64 {
        (self.rows_kept.load(Relaxed) as f64 + 500.0)
            / (self.rows_seen.load(Relaxed) as f64 + 1000.0)
    }

    /// A dynamic filter that keeps most rows costs more than it saves, so it is only tried again on
    /// every few row groups. `ordinal` counts them.
    pub fn is_worth_testing(&self, ordinal: usize) -> bool {
        self.required || self.pass_rate() < 0.7 || ordinal % 8 == 2
    }

    /// Whether it tests a value in about a nanosecond or less.
    pub fn has_kernel(&self) -> bool {
        matches!(self.kernel, Some(Kernel::Range(_) | Kernel::Keys(_)))
    }

    /// One bit for each of `rows` rows of its inputs. `total_rows` is how many this and later calls
    /// will bring with the same `verdicts`, which decides whether a dictionary is worth testing.
    pub fn evaluate(
        &self,
        columns: &[Values],
        rows: usize,
        total_rows: usize,
        verdicts: &mut Option<Verdicts>,
    ) -> Result<BooleanBuffer> {
        let [Values::Array(array)] = columns else {
            let arrays = columns
                .iter()
                .zip(self.schema.fields())
                .map(|(values, field)| values.expand(field.data_type(), rows));
            return self.test(arrays.collect::<Result<_, _>>()?, rows);
        };
        if let Some(dictionary) = array.as_any_dictionary_opt()
            && dictionary.values().len() <= total_rows
        {
            if !verdicts
                .as_ref()
                .is_some_and(|known| Arc::ptr_eq(&known.values, dictionary.values()))
            {
                *verdicts = self.verdicts(dictionary.values());
            }
            if let Some(kept) = verdicts
                .as_ref()
                .and_then(|verdicts| verdicts.apply(dictionary))
            {
                return Ok(kept);
            }
        }
        self.test_column(&unpacked(array)?)
    }

    /// `None` if a value raises an error: it may be one that no wanted row has.
    fn verdicts(&self, values: &ArrayRef) -> Option<Verdicts> {
        let null = || self.test(vec![new_null_array(self.schema.field(0).data_type(), 1)], 1);
        let keeps_null = self.kernel.is_none() && null().ok()?.value(0);
        Some(Verdicts::new(
            values.clone(),
            &self.test_column(values).ok()?,
            keeps_null,
        ))
    }

    fn test_column(&self, array: &ArrayRef) -> Result<BooleanBuffer> {
        let in_general = |array: &ArrayRef| {
            self.test(
                vec![conform(array, self.schema.field(0).data_type())?],
                array.len(),
            )
        };
        let kept = match (&self.kernel, array.as_string_view_opt()) {
            (Some(Kernel::Range(range)), _) => range.test(array),
            (Some(Kernel::Keys(keys)), _) => keys.test(array),
            (Some(Kernel::Substring(text)), Some(strings)) => match text.find(strings) {
                Some(found) if text.is_exact => Some(if text.is_negated { !&found } else { found }),
                Some(found) => {
                    let verdicts =
                        in_general(&filter(array, &BooleanArray::new(found.clone(), None))?)?;
                    let kept = Selection::from_mask(found.clone())
                        .refine(verdicts)
                        .into_mask();
                    Some(if text.is_negated {
                        &kept | &!&found
                    } else {
                        kept
                    })
                }
                None => None,
            },
            _ => None,
        };
        match (kept, array.nulls()) {
            (Some(kept), Some(valid)) => Ok(&kept & valid.inner()),
            (Some(kept), None) => Ok(kept),
            (None, _) => in_general(array),
        }
    }

    /// Whether it names only `input`, a float column, and is not true of NaN.
    pub(super) fn rejects_nan(&self, input: usize) -> bool {
        let rejects = || {
            let nan =
                ScalarValue::Float64(Some(f64::NAN)).cast_to(self.schema.field(0).data_type())?;
            Result::<_>::Ok(!self.test(vec![nan.to_array()?], 1)?.value(0))
        };
        self.inputs == [input] && rejects().unwrap_or(false)
    }

    fn test(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        let answer = conform(
            &self.narrow.evaluate(&batch)?.into_array(rows)?,
            &DataType::Boolean,
        )?;
        let answer = as_boolean_array(&answer)?;
        Ok(match answer.null_count() {
            0 => answer.values().clone(),
            _ => prep_null_mask_filter(answer).values().clone(),
        })
    }
}

fn is_true(expr: &Expr) -> bool {
    expr.downcast_ref::<Literal>()
        .is_some_and(|literal| *literal.value() == ScalarValue::Boolean(Some(true)))
}

/// True unless every step is known to work on any value.
fn may_fail(expr: &Expr, inputs: &Schema) -> bool {
    use Operator::*;
    let is_total = if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | And | Or => {
                true
            }
            Modulo => binary.left().is::<HashExpr>(),
            _ => false,
        }
    } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let (from, to) = (cast.expr().data_type(inputs), cast.cast_type());
        from.is_ok_and(|from| {
            from.is_numeric() && (widens_to(&from, to) || *to == DataType::Float64)
        })
    } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        like.pattern().is::<Literal>()
    } else {
        expr.is::<Column>()
            || expr.is::<Literal>()
            || expr.is::<IsNullExpr>()
            || expr.is::<IsNotNullExpr>()
            || expr.is::<NotExpr>()
            || expr.is::<InListExpr>()
            || expr.is::<CaseExpr>()
            || expr.is::<HashExpr>()
            || expr.is::<HashTableLookupExpr>()
    };
    !is_total
        || expr
            .children()
            .into_iter()
            .any(|child| may_fail(child, inputs))
}
