//! Where files have some of a table's columns: by id, by name mapping, or not at all.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use trawl_resources::{Error, Result};
use trawl_scanner::format::{ColumnMap, MappedField, WireBatch};

use super::defaults;
use super::metadata::NameMapping;
use super::partitions::{Partition, PartitionKey, constants};
use super::types::{Field, Type, arrow_schema};

pub(super) struct Projection<'a> {
    columns: Vec<Field>,
    mapped: Arc<[MappedField]>,
    maps: HashMap<PartitionKey<'a>, Arc<ColumnMap>>,
}

impl<'a> Projection<'a> {
    pub fn new(columns: Vec<Field>, names: Option<&NameMapping>) -> Result<Self> {
        let of_column = |column: &Field| match column.kind.unsupported() {
            Some(kind) => Err(Error::invalid(format!(
                "the column \"{}\" has the type {kind}, which is not supported",
                column.name
            ))),
            None => mapped(column, names),
        };
        Ok(Self {
            mapped: columns.iter().map(of_column).collect::<Result<_>>()?,
            maps: HashMap::new(),
            columns,
        })
    }

    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.columns)
    }

    /// For a data file.
    pub fn in_partition(&mut self, partition: Partition<'a>) -> Result<Arc<ColumnMap>> {
        if let Some(known) = self.maps.get(&partition.key()) {
            return Ok(known.clone());
        }
        let row = constants(&[partition], &self.columns)?;
        let mut mapped = self.mapped.clone();
        if row.num_columns() < partition.identities().count() {
            for (at, column) in self.columns.iter().enumerate() {
                if let Some(filled) = with_constants_inside(&mapped[at], column, partition)? {
                    Arc::make_mut(&mut mapped)[at] = filled;
                }
            }
        }
        let map = Arc::new(ColumnMap {
            constants: (row.num_columns() > 0).then_some(WireBatch(row)),
            mapped,
        });
        self.maps.insert(partition.key(), map.clone());
        Ok(map)
    }

    /// For a delete file, which must have every column.
    pub fn required(&self) -> Arc<ColumnMap> {
        fn required(field: &MappedField) -> MappedField {
            MappedField {
                is_required: true,
                children: field.children.iter().map(required).collect(),
                ..field.clone()
            }
        }
        Arc::new(ColumnMap {
            mapped: self.mapped.iter().map(required).collect(),
            constants: None,
        })
    }
}

fn mapped(field: &Field, names: Option<&NameMapping>) -> Result<MappedField> {
    let default = || {
        let value = defaults::array(&field.kind, &[&field.default])?;
        RecordBatch::try_from_iter([("", value)]).map(WireBatch)
    };
    let default = (!field.default.is_null()).then(default).transpose();
    let malformed = |cause| {
        let name = &field.name;
        Error::bad_data(format!("the default of \"{name}\" is malformed: {cause}"))
    };
    let children = field.kind.children().iter().map(|it| mapped(it, names));
    Ok(MappedField {
        name: field.name.clone(),
        id: Some(field.id),
        names: (names.and_then(|it| it.get(&field.id)).cloned()).unwrap_or_default(),
        has_name_mapping: names.is_some(),
        is_uuid: matches!(field.kind, Type::Uuid),
        is_required: false,
        default: default.map_err(malformed)?,
        children: children.collect::<Result<_>>()?,
    })
}

/// A file may lack a field of a struct that its partition has. `None` if `field` holds no such field.
fn with_constants_inside(
    mapped: &MappedField,
    field: &Field,
    partition: Partition,
) -> Result<Option<MappedField>> {
    let (Type::Struct(children), mut filled) = (&field.kind, None) else {
        return Ok(None);
    };
    for (at, child) in children.iter().enumerate() {
        let inner = match partition.value(child.id) {
            Some(_) => Some(MappedField {
                default: Some(WireBatch(constants(&[partition], &children[at..=at])?)),
                ..mapped.children[at].clone()
            }),
            None => with_constants_inside(&mapped.children[at], child, partition)?,
        };
        if let Some(inner) = inner {
            filled.get_or_insert_with(|| mapped.clone()).children[at] = inner;
        }
    }
    Ok(filled)
}
