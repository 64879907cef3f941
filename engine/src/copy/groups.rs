//! Sorts the rows of a batch into partitions.

use std::collections::HashMap;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use trawl_output::portable;

use crate::as_text;

/// Each of a partition's values as `::VARCHAR` gives it, unless that is NULL.
pub(super) type Key = Vec<Option<String>>;

/// Each distinct row of `keys`, with the places where it occurs, in order.
pub(super) fn group_rows(keys: &RecordBatch) -> Result<Vec<(Key, Vec<u32>)>, ArrowError> {
    let keys = portable::cast(
        keys,
        &portable::unpacked_schema(keys.schema_ref(), Clone::clone),
    )?;
    let types = keys.columns().iter().map(|it| it.data_type().clone());
    let converter = RowConverter::new(types.map(SortField::new).collect())?;
    let rows = converter.convert_columns(keys.columns())?;
    let (mut known, mut groups) = (HashMap::new(), Vec::<(Key, Vec<u32>)>::new());
    let mut previous = None;
    for (place, row) in (0..).zip(rows.iter()) {
        let group = match previous {
            Some((same, group)) if same == row => group,
            _ => *known.entry(row).or_insert_with(|| {
                groups.push(Default::default());
                groups.len() - 1
            }),
        };
        groups[group].1.push(place);
        previous = Some((row, group));
    }
    let firsts = UInt32Array::from_iter_values(groups.iter().map(|(_, places)| places[0]));
    for column in keys.columns() {
        let texts = as_text(&take(column, &firsts, None)?)?;
        for ((key, _), text) in groups.iter_mut().zip(&texts) {
            key.push(text.map(str::to_owned));
        }
    }
    Ok(groups)
}
