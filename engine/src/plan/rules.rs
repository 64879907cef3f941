//! The optimizers' rules, in the order that they run: DataFusion's, the scan's and ours.

use std::sync::Arc;

use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;

use super::namesakes::PushFilters;
use super::one_stream::UnlessOneStream;
use super::{
    bounds, chains, hidden, keys, lambdas, lost_order, null_keys, operands, padded, union_tags,
};

type Logical = dyn OptimizerRule + Send + Sync;
type Physical = dyn PhysicalOptimizerRule + Send + Sync;

pub(super) fn logical(functions: Arc<trawl_functions::Planner>) -> Vec<Arc<Logical>> {
    let first: [Arc<Logical>; _] = [
        Arc::new(hidden::Hide(functions)),
        Arc::new(chains::FlattenUnions),
    ];
    let mended: [Arc<Logical>; _] = [
        Arc::new(null_keys::PlainKeys::default()),
        Arc::new(chains::FindJoinKeys::default()),
        Arc::new(keys::DropDerivedKeys::default()),
        Arc::new(bounds::PushPlainBounds::default()),
    ];
    combine(&first, operands::optimizer().rules, &mended, Logical::name)
}

pub(super) fn physical() -> Vec<Arc<Physical>> {
    let first: [Arc<Physical>; _] = [
        Arc::new(lambdas::RenumberLambdas),
        Arc::new(padded::ScreenPaddedSides),
    ];
    let mended: [Arc<Physical>; _] = [
        Arc::new(UnlessOneStream(union_tags::PlaceSorts::default())),
        Arc::new(lost_order::RestoreOrder::default()),
        Arc::new(keys::TopGroups::default()),
        Arc::new(PushFilters(FilterPushdown::new())),
        Arc::new(PushFilters(FilterPushdown::new_post_optimization())),
    ];
    let stock = trawl_scanner::physical_rules();
    combine(&first, stock, &mended, Physical::name)
}

/// `first`, then `stock` with each of `mended` in the place of the rule of its name.
fn combine<R: ?Sized>(
    first: &[Arc<R>],
    stock: Vec<Arc<R>>,
    mended: &[Arc<R>],
    name: fn(&R) -> &str,
) -> Vec<Arc<R>> {
    let chosen = (stock.iter())
        .map(|rule| (mended.iter().find(|ours| name(ours) == name(rule))).unwrap_or(rule));
    first.iter().chain(chosen).cloned().collect()
}
