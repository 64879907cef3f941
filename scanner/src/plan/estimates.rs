//! Guesses at a scan's values, from which DataFusion orders joins.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal,
};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

use crate::filter::Bounds;
use crate::parquet::ParquetScan;

/// Never exact: bounds may be truncated, or leave out NaN.
pub(super) fn of_input(scan: &ParquetScan, input: usize) -> ColumnStatistics {
    let estimate = || {
        let data_type = scan.program.inputs.field(input).data_type();
        (data_type.is_numeric() || data_type.is_temporal()).then_some(())?;
        let blocks: Vec<_> = scan.bounds(input).collect::<Option<_>>()?;
        let extreme = |side: fn(&Bounds) -> &ArrayRef, mut accumulator: Box<dyn Accumulator>| {
            let values = concat(
                &blocks
                    .iter()
                    .map(|block| side(block).as_ref())
                    .collect::<Vec<_>>(),
            )
            .ok()?;
            accumulator.update_batch(&[values]).ok()?;
            accumulator
                .evaluate()
                .ok()
                .filter(|value| !value.is_null())
                .map(Precision::Inexact)
        };
        let min = extreme(
            |block| &block.min,
            Box::new(MinAccumulator::try_new(data_type).ok()?),
        )?;
        let max = extreme(
            |block| &block.max,
            Box::new(MaxAccumulator::try_new(data_type).ok()?),
        )?;
        Some(
            ColumnStatistics::new_unknown()
                .with_min_value(min)
                .with_max_value(max),
        )
    };
    estimate().unwrap_or_default()
}

/// The share of rows that `filters` may keep, given `columns`, the statistics of what they index.
pub(super) fn selectivity(filters: &[Arc<dyn PhysicalExpr>], columns: &[ColumnStatistics]) -> f64 {
    // Conditions that bound one column are not independent: they narrow one range.
    let mut ranges = vec![(0f64, 1f64); columns.len()];
    let mut share = 1.0;
    for condition in filters.iter().flat_map(split_conjunction) {
        match place_in_range(condition, columns) {
            Some((column, Operator::Gt | Operator::GtEq, place)) => {
                ranges[column].0 = ranges[column].0.max(place)
            }
            Some((column, Operator::Lt | Operator::LtEq, place)) => {
                ranges[column].1 = ranges[column].1.min(place)
            }
            _ => share *= customary_selectivity(condition),
        }
    }
    ranges
        .iter()
        .fold(share, |share, (from, to)| share * (to - from).max(0.001))
}

/// For a column compared with a constant: where that lies between its least and greatest value.
fn place_in_range(
    condition: &Arc<dyn PhysicalExpr>,
    columns: &[ColumnStatistics],
) -> Option<(usize, Operator, f64)> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let column = comparison.left().downcast_ref::<Column>()?.index();
    let number = |value: &ScalarValue| {
        let value = if value.data_type().is_temporal() {
            value.cast_to(&DataType::Int64).ok()?
        } else {
            value.clone()
        };
        f64::try_from(value.cast_to(&DataType::Float64).ok()?).ok()
    };
    let constant = number(comparison.right().downcast_ref::<Literal>()?.value())?;
    let (min, max) = (
        number(columns.get(column)?.min_value.get_value()?)?,
        number(columns[column].max_value.get_value()?)?,
    );
    let place = (constant - min) / (max - min);
    place
        .is_finite()
        .then(|| (column, *comparison.op(), place.clamp(0.0, 1.0)))
}

fn customary_selectivity(condition: &Arc<dyn PhysicalExpr>) -> f64 {
    const EQUAL: f64 = 0.1;
    let unless = |is_negated: bool, share: f64| if is_negated { 1.0 - share } else { share };
    if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
        let sides = || {
            (
                customary_selectivity(binary.left()),
                customary_selectivity(binary.right()),
            )
        };
        match (binary.op(), sides()) {
            (Operator::Eq | Operator::NotEq, _) => unless(*binary.op() == Operator::NotEq, EQUAL),
            (Operator::And, (a, b)) => a * b,
            (Operator::Or, (a, b)) => a + b - a * b,
            _ => 0.5,
        }
    } else if let Some(list) = condition.downcast_ref::<InListExpr>() {
        unless(list.negated(), (EQUAL * list.list().len() as f64).min(0.5))
    } else if let Some(like) = condition.downcast_ref::<LikeExpr>() {
        unless(like.negated(), EQUAL)
    } else if condition.is::<IsNotNullExpr>() || condition.is::<IsNullExpr>() {
        unless(condition.is::<IsNotNullExpr>(), EQUAL)
    } else {
        0.5
    }
}
