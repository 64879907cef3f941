//! Gives the scans under a join's probe side the keys of its build side, as a bitmap.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{NullEquality, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::{TryStreamExt, stream};
use trawl_resources::Share;
use trawl_scanner::{JoinKeys, KeyBitmap, ScanExec};

use super::step::{self, Plan, Step};

/// For a plan that is fully optimized.
pub(super) fn offered(plan: Plan, memory: &Share) -> Result<Plan> {
    let mut scans: HashMap<u64, Vec<JoinKeys>> = HashMap::new();
    let rewritten = plan.transform_up(|plan| {
        if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            for (filter_id, keys) in scan.join_keys() {
                scans.entry(filter_id).or_default().push(keys);
            }
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>()
            && let Some((filter_id, key)) = filter_and_key(join)
            && let Some(scans) = scans.remove(&filter_id)
        {
            let step = Offer {
                key,
                filter_id,
                scans,
                memory: memory.clone(),
                bitmap_bytes: OnceLock::new(),
            };
            let build = step::over(join.left(), step, join.left());
            let children = vec![build, join.right().clone()];
            return replace_children_if_necessary(plan, children).map(Transformed::yes);
        }
        Ok(Transformed::no(plan))
    });
    rewritten.data()
}

/// The id of the join's dynamic filter and its build side's key, if the filter keeps just the rows
/// that have one of those keys.
fn filter_and_key(join: &HashJoinExec) -> Option<(u64, Arc<dyn PhysicalExpr>)> {
    let [(key, _)] = join.on() else {
        return None;
    };
    let filter_id = join.dynamic_expressions_produced().pop()?.expression_id()?;
    let is_fit = *join.partition_mode() == PartitionMode::CollectLeft
        && join.null_equality() == NullEquality::NullEqualsNothing
        && !join.null_aware
        && !is_volatile(key)
        && KeyBitmap::takes(&key.data_type(&join.left().schema()).ok()?);
    is_fit.then(|| (filter_id, key.clone()))
}

/// Passes a build side's one partition on, and offers its keys before the join sees its end.
struct Offer {
    key: Arc<dyn PhysicalExpr>,
    filter_id: u64,
    scans: Vec<JoinKeys>,
    memory: Share,
    /// Set once the keys have been seen: `None` if they made no bitmap.
    bitmap_bytes: OnceLock<Option<u64>>,
}

impl Offer {
    fn make(&self, keys: &[ArrayRef]) -> Option<u64> {
        let bitmap = Arc::new(KeyBitmap::of(keys, &self.memory)?);
        for scan in &self.scans {
            scan.offer(self.filter_id, bitmap.clone());
        }
        Some(bitmap.bytes())
    }
}

impl Step for Offer {
    fn name(&self) -> &str {
        "JoinKeysExec"
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.bitmap_bytes.get().copied().flatten();
        write!(f, ": bitmap_bytes={}", bytes.unwrap_or(0))
    }

    fn run(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        _: &dyn Fn() -> BaselineMetrics,
        _: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        // A recursive query runs it again, for scans that have dropped their filters.
        if self.bitmap_bytes.get().is_some() {
            return Ok(input);
        }
        let schema = input.schema();
        let start = (self, input, Vec::new());
        let batches = stream::try_unfold(start, async |(offer, mut input, mut keys)| {
            let Some(batch) = input.try_next().await? else {
                offer.bitmap_bytes.get_or_init(|| offer.make(&keys));
                return Ok(None);
            };
            keys.push(offer.key.evaluate(&batch)?.into_array(batch.num_rows())?);
            Ok(Some((batch, (offer, input, keys))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
