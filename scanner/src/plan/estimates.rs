//! Guesses at a scan's values, from which DataFusion orders joins.

use arrow::array::ArrayRef;
use arrow::compute::concat;
use datafusion::common::ColumnStatistics;
use datafusion::common::stats::Precision;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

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
