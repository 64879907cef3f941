//! Decodes one column of one row group from fetched bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::basic::Encoding;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::fetched::Fetched;
use super::footer::{OpenFile, chunk_range};
use super::layout::StoredColumn;
use super::page_index::PageIndex;
use crate::schema::struct_child;

/// One column of one row group, and where its bytes are.
#[derive(Clone, Copy)]
pub(super) struct Chunks<'a> {
    pub file: &'a OpenFile,
    pub group: usize,
    pub column: &'a StoredColumn,
    pub fetched: &'a Fetched,
    /// Needed if only some pages were fetched.
    pub index: Option<&'a PageIndex>,
}

/// Yields a column in its compact form: text as a dictionary where it is stored so, decimals narrow.
pub(super) struct ColumnDecoder {
    reader: ParquetRecordBatchReader,
    depth: usize,
    /// The chunk's dictionary as decoded, and as views.
    dictionary: Option<(ArrayRef, ArrayRef)>,
}

impl ColumnDecoder {
    /// Decodes the rows of `spans`, `window_rows` at a time.
    pub fn new(chunks: Chunks, spans: &[Range<usize>], window_rows: usize) -> Result<Self> {
        let Chunks {
            file,
            group,
            column,
            ..
        } = chunks;
        let rows = file.rows_in(group);
        let selection = (spans.first() != Some(&(0..rows)))
            .then(|| RowSelection::from_consecutive_ranges(spans.iter().cloned(), rows));
        let levels = match &column.dictionary_levels {
            Some(levels) if is_all_dictionary(file.chunk(group, column.leaves.start)) => levels,
            _ => &column.levels,
        };
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &chunks,
            window_rows,
            selection,
        )?;
        Ok(Self {
            reader,
            depth: column.depth,
            dictionary: None,
        })
    }

    /// The next window, which the footer promises has `rows` rows.
    pub fn next(&mut self, rows: usize) -> Result<ArrayRef> {
        let batch = self
            .reader
            .next()
            .transpose()?
            .filter(|batch| batch.num_rows() == rows);
        let batch = batch.ok_or_else(|| {
            ParquetError::General("a column has not as many rows as its row group".into())
        })?;
        let mut array = batch.column(0).clone();
        for _ in 0..self.depth {
            array = struct_child(array.as_struct(), 0)?;
        }
        Ok(match array.data_type() {
            DataType::Dictionary(..) => self.with_views(&array)?,
            DataType::Float16 => {
                one_nan::<Float32Type>(cast(&array, &DataType::Float32)?, f32::NAN)
            }
            DataType::Float32 => one_nan::<Float32Type>(array, f32::NAN),
            DataType::Float64 => one_nan::<Float64Type>(array, f64::NAN),
            _ => array,
        })
    }

    fn with_views(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let array = array.as_any_dictionary();
        let views = match &self.dictionary {
            Some((known, views)) if known.to_data().ptr_eq(&array.values().to_data()) => {
                views.clone()
            }
            _ => cast(array.values(), &DataType::Utf8View)?,
        };
        self.dictionary = Some((array.values().clone(), views.clone()));
        Ok(array.with_values(views))
    }
}

/// Arrow orders floats by their bits, so a NaN with the sign set, as x86 makes them, would sort below
/// every number and differ from other NaNs. In SQL there is one NaN, above them all.
fn one_nan<T: ArrowPrimitiveType>(array: ArrayRef, nan: T::Native) -> ArrayRef {
    let floats: &PrimitiveArray<T> = array.as_primitive();
    let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
    if floats
        .values()
        .iter()
        .fold(false, |any, value| any | is_nan(*value))
    {
        Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }))
    } else {
        array
    }
}

pub(super) fn is_all_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let is_dictionary = |encoding| {
        matches!(
            encoding,
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY
        )
    };
    match chunk.page_encoding_stats_mask() {
        Some(pages) => pages.encodings().all(is_dictionary),
        // The chunk's list also names the encodings of its levels.
        None => {
            chunk.encodings().any(is_dictionary)
                && !chunk
                    .encodings()
                    .any(|encoding| encoding == Encoding::PLAIN)
        }
    }
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.file.rows_in(self.group)
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let leaf = self.column.root_leaf + leaf;
        let chunk = self.file.chunk(self.group, leaf);
        let bytes = Arc::new(self.fetched.overlapping(&chunk_range(chunk)));
        let locations = self
            .index
            .map(|index| index.pages(self.group, leaf).to_vec());
        let pages = SerializedPageReader::new(bytes, chunk, self.num_rows(), locations)?;
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.footer.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
