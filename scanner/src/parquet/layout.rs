//! A file's columns: their types as SQL sees them, and how to decode each.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
    parquet_to_arrow_schema,
};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr, SchemaDescriptor, Type};

use crate::descriptor::ProjectedField;
use crate::schema::{find_field, list_of, map_of};

/// The schema of a file, shared by the files that have the same one.
#[derive(Debug)]
pub(crate) struct Layout {
    pub parquet: SchemaDescPtr,
    arrow_schema: Option<String>,
    /// The columns as a relation sees them.
    pub fields: Fields,
    /// The same columns as they are decoded.
    decoded: Fields,
}

/// Remembers recent layouts, since the files of a table mostly have one.
#[derive(Default)]
pub(crate) struct Layouts(Mutex<Vec<Weak<Layout>>>);

impl Layouts {
    const REMEMBERED: usize = 16;

    pub fn of(&self, file: &FileMetaData) -> Result<Arc<Layout>> {
        let mut pairs = file.key_value_metadata().into_iter().flatten();
        let arrow_schema = pairs
            .find(|pair| pair.key == ARROW_SCHEMA_META_KEY)
            .and_then(|pair| pair.value.as_ref());
        let recent = self.0.lock().clone();
        let same = |layout: &Arc<Layout>| {
            layout.arrow_schema.as_ref() == arrow_schema
                && layout.parquet.root_schema() == file.schema()
        };
        if let Some(known) = recent.iter().rev().filter_map(Weak::upgrade).find(same) {
            return Ok(known);
        }
        let layout = Arc::new(Layout::new(file, arrow_schema.cloned())?);
        let mut recent = self.0.lock();
        if recent.len() == Self::REMEMBERED {
            recent.remove(0);
        }
        recent.push(Arc::downgrade(&layout));
        Ok(layout)
    }
}

/// One column of a file, or one field inside it.
#[derive(Debug)]
pub(super) struct StoredColumn {
    /// The Parquet leaf columns that hold it.
    pub leaves: Range<usize>,
    /// How many structs enclose it.
    pub depth: usize,
    /// Its type in [`Layout::fields`].
    pub data_type: DataType,
    /// The leaf that `levels` calls 0.
    pub root_leaf: usize,
    pub levels: FieldLevels,
    /// Decodes text to a dictionary instead.
    pub dictionary_levels: Option<FieldLevels>,
}

impl StoredColumn {
    /// Its only leaf, if that has one value a row.
    pub fn flat_leaf(&self) -> Option<usize> {
        (!self.data_type.is_nested()).then_some(self.leaves.start)
    }
}

impl Layout {
    fn new(file: &FileMetaData, arrow_schema: Option<String>) -> Result<Self> {
        let parquet = file.schema_descr_ptr();
        // A stored Arrow schema only refines types; a file stays readable if a later tool left a stale one.
        let stored = parquet_to_arrow_schema(&parquet, file.key_value_metadata())
            .or_else(|_| parquet_to_arrow_schema(&parquet, None))?;
        let mut leaves = parquet.columns().iter();
        let decoded: Fields = stored
            .fields()
            .iter()
            .map(|field| as_decoded(field, &mut leaves, true))
            .collect();
        Ok(Self {
            fields: as_seen_fields(&decoded),
            decoded,
            parquet,
            arrow_schema,
        })
    }

    /// Finds `wanted`, if this file has it.
    pub(super) fn column(&self, wanted: &ProjectedField) -> Result<Option<StoredColumn>> {
        let mut steps = Vec::new();
        let (mut fields, mut first_leaf) = (Some(&self.fields), 0);
        for name in &wanted.path {
            let found =
                fields.and_then(|fields| Some((fields, find_field(fields, name, wanted.exact)?)));
            let Some((siblings, position)) = found else {
                return Ok(None);
            };
            first_leaf += siblings[..position]
                .iter()
                .map(|field| leaf_count(field.data_type()))
                .sum::<usize>();
            let data_type = siblings[position].data_type();
            steps.push((position, first_leaf, data_type));
            fields = match data_type {
                DataType::Struct(children) => Some(children),
                _ => None,
            };
        }
        let (Some(&(root, root_leaf, _)), Some(&(_, _, data_type))) = (steps.first(), steps.last())
        else {
            return Ok(None);
        };
        let leaves = first_leaf..first_leaf + leaf_count(data_type);

        // A schema of this column alone, so that the cost does not grow with the width of the file.
        let alone = Type::group_type_builder("schema")
            .with_fields(vec![self.parquet.get_column_root_ptr(root_leaf)]);
        let alone = SchemaDescriptor::new(Arc::new(alone.build()?));
        let levels = |field: Field| {
            let mask = ProjectionMask::leaves(&alone, leaves.clone().map(|leaf| leaf - root_leaf));
            parquet_to_arrow_field_levels(&alone, mask, Some(&vec![field].into()))
        };
        let decoded = Field::clone(&self.decoded[root]);
        let dictionary = match decoded.data_type() {
            DataType::Utf8View if alone.column(0).converted_type() == ConvertedType::UTF8 => {
                let text =
                    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
                Some(decoded.clone().with_data_type(text))
            }
            _ => None,
        };
        Ok(Some(StoredColumn {
            depth: steps.len() - 1,
            data_type: data_type.clone(),
            root_leaf,
            dictionary_levels: dictionary.map(levels).transpose()?,
            levels: levels(decoded)?,
            leaves,
        }))
    }
}

fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields
            .iter()
            .map(|field| leaf_count(field.data_type()))
            .sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaf_count(inner.data_type()),
        _ => 1,
    }
}

/// Chooses one cheap Arrow form for each kind of value. `leaves` follows the walk.
fn as_decoded<'a>(
    field: &Field,
    leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>,
    top: bool,
) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        Struct(fields) => Struct(
            fields
                .iter()
                .map(|child| as_decoded(child, leaves, false))
                .collect(),
        ),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => List(as_decoded(item, leaves, false)),
        Map(entries, _) => Map(as_decoded(entries, leaves, false), false),
        flat => {
            let flat = match flat {
                Dictionary(_, values) => values,
                flat => flat,
            };
            match (flat, leaves.next().map(|leaf| leaf.physical_type())) {
                // As nanoseconds, dates outside 1677 to 2262 would wrap.
                (Timestamp(_, zone), Some(Physical::INT96)) => {
                    Timestamp(TimeUnit::Microsecond, zone.clone())
                }
                (Utf8 | LargeUtf8 | Utf8View, _) => {
                    if top {
                        Utf8View
                    } else {
                        Utf8
                    }
                }
                (Binary | LargeBinary | BinaryView, _) => {
                    if top {
                        BinaryView
                    } else {
                        Binary
                    }
                }
                (
                    Decimal32(precision, scale)
                    | Decimal64(precision, scale)
                    | Decimal128(precision, scale),
                    physical,
                ) => match physical {
                    Some(Physical::INT32 | Physical::INT64) if top => Decimal64(*precision, *scale),
                    _ => Decimal128(*precision, *scale),
                },
                (other, _) => other.clone(),
            }
        }
    };
    Arc::new(Field::new(field.name(), data_type, field.is_nullable()))
}

/// Every field may be NULL, since another file may lack it. A repeated name gets a number.
fn as_seen_fields(decoded: &Fields) -> Fields {
    let mut taken: HashSet<_> = decoded.iter().map(|field| field.name().clone()).collect();
    let mut seen = HashSet::new();
    let field = |field: &'_ FieldRef| {
        let mut name = field.name().clone();
        if !seen.insert(name.clone()) {
            let mut numbered = (1..).map(|number| format!("{}_{number}", field.name()));
            name = numbered
                .find(|name| taken.insert(name.clone()))
                .unwrap_or(name);
        }
        Field::new(name, as_seen(field.data_type()), true)
    };
    decoded.iter().map(field).collect()
}

fn as_seen(decoded: &DataType) -> DataType {
    use DataType::*;
    match decoded {
        Struct(fields) => Struct(as_seen_fields(fields)),
        List(item) => list_of(as_seen(item.data_type())),
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                map_of(as_seen(pair[0].data_type()), as_seen(pair[1].data_type()))
            }
            _ => decoded.clone(),
        },
        Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Float16 => Float32,
        Date64 => Date32,
        other => other.clone(),
    }
}
