//! Prunes a scan's row groups by their statistics, many at a time.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, AsArray, UInt64Array};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::locate::Input;
use super::scan::SplitFile;
use super::statistics;
use crate::filter::{Bounds, Conditions};

/// Row groups pruned in one go: enough to spread the cost, few enough to redo when a filter tightens.
const BLOCK_GROUPS: usize = 512;

pub(super) struct GroupPruning {
    inputs: SchemaRef,
    blocks: Vec<Block>,
}

struct Block {
    /// A split, and a row group of its file.
    groups: Vec<(usize, usize)>,
    bounds: Vec<OnceLock<Option<Bounds>>>,
    /// A generation of the filter, and what it said.
    verdicts: Mutex<Option<(u64, Vec<bool>)>>,
}

impl GroupPruning {
    pub fn new(splits: &[SplitFile], inputs: SchemaRef) -> Self {
        let groups = splits
            .iter()
            .enumerate()
            .flat_map(|(at, split)| split.row_groups.clone().map(move |group| (at, group)));
        let block = |groups: &[(usize, usize)]| Block {
            groups: groups.to_vec(),
            bounds: vec![OnceLock::new(); inputs.fields().len()],
            verdicts: Mutex::new(None),
        };
        let blocks = groups
            .collect::<Vec<_>>()
            .chunks(BLOCK_GROUPS)
            .map(block)
            .collect();
        Self { inputs, blocks }
    }

    /// Whether the `ordinal`th row group of the scan may hold a row that passes.
    pub fn may_match(&self, splits: &[SplitFile], ordinal: usize, conditions: &Conditions) -> bool {
        if conditions.conjuncts.is_empty() {
            return true;
        }
        let (block, position) = (&self.blocks[ordinal / BLOCK_GROUPS], ordinal % BLOCK_GROUPS);
        if let Some((generation, verdicts)) = &*block.verdicts.lock()
            && *generation == conditions.generation
        {
            return verdicts[position];
        }
        let rows = block
            .groups
            .iter()
            .map(|(split, group)| splits[*split].file.rows_in(*group) as u64);
        let bounds = |input: usize| self.bounds(splits, block, input);
        let verdicts = conditions
            .pruner
            .may_match(&UInt64Array::from_iter_values(rows), &bounds);
        let verdict = verdicts[position];
        *block.verdicts.lock() = Some((conditions.generation, verdicts));
        verdict
    }

    /// The bounds of `input` in every row group, a block at a time.
    pub fn all_bounds(
        &self,
        splits: &[SplitFile],
        input: usize,
    ) -> impl Iterator<Item = Option<Bounds>> {
        self.blocks
            .iter()
            .map(move |block| self.bounds(splits, block, input))
    }

    fn bounds(&self, splits: &[SplitFile], block: &Block, input: usize) -> Option<Bounds> {
        let data_type = self.inputs.field(input).data_type();
        let of_run = |run: &[(usize, usize)]| {
            let groups: Vec<_> = run
                .iter()
                .map(|(split, group)| (&*splits[*split].file, *group))
                .collect();
            let known = match &splits[run[0].0].inputs[input] {
                Input::Stored(column) => statistics::of_row_groups(&groups, column, data_type),
                Input::Constant(value) => {
                    let rows: Vec<_> = groups
                        .iter()
                        .map(|(file, group)| file.rows_in(*group) as u64)
                        .collect();
                    statistics::of_constant(value, &rows)
                }
            };
            known.unwrap_or_else(|| statistics::unknown(data_type, run.len()))
        };
        let gather = || {
            let alike = |a: &(usize, usize), b: &(usize, usize)| match (
                &splits[a.0].inputs[input],
                &splits[b.0].inputs[input],
            ) {
                (Input::Stored(a), Input::Stored(b)) => Arc::ptr_eq(a, b),
                (Input::Constant(a), Input::Constant(b)) => Arc::ptr_eq(a, b),
                _ => false,
            };
            let runs: Vec<_> = block.groups.chunk_by(alike).map(of_run).collect();
            let join = |part: fn(&Bounds) -> &dyn Array| {
                concat(&runs.iter().map(part).collect::<Vec<_>>()).ok()
            };
            Some(Bounds {
                min: join(|run| run.min.as_ref())?,
                max: join(|run| run.max.as_ref())?,
                nulls: join(|run| &run.nulls)?.as_primitive().clone(),
            })
        };
        block.bounds[input].get_or_init(gather).clone()
    }
}
