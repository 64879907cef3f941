//! `parquet_metadata`: a row for each column of each row group.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::{numbers, values};
use crate::listed::{Columns, texts};

struct Row<'a> {
    group_id: i64,
    group: &'a RowGroupMetaData,
    group_bytes: i64,
    column_id: i64,
    chunk: &'a ColumnChunkMetaData,
}

type Bound = fn(&Statistics) -> Option<&[u8]>;
const MIN: Bound = Statistics::min_bytes_opt;
const MAX: Bound = Statistics::max_bytes_opt;

impl Row<'_> {
    fn bound(&self, which: Bound) -> Option<String> {
        values::text(which(self.chunk.statistics()?)?, self.chunk.column_descr())
    }

    /// Not one that is only in the fields of old writers.
    fn bound_value(&self, which: Bound) -> Option<String> {
        let is_current = !self.chunk.statistics()?.is_min_max_deprecated();
        self.bound(which).filter(|_| is_current)
    }

    fn count(&self, which: fn(&Statistics) -> Option<u64>) -> Option<i64> {
        which(self.chunk.statistics()?)?.try_into().ok()
    }
}

pub(super) fn columns(file: &str, footer: &ParquetMetaData) -> Columns {
    let mut rows = Vec::new();
    for (group_id, group) in (0..).zip(footer.row_groups()) {
        let sizes = group.columns().iter().map(|chunk| chunk.compressed_size());
        let group_bytes = sizes.fold(0, i64::saturating_add);
        let chunks = (0..).zip(group.columns());
        rows.extend(chunks.map(|(column_id, chunk)| Row {
            group_id,
            group,
            group_bytes,
            column_id,
            chunk,
        }));
    }
    let number = |of: fn(&Row) -> Option<i64>| numbers(rows.iter().map(of));
    let text = |of: fn(&Row) -> Option<String>| texts(rows.iter().map(of));
    let is_exact = |bound: Bound, of: fn(&Statistics) -> bool| -> ArrayRef {
        let known = rows
            .iter()
            .map(|row| row.chunk.statistics().filter(|it| bound(it).is_some()));
        Arc::new(
            known
                .map(|statistics| statistics.map(of))
                .collect::<BooleanArray>(),
        )
    };
    vec![
        ("file_name", texts(rows.iter().map(|_| Some(file)))),
        ("row_group_id", number(|it| Some(it.group_id))),
        ("row_group_num_rows", number(|it| Some(it.group.num_rows()))),
        (
            "row_group_num_columns",
            number(|it| Some(it.group.num_columns() as i64)),
        ),
        (
            "row_group_bytes",
            number(|it| Some(it.group.total_byte_size())),
        ),
        ("column_id", number(|it| Some(it.column_id))),
        ("file_offset", number(|it| Some(it.chunk.file_offset()))),
        ("num_values", number(|it| Some(it.chunk.num_values()))),
        (
            "path_in_schema",
            text(|it| Some(it.chunk.column_path().parts().join(", "))),
        ),
        ("type", text(|it| Some(it.chunk.column_type().to_string()))),
        ("stats_min", text(|it| it.bound(MIN))),
        ("stats_max", text(|it| it.bound(MAX))),
        (
            "stats_null_count",
            number(|it| it.count(Statistics::null_count_opt)),
        ),
        (
            "stats_distinct_count",
            number(|it| it.count(Statistics::distinct_count_opt)),
        ),
        ("stats_min_value", text(|it| it.bound_value(MIN))),
        ("stats_max_value", text(|it| it.bound_value(MAX))),
        (
            "compression",
            text(|it| Some(format!("{:?}", it.chunk.compression_codec()))),
        ),
        ("encodings", text(|it| Some(encodings(it.chunk)))),
        (
            "index_page_offset",
            number(|it| it.chunk.index_page_offset()),
        ),
        (
            "dictionary_page_offset",
            number(|it| it.chunk.dictionary_page_offset()),
        ),
        (
            "data_page_offset",
            number(|it| Some(it.chunk.data_page_offset())),
        ),
        (
            "total_compressed_size",
            number(|it| Some(it.chunk.compressed_size())),
        ),
        (
            "total_uncompressed_size",
            number(|it| Some(it.chunk.uncompressed_size())),
        ),
        (
            "bloom_filter_offset",
            number(|it| it.chunk.bloom_filter_offset()),
        ),
        (
            "bloom_filter_length",
            number(|it| it.chunk.bloom_filter_length().map(i64::from)),
        ),
        ("min_is_exact", is_exact(MIN, Statistics::min_is_exact)),
        ("max_is_exact", is_exact(MAX, Statistics::max_is_exact)),
        (
            "row_group_compressed_bytes",
            number(|it| Some(it.group_bytes)),
        ),
        (
            "column_index_offset",
            number(|it| it.chunk.column_index_offset()),
        ),
        (
            "column_index_length",
            number(|it| it.chunk.column_index_length().map(i64::from)),
        ),
        (
            "offset_index_offset",
            number(|it| it.chunk.offset_index_offset()),
        ),
        (
            "offset_index_length",
            number(|it| it.chunk.offset_index_length().map(i64::from)),
        ),
    ]
}

fn encodings(chunk: &ColumnChunkMetaData) -> String {
    let names: Vec<_> = chunk.encodings().map(|it| it.to_string()).collect();
    names.join(", ")
}
