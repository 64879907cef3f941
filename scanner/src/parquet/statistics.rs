//! Bounds on a column's values, from the statistics that can be trusted.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array};
use arrow::compute::{concat, nullif};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use super::footer::OpenFile;
use super::layout::StoredColumn;
use super::page_index::PageIndex;
use crate::filter::Bounds;
use crate::schema::{conform, widens_to};

/// Bounds for `groups`, in order, all of files with one layout.
pub(super) fn of_row_groups(
    groups: &[(&OpenFile, usize)],
    column: &StoredColumn,
    to: &DataType,
) -> Option<Bounds> {
    let leaf = column.flat_leaf()?;
    let field = Field::new("", column.data_type.clone(), true);
    let converter = converter(groups.first()?.0, leaf, &field, to)?;
    let metadata = || {
        groups
            .iter()
            .map(|(file, group)| file.footer.metadata.row_group(*group))
    };
    let doubted = groups.iter().map(|(file, group)| {
        Some(!is_ordered(
            &file.footer.metadata,
            leaf,
            file.chunk(*group, leaf),
        ))
    });
    let doubted: BooleanArray = doubted.collect();
    Some(Bounds {
        min: usable(
            &nullif(&converter.row_group_mins(metadata()).ok()?, &doubted).ok()?,
            to,
        )?,
        max: usable(
            &nullif(&converter.row_group_maxes(metadata()).ok()?, &doubted).ok()?,
            to,
        )?,
        nulls: converter.row_group_null_counts(metadata()).ok()?,
    })
}

/// Bounds for the pages of one chunk.
pub(super) fn of_pages(
    file: &OpenFile,
    index: &PageIndex,
    group: usize,
    column: &StoredColumn,
    to: &DataType,
) -> Option<Bounds> {
    let leaf = column.flat_leaf()?;
    let field = Field::new("", column.data_type.clone(), true);
    let converter = converter(file, leaf, &field, to)?;
    let (values, offsets) = (index.values.as_ref()?, &index.offsets);
    is_ordered(&file.footer.metadata, leaf, file.chunk(group, leaf)).then_some(())?;
    Some(Bounds {
        min: usable(
            &converter.data_page_mins(values, offsets, [&group]).ok()?,
            to,
        )?,
        max: usable(
            &converter.data_page_maxes(values, offsets, [&group]).ok()?,
            to,
        )?,
        nulls: converter
            .data_page_null_counts(values, offsets, [&group])
            .ok()?,
    })
}

/// Bounds for containers of `rows` rows each, in all of which the column is the one row of `value`.
pub(super) fn of_constant(value: &ArrayRef, rows: &[u64]) -> Option<Bounds> {
    let repeated = concat(&vec![value.as_ref(); rows.len()]).ok()?;
    let is_null = value.logical_null_count() > 0;
    let nulls = rows.iter().map(|rows| if is_null { *rows } else { 0 });
    Some(Bounds {
        min: repeated.clone(),
        max: repeated,
        nulls: UInt64Array::from_iter_values(nulls),
    })
}

pub(super) fn unknown(data_type: &DataType, containers: usize) -> Bounds {
    let nothing = new_null_array(data_type, containers);
    Bounds {
        min: nothing.clone(),
        max: nothing,
        nulls: UInt64Array::new_null(containers),
    }
}

fn converter<'a>(
    file: &'a OpenFile,
    leaf: usize,
    field: &'a Field,
    to: &DataType,
) -> Option<StatisticsConverter<'a>> {
    let schema = &file.footer.layout.parquet;
    let convertible = widens_to(field.data_type(), to)
        && match schema.column(leaf).physical_type() {
            Physical::INT96 => false,
            // A UUID's bounds are its bytes, not its text.
            Physical::FIXED_LEN_BYTE_ARRAY => !field.data_type().is_string(),
            _ => true,
        };
    let converter = StatisticsConverter::from_column_index(leaf, field, schema)
        .ok()
        .filter(|_| convertible)?;
    Some(converter.with_missing_null_counts_as_zero(false))
}

/// Whether the writer compared this chunk's values as SQL does. Old writers compared everything as
/// signed, and bytes one by one, which is right only for plain signed numbers.
fn is_ordered(metadata: &ParquetMetaData, leaf: usize, chunk: &ColumnChunkMetaData) -> bool {
    let order = chunk.column_descr().sort_order();
    let is_bytes = matches!(
        chunk.column_type(),
        Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY
    );
    let deprecated = chunk
        .statistics()
        .is_some_and(|found| found.is_min_max_deprecated() && found.min_bytes_opt().is_some());
    let declared = metadata
        .file_metadata()
        .column_orders()
        .and_then(|orders| orders.get(leaf));
    match declared {
        _ if order == SortOrder::UNDEFINED => false,
        Some(ColumnOrder::UNKNOWN) => false,
        Some(ColumnOrder::TYPE_DEFINED_ORDER(_)) if !deprecated => true,
        _ => order == SortOrder::SIGNED && !is_bytes,
    }
}

/// Bounds as the relation's type. A bound of NaN says nothing.
fn usable(bounds: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let bounds = conform(bounds, to).ok()?;
    let is_nan = match to {
        DataType::Float32 => {
            BooleanArray::from_unary(bounds.as_primitive::<Float32Type>(), f32::is_nan)
        }
        DataType::Float64 => {
            BooleanArray::from_unary(bounds.as_primitive::<Float64Type>(), f64::is_nan)
        }
        _ => return Some(bounds),
    };
    nullif(&bounds, &is_nan).ok()
}
