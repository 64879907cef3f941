//! Only a side that is known to fit is broadcast.
//!
//! DataFusion picks a join's small side by a guess. A wrong guess costs one process a table; in a
//! cluster it would cost every worker that table, and the sender a queue that nothing holds back.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion_distributed::BroadcastExec;
use trawl_scanner::ScanExec;

use super::{InOrderExec, Plan, RelayExec};

/// For a value of no fixed width that an operator has made.
const VALUE_BYTES: u64 = 64;

/// Shuffles both sides of a hash join whose build side may be over this many bytes.
#[derive(Debug)]
pub(super) struct BoundBroadcasts(pub u64);

impl PhysicalOptimizerRule for BoundBroadcasts {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let bounded = |plan: Plan| match plan.downcast_ref::<HashJoinExec>() {
            // One that minds NULLs needs all of a side in one place, and is never broadcast.
            Some(join)
                if join.mode == PartitionMode::CollectLeft
                    && !join.null_aware
                    && !fits(join.left(), self.0) =>
            {
                let shuffled = join
                    .builder()
                    .with_partition_mode(PartitionMode::Partitioned);
                shuffled
                    .recompute_properties()
                    .build_exec()
                    .map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        };
        plan.transform_up(bounded).data()
    }

    fn name(&self) -> &str {
        "BoundBroadcasts"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A broadcast to one task needs no queue. Any other would take a panic below it for the end of the rows.
pub(super) fn made_safe(node: Plan) -> Result<Transformed<Plan>> {
    let Some(broadcast) = node.downcast_ref::<BroadcastExec>() else {
        return Ok(Transformed::no(node));
    };
    let input = broadcast.input().clone();
    Ok(Transformed::yes(match broadcast.consumer_task_count() {
        1 => input,
        tasks => Arc::new(BroadcastExec::new(Arc::new(RelayExec::new(input)), tasks)),
    }))
}

pub(super) fn fits(side: &Plan, most_bytes: u64) -> bool {
    bound(side).is_some_and(|it| it.bytes <= most_bytes)
}

#[derive(Clone, Copy)]
struct Bound {
    rows: u64,
    bytes: u64,
}

/// The most that `plan` can give, from its files' footers and operators that never add rows.
fn bound(plan: &Plan) -> Option<Bound> {
    let fields = plan.schema().fields().clone();
    let width = |field: &Arc<arrow::datatypes::Field>| field.data_type().primitive_width();
    let row_bytes = fields
        .iter()
        .map(|it| width(it).map_or(VALUE_BYTES, |it| it as u64));
    let row_bytes = row_bytes.sum::<u64>().max(1);
    let of_rows = |rows: u64| Bound {
        rows,
        bytes: rows.saturating_mul(row_bytes),
    };
    let below = |child: usize| bound(plan.children().get(child)?);

    let whole = if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let loads = scan.loads().ok()?;
        Some(Bound {
            rows: loads
                .iter()
                .map(|load| load.rows as u64)
                .fold(0, u64::saturating_add),
            bytes: loads
                .iter()
                .map(|load| load.decoded_bytes)
                .fold(0, u64::saturating_add),
        })
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        match aggregate.group_expr() {
            groups
                if groups.is_true_no_grouping()
                    && !fields.iter().any(|it| it.data_type().is_nested()) =>
            {
                Some(of_rows(1))
            }
            groups => below(0).filter(|_| groups.is_single()),
        }
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        match join.join_type() {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => below(0),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => below(1),
            _ => None,
        }
    } else if plan.is::<InOrderExec>()
        || plan.is::<BroadcastExec>()
        || NEVER_ADD_ROWS.contains(&plan.name())
    {
        below(0)
    } else if plan.children().is_empty() {
        let rows = plan
            .statistics_from_inputs(&[], &Default::default())
            .ok()?
            .num_rows;
        (rows.is_exact()?).then_some(of_rows(*rows.get_value()? as u64))
    } else {
        None
    };
    // Of fixed-width columns alone, the rows say all.
    let is_fixed = fields.iter().all(|it| width(it).is_some());
    let whole = whole.map(|it| if is_fixed { of_rows(it.rows) } else { it });
    let limited = plan.fetch().map(|rows| of_rows(rows as u64));
    whole.into_iter().chain(limited).min_by_key(|it| it.bytes)
}

const NEVER_ADD_ROWS: [&str; 11] = [
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FilterExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "NetworkBroadcastExec",
    "NetworkCoalesceExec",
    "NetworkShuffleExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortExec",
];
