//! The records of a manifest list, and of a manifest.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use trawl_scanner::storage::File;

use super::datum::Datum;
use crate::manifests::{Columns, Cursor, Parsed, Record, malformed};

/// An entry of a manifest list.
#[derive(Clone, Default)]
pub(super) struct Manifest {
    pub path: String,
    pub bytes: u64,
    pub spec_id: i64,
    pub has_deletes: bool,
    pub sequence: i64,
    /// Those added and those carried over, if the list counts them.
    pub live_files: Option<usize>,
    /// One for each field of its spec, or none.
    pub partitions: Vec<PartitionSummary>,
    pub is_encrypted: bool,
}

#[derive(Clone)]
pub(super) struct PartitionSummary {
    pub has_nulls: bool,
    pub bounds: [Option<Vec<u8>>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Existing,
    Added,
    Deleted,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// A file of data or of deletes.
pub(super) struct Entry {
    pub status: Status,
    /// `None` if it is its manifest's.
    pub sequence: Option<i64>,
    pub content: Content,
    pub path: String,
    pub format: String,
    pub partition: Vec<Datum>,
    pub rows: usize,
    pub bytes: u64,
    pub is_encrypted: bool,
    pub equality_ids: Vec<i32>,
    pub referenced_path: Option<String>,
    /// The offset and length of a deletion vector.
    pub vector: Option<(u64, u64)>,
    metrics: Arc<Metrics>,
    row: usize,
}

/// Of a batch of entries. They stay in columns, since few are ever looked at.
struct Metrics {
    nulls: Option<ById<Int64Array>>,
    bounds: [Option<ById<BinaryArray>>; 2],
}

/// For each entry, a map from field ids to `values`.
struct ById<A> {
    offsets: OffsetBuffer<i32>,
    ids: Int32Array,
    values: A,
}

impl<A: Array + Clone + 'static> ById<A> {
    fn new(columns: &Columns, name: &str, data_type: &DataType) -> Option<Self> {
        let lists = columns.0.column_by_name(name)?.as_list_opt::<i32>()?;
        let [ids, values] = lists.values().as_struct_opt()?.columns() else {
            return None;
        };
        let ids = cast(ids, &DataType::Int32).ok()?;
        let values = cast(values, data_type).ok()?;
        Some(Self {
            offsets: lists.offsets().clone(),
            ids: ids.as_primitive().clone(),
            values: values.as_any().downcast_ref::<A>()?.clone(),
        })
    }

    fn place(&self, row: usize, id: i32) -> Option<usize> {
        let mut places = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        places.find(|at| self.ids.value(*at) == id && self.values.is_valid(*at))
    }
}

impl Entry {
    /// What to read of a manifest. Avro's decoder fails on the partition of a spec that has no field.
    pub fn columns(has_partition: bool, with_metrics: bool) -> SchemaRef {
        let always = [
            "content",
            "file_path",
            "file_format",
            "record_count",
            "file_size_in_bytes",
            "key_metadata",
            "equality_ids",
            "referenced_data_file",
            "content_offset",
            "content_size_in_bytes",
        ];
        let metrics = ["null_value_counts", "lower_bounds", "upper_bounds"];
        let names = (always.into_iter())
            .chain(has_partition.then_some("partition"))
            .chain(metrics.into_iter().filter(|_| with_metrics));
        let named = |name| Field::new(name, DataType::Null, true);
        let file = Field::new_struct("data_file", names.map(named).collect::<Vec<_>>(), true);
        let fields = vec![named("status"), named("sequence_number"), file];
        Arc::new(Schema::new(fields))
    }

    pub fn nulls(&self, id: i32) -> Option<u64> {
        let counts = self.metrics.nulls.as_ref()?;
        let count = counts.values.value(counts.place(self.row, id)?);
        count.try_into().ok()
    }

    /// The lower and the upper.
    pub fn bounds(&self, id: i32) -> [Option<&[u8]>; 2] {
        self.metrics.bounds.each_ref().map(|bounds| {
            let bounds = bounds.as_ref()?;
            Some(bounds.values.value(bounds.place(self.row, id)?))
        })
    }
}

/// The one of `choices` whose place is the next value. Version 1 has only the first.
fn choice<T: Copy>(values: &mut Cursor<i64>, choices: &[T]) -> Parsed<T> {
    let place = usize::try_from(values.optional().unwrap_or(0)).ok();
    let chosen = place.and_then(|place| choices.get(place).copied());
    chosen.ok_or_else(|| malformed(values.name))
}

fn natural<T: TryFrom<i64>>(values: &mut Cursor<i64>) -> Option<T> {
    values.optional()?.try_into().ok()
}

fn summaries(list: ArrayRef) -> Parsed<Vec<PartitionSummary>> {
    let fields = Columns::nested(Some(&list), "partitions")?;
    let mut has_nulls = fields.integers("contains_null")?;
    let (mut lower, mut upper) = (fields.bytes("lower_bound")?, fields.bytes("upper_bound")?);
    let summary = |_| PartitionSummary {
        has_nulls: has_nulls.optional() != Some(0),
        bounds: [lower.optional(), upper.optional()],
    };
    Ok(fields.rows().map(summary).collect())
}

impl Record for Manifest {
    fn read(columns: &Columns, _: &File) -> Parsed<Vec<Self>> {
        let either = |name, older| match columns.0.column_by_name(name) {
            Some(_) => columns.integers(name),
            None => columns.integers(older),
        };
        let mut paths = columns.texts("manifest_path")?;
        let mut sizes = columns.integers("manifest_length")?;
        let mut specs = columns.integers("partition_spec_id")?;
        let mut contents = columns.integers("content")?;
        let mut sequences = columns.integers("sequence_number")?;
        let mut added = either("added_files_count", "added_data_files_count")?;
        let mut existing = either("existing_files_count", "existing_data_files_count")?;
        let mut keys = columns.bytes("key_metadata")?;
        let partitions = columns.0.column_by_name("partitions");
        let partitions = partitions.and_then(|it| it.as_list_opt::<i32>());
        let row = |row| {
            let counts = natural::<usize>(&mut added).zip(natural(&mut existing));
            let partitions = partitions.map(|it| summaries(it.value(row)));
            Ok(Self {
                path: paths.next()?,
                bytes: sizes.count()?,
                spec_id: specs.next()?,
                has_deletes: choice(&mut contents, &[false, true])?,
                sequence: sequences.optional().unwrap_or(0),
                live_files: counts.and_then(|(added, existing)| added.checked_add(existing)),
                partitions: partitions.transpose()?.unwrap_or_default(),
                is_encrypted: keys.optional().is_some_and(|key| !key.is_empty()),
            })
        };
        columns.rows().map(row).collect()
    }
}

impl Record for Entry {
    fn read(columns: &Columns, _: &File) -> Parsed<Vec<Self>> {
        use Content::*;
        use Status::*;
        let mut statuses = columns.integers("status")?;
        let mut sequences = columns.integers("sequence_number")?;
        let file = Columns::nested(columns.0.column_by_name("data_file"), "data_file")?;
        let mut contents = file.integers("content")?;
        let (mut paths, mut formats) = (file.texts("file_path")?, file.texts("file_format")?);
        let mut rows = file.integers("record_count")?;
        let mut sizes = file.integers("file_size_in_bytes")?;
        let mut keys = file.bytes("key_metadata")?;
        let ids = |list: &ArrayRef| list.as_primitive::<Int32Type>().values().to_vec();
        let mut equality_ids = file.lists("equality_ids", DataType::Int32, ids)?;
        let mut referenced = file.texts("referenced_data_file")?;
        let mut offsets = file.integers("content_offset")?;
        let mut lengths = file.integers("content_size_in_bytes")?;
        let partition = file.0.column_by_name("partition");
        let partition = partition.and_then(|it| it.as_struct_opt());
        let values = partition.iter().flat_map(|it| it.columns());
        let values = values.map(|array| Datum::all(array).map(Vec::into_iter));
        let mut values: Vec<_> = values.collect::<Parsed<_>>()?;
        let bounds = |name| ById::new(&file, name, &DataType::Binary);
        let metrics = Arc::new(Metrics {
            nulls: ById::new(&file, "null_value_counts", &DataType::Int64),
            bounds: ["lower_bounds", "upper_bounds"].map(bounds),
        });
        if columns.0.column_by_name("status").is_none() {
            return Err(malformed("status"));
        }
        let row = |row| {
            Ok(Self {
                status: choice(&mut statuses, &[Existing, Added, Deleted])?,
                sequence: sequences.optional(),
                content: choice(&mut contents, &[Data, PositionDeletes, EqualityDeletes])?,
                path: paths.next()?,
                format: formats.next()?,
                partition: values.iter_mut().filter_map(Iterator::next).collect(),
                rows: rows.count()?,
                bytes: sizes.count()?,
                is_encrypted: keys.optional().is_some_and(|key| !key.is_empty()),
                equality_ids: equality_ids.optional().unwrap_or_default(),
                referenced_path: referenced.optional(),
                vector: natural(&mut offsets).zip(natural(&mut lengths)),
                metrics: metrics.clone(),
                row,
            })
        };
        columns.rows().map(row).collect()
    }
}
