//! One data file's rows, under the table's schema.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int8Array, Int64Array, RecordBatch, UInt32Array, UInt64Array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use trawl_resources::{Error, Result};
use trawl_scanner::format::{
    ColumnMap, MappedField, Mask, ParquetFile, Predicate, RelationIo, WireBatch,
};
use trawl_scanner::storage::File;

use super::bad_values;
use super::evolution::{fit, is_plain};
use super::schema::Schemas;
use super::types::{Column, Type, arrow_schema};
use crate::rows::{Batches, Encoding, batch_of, live_rows, no_columns};
use crate::source::{Source, damaged, in_file};
use crate::{avro, orc};

/// Ids that no table's column has, for the two that a primary-key table adds to its files.
pub(super) const SEQUENCE: i32 = i32::MIN;
pub(super) const KIND: i32 = i32::MIN + 1;

pub(super) fn system_columns() -> [Column; 2] {
    let column = |id, name: &str, data_type| Column {
        id,
        name: name.into(),
        kind: Type::Simple(data_type),
    };
    [
        column(SEQUENCE, "_SEQUENCE_NUMBER", DataType::Int64),
        column(KIND, "_VALUE_KIND", DataType::Int8),
    ]
}

pub(super) fn extension(file_name: &str) -> &str {
    file_name.rsplit('.').next().unwrap_or_default()
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DataFile {
    pub file: File,
    /// Deleted ones included.
    pub rows: usize,
    pub schema_id: i64,
    /// One row; `None` in a table without partitions.
    pub partition: Option<WireBatch>,
    pub live: Option<Mask>,
    /// Stands for every row's sequence number, where that orders the files of a merge as well.
    pub sequence: Option<i64>,
    /// True spares reading the rows' kinds.
    pub only_inserts: bool,
}

/// Where a column's values come from.
enum Origin {
    /// The column as the file has it.
    Stored(Column),
    /// One row that stands for all.
    Constant(ArrayRef),
}

impl DataFile {
    fn origin(&self, column: &Column, schemas: &Schemas) -> Result<Origin> {
        let partition = self.partition.as_ref().filter(|it| it.0.num_rows() == 1);
        let value = partition.and_then(|it| it.0.column_by_name(&column.name));
        Ok(match (column.id, self.sequence, value) {
            (SEQUENCE, Some(sequence), _) => {
                Origin::Constant(Arc::new(Int64Array::from(vec![sequence])))
            }
            (KIND, ..) if self.only_inserts => Origin::Constant(Arc::new(Int8Array::from(vec![0]))),
            (SEQUENCE | KIND, ..) => Origin::Stored(column.clone()),
            (.., Some(value)) => Origin::Constant(value.clone()),
            (id, ..) => match schemas.written(self.schema_id)?.column_of_id(id) {
                Some(stored) => Origin::Stored(stored.clone()),
                None => Origin::Constant(new_null_array(&column.kind.arrow()?, 1)),
            },
        })
    }

    pub fn is_parquet(&self) -> bool {
        extension(self.file.name()) == "parquet"
    }

    /// How the Parquet scan finds `columns` in a file like this one, if it can read them as they are.
    pub fn column_map(
        &self,
        columns: &[Column],
        schemas: &Schemas,
    ) -> Result<Option<Arc<ColumnMap>>> {
        let mut mapped = Vec::new();
        for column in columns {
            if let Origin::Stored(stored) = self.origin(column, schemas)? {
                if !is_plain(&stored.kind, &column.kind) {
                    return Ok(None);
                }
                mapped.push(stored_as(&column.name, &stored));
            }
        }
        Ok(Some(Arc::new(ColumnMap {
            mapped: mapped.into(),
            constants: self.partition.clone(),
        })))
    }

    pub fn as_parquet(&self, columns: Arc<ColumnMap>) -> ParquetFile {
        ParquetFile {
            file: self.file.clone(),
            live: self.live.clone(),
            columns,
        }
    }

    /// `columns` of the live rows, in order. Rows that fail `predicate` may be left out. With
    /// `positions`, a last column gives each row's place in the file.
    pub async fn read(
        &self,
        io: &RelationIo,
        schemas: &Schemas,
        columns: &[Column],
        predicate: &Predicate,
        positions: bool,
    ) -> Result<Batches> {
        let origin = |column: &Column| Ok((column.clone(), self.origin(column, schemas)?));
        let origins: Vec<_> = columns.iter().map(origin).collect::<Result<_>>()?;
        let stored = origins.iter().filter_map(|(column, origin)| match origin {
            Origin::Stored(stored) => Some((column.name.clone(), stored.clone())),
            Origin::Constant(_) => None,
        });
        let stored: Vec<_> = stored.collect();
        let batches = match self.is_parquet() && !stored.is_empty() {
            true => self.read_parquet(io, stored, predicate, positions).await?,
            false => self.read_other(io, stored, positions).await?,
        };
        let mut fields = arrow_schema(columns)?.fields().to_vec();
        fields.extend(positions.then(position_field).map(Arc::new));
        let schema = Arc::new(Schema::new(fields));
        let fitted = move |batch: RecordBatch| {
            let (mut read, rows) = (batch.columns().iter(), batch.num_rows());
            let mut next = || {
                read.next()
                    .ok_or_else(|| Error::bug("a column was not read"))
            };
            let mut arrays = Vec::new();
            for ((column, origin), field) in origins.iter().zip(schema.fields()) {
                let array = match origin {
                    Origin::Stored(it) => fit(next()?, &it.kind, &column.kind, field.data_type()),
                    Origin::Constant(value) => {
                        take(value, &UInt32Array::from_value(0, rows), None).map_err(bad_values)
                    }
                };
                arrays.push(array.map_err(column.in_column())?);
            }
            arrays.extend(read.cloned());
            batch_of(schema.clone(), arrays, rows)
        };
        let file = self.file.clone();
        Ok((batches.map(move |batch| fitted(batch?).map_err(in_file(&file)))).boxed())
    }

    /// `stored` has each column's name in the table, which is what `predicate` knows.
    async fn read_parquet(
        &self,
        io: &RelationIo,
        stored: Vec<(String, Column)>,
        predicate: &Predicate,
        positions: bool,
    ) -> Result<Batches> {
        let map = ColumnMap {
            mapped: stored
                .iter()
                .map(|(name, it)| stored_as(name, it))
                .collect(),
            constants: None,
        };
        let renamed = stored.into_iter().map(|(name, it)| Column { name, ..it });
        let columns: Vec<_> = renamed.collect();
        let (file, schema) = (self.as_parquet(Arc::new(map)), arrow_schema(&columns)?);
        io.read_parquet(&file, &schema, predicate, positions).await
    }

    async fn read_other(
        &self,
        io: &RelationIo,
        stored: Vec<(String, Column)>,
        positions: bool,
    ) -> Result<Batches> {
        let stored: Vec<_> = stored.into_iter().map(|(_, column)| column).collect();
        let wanted = arrow_schema(&stored)?;
        let batches = match Encoding::named(extension(self.file.name()))? {
            _ if stored.is_empty() => no_columns(io, self.rows),
            Encoding::Orc => orc::read(Source::open(io, &self.file).await?, Some(&wanted)).await?,
            _ => avro::read(Source::open(io, &self.file).await?, Some(&wanted)).await?,
        };
        let (file, mut seen) = (self.file.clone(), 0);
        let mut select = move |batch: RecordBatch| {
            let (mut fields, mut arrays, start) = (Vec::new(), Vec::new(), seen);
            seen += batch.num_rows() as u64;
            for Column { name, .. } in &stored {
                let lacking = || damaged(&file, format!("it has no column \"{name}\""));
                let array = batch.column_by_name(name).ok_or_else(lacking)?;
                fields.push(Field::new(name, array.data_type().clone(), true));
                arrays.push(array.clone());
            }
            if positions {
                fields.push(position_field());
                arrays.push(Arc::new(UInt64Array::from_iter_values(start..seen)));
            }
            batch_of(Arc::new(Schema::new(fields)), arrays, batch.num_rows())
        };
        let batches = batches.map(move |batch| select(batch?)).boxed();
        Ok(live_rows(batches, &self.file, self.rows, self.live.clone()))
    }
}

/// Files may have no ids, so the table's column `name` is found by its name in the file's schema.
fn stored_as(name: &str, stored: &Column) -> MappedField {
    MappedField {
        name: name.to_owned(),
        names: vec![stored.name.clone()],
        is_required: true,
        ..MappedField::default()
    }
}

fn position_field() -> Field {
    Field::new("position", DataType::UInt64, false)
}
