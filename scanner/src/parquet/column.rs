//! Decodes one column of one row group from fetched bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use parquet::arrow::FieldLevels;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::basic::Compression;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::dictionary::{DictionaryDecoder, is_dictionary};
use super::fetched::Fetched;
use super::footer::OpenFile;
use super::layout::StoredColumn;
use super::zstd_pages::ZstdPages;
use crate::packed::joined;
use crate::schema::{struct_child, uuid_text};

/// One column of one row group, and its bytes.
pub(super) struct Chunks {
    pub file: Arc<OpenFile>,
    pub group: usize,
    pub column: Arc<StoredColumn>,
    pub fetched: Arc<Fetched>,
    /// Only some pages were fetched, so they must be found through the page index.
    pub by_index: bool,
}

impl Chunks {
    pub fn pages(&self, leaf: usize) -> Result<Box<dyn PageReader>> {
        let index = self
            .file
            .footer
            .page_index
            .get()
            .and_then(Option::as_ref)
            .filter(|_| self.by_index);
        let locations = index.map(|index| index.pages(self.group, leaf).to_vec());
        let (chunk, rows) = (
            self.file.chunk(self.group, leaf),
            self.file.rows_in(self.group),
        );
        let pages = |chunk| {
            SerializedPageReader::new(self.fetched.clone(), chunk, rows, locations).map(Box::new)
        };
        if !matches!(chunk.compression(), Compression::ZSTD(_)) {
            return Ok(pages(chunk)?);
        }
        let as_stored = chunk
            .clone()
            .into_builder()
            .set_compression(Compression::UNCOMPRESSED)
            .build()?;
        Ok(Box::new(ZstdPages {
            stored: pages(&as_stored)?,
            uncompressed_bytes: chunk.uncompressed_size() as usize,
        }))
    }

    /// The library's decoder for what lies `depth` structs into `levels`, over whatever `pages` gives
    /// for each of their leaves.
    pub fn reader(
        &self,
        (levels, depth): (&FieldLevels, usize),
        pages: &dyn Fn(usize) -> Result<Box<dyn PageReader>>,
        selection: Option<RowSelection>,
        window_rows: usize,
    ) -> Result<LibraryDecoder> {
        let source = PageSource {
            chunks: self,
            pages,
        };
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &source,
            window_rows,
            selection,
        )?;
        Ok(LibraryDecoder {
            reader,
            depth,
            is_uuid: self.column.is_uuid,
        })
    }
}

/// Yields a column in its packed form: a dictionary where it is stored as one, decimals narrow.
pub(super) enum ColumnDecoder {
    Library(LibraryDecoder),
    Dictionary(DictionaryDecoder),
    Decoded(Arc<DecodedSpans>),
}

/// Some rows of a column, decoded for one condition and kept for later ones and for the output.
pub(super) struct DecodedSpans {
    array: ArrayRef,
    /// Each span's first row, and its place in `array`.
    starts: Vec<(usize, usize)>,
}

impl DecodedSpans {
    pub fn new(spans: &[Range<usize>], array: ArrayRef) -> Self {
        let mut end = 0;
        let start = |span: &Range<usize>| {
            end += span.len();
            (span.start, end - span.len())
        };
        let starts = spans.iter().map(start).collect();
        Self { array, starts }
    }

    /// Each of `pieces` lies within one of the spans.
    fn rows(&self, pieces: &[Range<usize>]) -> Result<ArrayRef> {
        let slice = |piece: &Range<usize>| {
            let after = self.starts.partition_point(|(row, _)| *row <= piece.start);
            let (row, place) = self.starts[after - 1];
            self.array.slice(place + piece.start - row, piece.len())
        };
        Ok(joined(pieces.iter().map(slice).collect())?)
    }
}

impl ColumnDecoder {
    /// Decodes the rows of `spans`, `window_rows` at a time.
    pub fn new(chunks: Chunks, spans: &[Range<usize>], window_rows: usize) -> Result<Self> {
        let (column, rows) = (&chunks.column, chunks.file.rows_in(chunks.group));
        let is_partial = spans.first() != Some(&(0..rows));
        if column.value_levels.is_some()
            && chunks
                .file
                .chunk(chunks.group, column.leaves.start)
                .encodings()
                .any(is_dictionary)
        {
            return DictionaryDecoder::new(chunks, is_partial).map(Self::Dictionary);
        }
        let selection =
            is_partial.then(|| RowSelection::from_consecutive_ranges(spans.iter().cloned(), rows));
        let pages = |leaf| chunks.pages(column.root_leaf + leaf);
        chunks
            .reader(
                (&column.levels, column.depth),
                &pages,
                selection,
                window_rows,
            )
            .map(Self::Library)
    }

    /// The rows of `pieces`, which are the next window of the spans.
    pub fn next(&mut self, pieces: &[Range<usize>]) -> Result<ArrayRef> {
        match self {
            Self::Library(decoder) => decoder.next(pieces.iter().map(Range::len).sum()),
            Self::Dictionary(decoder) => decoder.next(pieces),
            Self::Decoded(spans) => spans.rows(pieces),
        }
    }
}

pub(super) struct LibraryDecoder {
    reader: ParquetRecordBatchReader,
    depth: usize,
    is_uuid: bool,
}

pub(super) fn wrong_row_count() -> ParquetError {
    ParquetError::General("a column has not as many rows as its row group".into())
}

impl LibraryDecoder {
    pub fn next(&mut self, rows: usize) -> Result<ArrayRef> {
        let batch = self
            .reader
            .next()
            .transpose()?
            .filter(|batch| batch.num_rows() == rows);
        let mut array = batch.ok_or_else(wrong_row_count)?.column(0).clone();
        for _ in 0..self.depth {
            array = struct_child(array.as_struct(), 0)?;
        }
        if *array.data_type() == DataType::Float16 {
            array = cast(&array, &DataType::Float32)?;
        }
        if self.is_uuid {
            let texts = array.as_fixed_size_binary().iter().map(uuid_text);
            return Ok(Arc::new(StringViewArray::from_iter(texts)));
        }
        Ok(one_nan(&array)?.unwrap_or(array))
    }
}

/// Arrow orders floats by their bits, so a NaN with the sign set, as x86 makes them, would sort below
/// every number and differ from other NaNs. In SQL there is one NaN, above them all. `None` if
/// `array` holds no NaN.
fn one_nan(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    fn replaced<T: ArrowPrimitiveType>(
        floats: &PrimitiveArray<T>,
        nan: T::Native,
    ) -> Option<ArrayRef> {
        let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
        let has_nan = floats
            .values()
            .iter()
            .fold(false, |any, value| any | is_nan(*value));
        has_nan.then(|| {
            Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })) as _
        })
    }
    Ok(match array.data_type() {
        DataType::Float32 => replaced::<Float32Type>(array.as_primitive(), f32::NAN),
        DataType::Float64 => replaced::<Float64Type>(array.as_primitive(), f64::NAN),
        nested if nested.is_nested() => {
            let (data, mut has_nan) = (array.to_data(), false);
            let mut children = data.child_data().to_vec();
            for child in &mut children {
                if let Some(replaced) = one_nan(&make_array(child.clone()))? {
                    (*child, has_nan) = (replaced.into_data(), true);
                }
            }
            has_nan
                .then(|| data.into_builder().child_data(children).build())
                .transpose()?
                .map(make_array)
        }
        _ => None,
    })
}

struct PageSource<'a> {
    chunks: &'a Chunks,
    pages: &'a dyn Fn(usize) -> Result<Box<dyn PageReader>>,
}

impl RowGroups for PageSource<'_> {
    fn num_rows(&self) -> usize {
        self.chunks.file.rows_in(self.chunks.group)
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some((self.pages)(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(
            self.metadata().row_group(self.chunks.group),
        ))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.chunks.file.footer.metadata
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
