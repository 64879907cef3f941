//! One file's rows, of data or of deletes, under the table's names and types.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use trawl_resources::Result;
use trawl_scanner::format::{
    ColumnMap, MappedField, Mask, ParquetFile, Predicate, RelationIo, Shape, conform, with_ids,
};
use trawl_scanner::storage::File;

use super::encrypted;
use super::manifest::Entry;
use crate::rows::{Batches, Encoding, batch_of, live_rows, no_columns};
use crate::source::{Source, damaged, decoding, in_file};
use crate::{avro, orc};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DataFile {
    pub file: File,
    pub encoding: Encoding,
    /// Deleted ones included.
    pub rows: usize,
    pub columns: Arc<ColumnMap>,
    pub live: Option<Mask>,
}

/// Where a column's values come from.
enum Origin {
    /// Its name in the file.
    Stored(String),
    /// One row that stands for all.
    Constant(ArrayRef),
}

impl DataFile {
    pub fn new(entry: &Entry, file: File, columns: Arc<ColumnMap>) -> Result<Self> {
        let format = entry.format.to_lowercase();
        let encoding = match entry.is_encrypted {
            true => Err(encrypted()),
            false => Encoding::named(&format),
        };
        Ok(Self {
            encoding: encoding.map_err(in_file(&file))?,
            rows: entry.rows,
            live: None,
            columns,
            file,
        })
    }

    pub fn as_parquet(&self) -> Option<ParquetFile> {
        (self.encoding == Encoding::Parquet).then(|| ParquetFile {
            file: self.file.clone(),
            columns: self.columns.clone(),
            live: self.live.clone(),
        })
    }

    /// `columns` of the live rows, in order.
    pub async fn read(&self, io: &RelationIo, columns: &SchemaRef) -> Result<Batches> {
        if let Some(parquet) = self.as_parquet() {
            let all = Predicate::default();
            let batches = io.read_parquet(&parquet, columns, &all, false).await?;
            return Ok(match self.live {
                Some(_) => batches,
                None => live_rows(batches, &self.file, self.rows, None),
            });
        }
        let source = Source::open(io, &self.file).await?;
        let ids = match self.encoding {
            Encoding::Orc => orc::field_ids(&source).await?,
            _ => avro::field_ids(&source).await?,
        };
        let origins = columns.fields().iter().map(|it| self.origin(it, &ids));
        let origins: Vec<_> = decoding(&self.file, || origins.collect())?;
        let stored =
            (origins.iter().zip(columns.fields())).filter_map(|(origin, field)| match origin {
                Origin::Stored(name) => Some(Field::new(name, self.hint(field), true)),
                Origin::Constant(_) => None,
            });
        let stored = Schema::new(stored.collect::<Vec<_>>());
        let batches = match self.encoding {
            _ if stored.fields().is_empty() => no_columns(io, self.rows),
            Encoding::Orc => orc::read(source, Some(&stored)).await?,
            _ => avro::read(source, Some(&stored)).await?,
        };
        let batches = live_rows(batches, &self.file, self.rows, self.live.clone());
        let (this, columns) = (self.clone(), columns.clone());
        let fitted = move |batch: RecordBatch| {
            let arrays = origins.iter().zip(columns.fields());
            let arrays = arrays.map(|(origin, field)| this.values(&batch, origin, field, &ids));
            let arrays = arrays.collect::<Result<_, _>>();
            let arrays = arrays.map_err(|cause| damaged(&this.file, cause))?;
            batch_of(columns.clone(), arrays, batch.num_rows())
        };
        Ok(batches.map(move |batch| fitted(batch?)).boxed())
    }

    /// ORC takes the unit of timestamps from it. Avro would look for a struct's fields under their
    /// names in the table.
    fn hint(&self, field: &Field) -> DataType {
        match self.encoding {
            Encoding::Orc => field.data_type().clone(),
            _ => DataType::Null,
        }
    }

    fn origin(&self, column: &Field, stored: &Fields) -> Result<Origin, ArrowError> {
        let constants = self.columns.constants.as_ref();
        let constants = constants.filter(|row| row.0.num_rows() == 1);
        if let Some(value) = constants.and_then(|row| row.0.column_by_name(column.name())) {
            return conform(value, column.data_type()).map(Origin::Constant);
        }
        match self.find(column, stored)? {
            (_, Some(at)) => Ok(Origin::Stored(stored[at].name().clone())),
            (mapped, None) => mapped.absent(column.data_type()).map(Origin::Constant),
        }
    }

    fn find(
        &self,
        column: &Field,
        stored: &Fields,
    ) -> Result<(&MappedField, Option<usize>), ArrowError> {
        let found = MappedField::find(&self.columns.mapped, column.name(), stored)?;
        found.ok_or_else(|| {
            ArrowError::SchemaError(format!("\"{}\" was not planned for", column.name()))
        })
    }

    fn values(
        &self,
        batch: &RecordBatch,
        origin: &Origin,
        column: &Field,
        ids: &Fields,
    ) -> Result<ArrayRef, ArrowError> {
        let name = match origin {
            Origin::Stored(name) => name,
            Origin::Constant(value) => {
                return take(value, &UInt32Array::from_value(0, batch.num_rows()), None);
            }
        };
        let at = batch.schema_ref().index_of(name)?;
        let (mapped, place) = self.find(column, ids)?;
        let identified = place.into_iter().map(|place| ids[place].clone()).collect();
        let stored = with_ids(
            &[batch.schema_ref().fields()[at].clone()].into(),
            &identified,
        );
        let shape = Shape::new(mapped, stored[0].data_type(), column.data_type())?;
        shape.apply(batch.column(at), column.data_type())
    }
}
