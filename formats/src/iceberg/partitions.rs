//! The partitions that some files lie in, and the columns that have one value in each.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use trawl_resources::{Error, Result};

use super::datum::{self, Datum};
use super::metadata::PartitionField;
use super::snapshot::Live;
use super::transform::Transform;
use super::types::{Field, arrow_schema};

/// Files of different specs are never in one partition.
#[derive(Clone, Copy)]
pub(super) struct Partition<'a> {
    pub spec_id: i64,
    spec: &'a [PartitionField],
    values: &'a [Datum],
}

pub(super) type PartitionKey<'a> = (i64, &'a [Datum]);

impl<'a> Partition<'a> {
    pub fn of(file: &Live<'a>) -> Self {
        Self {
            spec_id: file.from.manifest.spec_id,
            spec: file.from.spec,
            values: &file.entry.partition,
        }
    }

    pub fn key(&self) -> PartitionKey<'a> {
        (self.spec_id, self.values)
    }

    /// Whether its spec does not divide the table.
    pub fn is_everything(&self) -> bool {
        self.spec.iter().all(|it| it.transform == Transform::Void)
    }

    /// The one value of the field with this id, if the spec has it as it is.
    pub fn value(&self, id: i32) -> Option<&'a Datum> {
        let mut fields = self.identities();
        fields.find_map(|(source, value)| (source == id).then_some(value))
    }

    pub fn identities(&self) -> impl Iterator<Item = (i32, &'a Datum)> + use<'a> {
        let fields = self.spec.iter().zip(self.values);
        (fields.filter(|(field, _)| field.transform == Transform::Identity))
            .filter_map(|(field, value)| Some((field.source_id?, value)))
    }
}

/// The partitions of `files`, and each file's place among them.
pub(super) fn distinct<'a>(files: &[Live<'a>]) -> (Vec<Partition<'a>>, Vec<usize>) {
    let (mut partitions, mut known) = (Vec::new(), HashMap::new());
    let place = |file| {
        let partition = Partition::of(file);
        *known.entry(partition.key()).or_insert_with(|| {
            partitions.push(partition);
            partitions.len() - 1
        })
    };
    let places = files.iter().map(place).collect();
    (partitions, places)
}

/// A row for each of `partitions`, of those `columns` that have one value in every one of them.
pub(super) fn constants(partitions: &[Partition], columns: &[Field]) -> Result<RecordBatch> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for column in columns {
        let values = partitions.iter().map(|it| it.value(column.id));
        if let Some(values) = values.collect::<Option<Vec<_>>>() {
            arrays.push(exactly(column, &values)?);
            fields.push(column.clone());
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(partitions.len()));
    RecordBatch::try_new_with_options(arrow_schema(&fields), arrays, &options)
        .map_err(|cause| Error::bug(cause.to_string()))
}

fn exactly(column: &Field, values: &[&Datum]) -> Result<ArrayRef> {
    let nulls = values.iter().filter(|it| ***it == Datum::Null).count();
    let array = datum::array(&column.kind, values.iter().copied()).ok();
    (array.filter(|array| array.logical_null_count() == nulls)).ok_or_else(|| {
        let name = &column.name;
        Error::bad_data(format!(
            "a partition's value is not of the type of \"{name}\""
        ))
    })
}
