//! A file's columns: their types as SQL sees them, and how to decode each.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
    parquet_to_arrow_schema,
};
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{
    ColumnDescPtr, ColumnDescriptor, SchemaDescPtr, SchemaDescriptor, Type, TypePtr,
};

use crate::descriptor::ProjectedField;
use crate::schema::{
    JSON_NOTE, Shape, UUID_NOTE, find_field, list_of, map_of, positions, with_ids,
};

/// The schema of a file, shared by the files that have the same one.
#[derive(Debug)]
pub(crate) struct Layout {
    pub parquet: SchemaDescPtr,
    arrow_schema: Option<String>,
    /// The columns as a relation sees them.
    pub fields: Fields,
    /// The same columns as they are decoded.
    decoded: Fields,
    identified: OnceLock<Fields>,
    by_name: OnceLock<HashMap<String, usize>>,
    /// For each column, its first Parquet leaf.
    first_leaves: Vec<usize>,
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
    /// Decodes the values of a flat column without definition levels, as a dictionary page has them.
    pub value_levels: Option<FieldLevels>,
    /// The type that a flat column is decoded to, if its plain bytes already are an array of that.
    pub plain_type: Option<DataType>,
    /// Whether its text, or some text inside it, is stored as the 16 bytes of a UUID.
    pub is_uuid: bool,
    /// How it becomes its table's field, if names and types alone do not say.
    pub shape: Option<Shape>,
}

impl StoredColumn {
    /// Its only leaf, if that has one value a row, and that value is the field's.
    pub fn flat_leaf(&self) -> Option<usize> {
        (!self.data_type.is_nested() && self.shape.is_none()).then_some(self.leaves.start)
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
        let seen = as_seen_fields(&decoded, true);
        let mut leaves = parquet.columns().iter();
        let fields: Fields = (seen.iter())
            .map(|field| with_uuid_as_text(field, &mut leaves, true))
            .collect();
        let first_leaves = fields.iter().scan(0, |next, field| {
            Some(std::mem::replace(
                next,
                *next + leaf_count(field.data_type()),
            ))
        });
        Ok(Self {
            first_leaves: first_leaves.collect(),
            fields,
            identified: OnceLock::new(),
            by_name: OnceLock::new(),
            decoded,
            parquet,
            arrow_schema,
        })
    }

    /// [`Self::fields`] with their ids.
    pub(super) fn identified(&self) -> Result<&Fields> {
        if let Some(known) = self.identified.get() {
            return Ok(known);
        }
        let stored = parquet_to_arrow_schema(&self.parquet, None)?;
        Ok((self.identified).get_or_init(|| with_ids(&self.fields, stored.fields())))
    }

    /// Finds `wanted` by its names, if this file has it.
    pub(super) fn column(&self, wanted: &ProjectedField) -> Result<Option<StoredColumn>> {
        let by_name = self.by_name.get_or_init(|| positions(&self.fields));
        let (mut fields, mut positions) = (Some(&self.fields), Vec::new());
        for name in &wanted.path {
            let spelt = by_name.get(name).filter(|_| positions.is_empty()).copied();
            let find = |fields| spelt.or_else(|| find_field(fields, name, wanted.exact));
            let Some((siblings, position)) = fields.and_then(|it| Some((it, find(it)?))) else {
                return Ok(None);
            };
            positions.push(position);
            fields = fields_of(siblings[position].data_type());
        }
        self.column_at(&positions)
    }

    /// The column at the first of `positions`, or the field that the rest lead to through its structs.
    pub(super) fn column_at(&self, positions: &[usize]) -> Result<Option<StoredColumn>> {
        let mut steps = Vec::new();
        let (mut siblings, mut first_leaf) = (&self.fields, 0);
        for &position in positions {
            let before = siblings[..position].iter();
            first_leaf += match steps.is_empty() {
                true => self.first_leaves[position],
                false => before.map(|field| leaf_count(field.data_type())).sum(),
            };
            let data_type = siblings[position].data_type();
            steps.push((position, first_leaf, data_type));
            siblings = fields_of(data_type).unwrap_or(siblings);
        }
        let (Some(&(root, root_leaf, _)), Some(&(_, _, data_type))) = (steps.first(), steps.last())
        else {
            return Ok(None);
        };
        let leaves = first_leaf..first_leaf + leaf_count(data_type);

        let stored = self.parquet.get_column_root_ptr(root_leaf);
        let decoded = Field::clone(&self.decoded[root]);
        let inner =
            steps[1..]
                .iter()
                .fold(&decoded, |field, (position, ..)| match field.data_type() {
                    DataType::Struct(children) => &children[*position],
                    _ => field,
                });
        let is_flat = !inner.data_type().is_nested() && !inner.data_type().is_null();
        let value_levels = is_flat.then(|| {
            levels(
                as_required(&self.parquet.column(first_leaf))?,
                0..1,
                inner.clone().with_nullable(false),
            )
        });
        Ok(Some(StoredColumn {
            depth: steps.len() - 1,
            is_uuid: self.parquet.columns()[leaves.clone()].iter().any(is_uuid),
            data_type: data_type.clone(),
            shape: None,
            root_leaf,
            value_levels: value_levels.transpose()?,
            plain_type: is_flat
                .then(|| inner.data_type().clone())
                .filter(|to| is_laid_out_as(self.parquet.column(first_leaf).physical_type(), to)),
            levels: levels(
                stored,
                leaves.start - root_leaf..leaves.end - root_leaf,
                decoded,
            )?,
            leaves,
        }))
    }
}

pub(super) fn fields_of(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields),
        _ => None,
    }
}

/// How to decode `leaves` of a column. Its schema stands alone, so that a wide file costs no more.
fn levels(column: TypePtr, leaves: Range<usize>, decoded: Field) -> Result<FieldLevels> {
    let alone = Type::group_type_builder("schema").with_fields(vec![reannotated(&column)?]);
    let alone = SchemaDescriptor::new(Arc::new(alone.build()?));
    parquet_to_arrow_field_levels(
        &alone,
        ProjectionMask::leaves(&alone, leaves),
        Some(&vec![decoded].into()),
    )
}

/// The library would drop the months of an interval, so it is given twelve plain bytes to decode. It
/// would not check that enums and JSON are UTF-8, so they are given to it as text.
fn reannotated(column: &TypePtr) -> Result<TypePtr> {
    let info = column.get_basic_info();
    let changed = if column.is_group() {
        let fields = column
            .get_fields()
            .iter()
            .map(reannotated)
            .collect::<Result<Vec<_>>>()?;
        if fields == column.get_fields() {
            return Ok(column.clone());
        }
        Type::GroupType {
            basic_info: info.clone(),
            fields,
        }
    } else if info.converted_type() == ConvertedType::INTERVAL {
        let bytes = Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
        bytes
            .with_length(12)
            .with_repetition(info.repetition())
            .build()?
    } else if matches!(
        info.converted_type(),
        ConvertedType::ENUM | ConvertedType::JSON
    ) {
        let text = Type::primitive_type_builder(info.name(), Physical::BYTE_ARRAY);
        text.with_converted_type(ConvertedType::UTF8)
            .with_repetition(info.repetition())
            .build()?
    } else {
        return Ok(column.clone());
    };
    Ok(Arc::new(changed))
}

fn is_laid_out_as(physical: Physical, decoded: &DataType) -> bool {
    use DataType::*;
    cfg!(target_endian = "little")
        && matches!(
            (physical, decoded),
            (Physical::INT32, Int32 | UInt32 | Date32)
                | (
                    Physical::INT64,
                    Int64 | UInt64 | Decimal64(..) | Timestamp(..)
                )
                | (Physical::FLOAT, Float32)
                | (Physical::DOUBLE, Float64)
        )
}

fn as_required(leaf: &ColumnDescriptor) -> Result<TypePtr> {
    let required = Type::primitive_type_builder(leaf.name(), leaf.physical_type())
        .with_repetition(Repetition::REQUIRED)
        .with_logical_type(leaf.logical_type_ref().cloned())
        .with_converted_type(leaf.converted_type())
        .with_length(leaf.type_length())
        .with_precision(leaf.type_precision())
        .with_scale(leaf.type_scale());
    required.build().map(Arc::new)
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
            let leaf = leaves.next();
            let is_enum = leaf.is_some_and(|leaf| leaf.converted_type() == ConvertedType::ENUM);
            match (
                if is_enum { &Utf8 } else { flat },
                leaf.map(|leaf| leaf.physical_type()),
            ) {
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

fn is_uuid(leaf: &ColumnDescPtr) -> bool {
    leaf.logical_type_ref() == Some(&LogicalType::Uuid) && leaf.type_length() == 16
}

/// A column of UUIDs or JSON is also noted as one.
fn with_uuid_as_text<'a>(
    field: &FieldRef,
    leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>,
    top: bool,
) -> FieldRef {
    use DataType::*;
    let noted = |note: &str| {
        let text = Field::clone(field).with_data_type(Utf8View);
        Arc::new(text.with_metadata([(note.to_owned(), String::new())].into()))
    };
    let mut inner = |field| with_uuid_as_text(field, leaves, false);
    let data_type = match field.data_type() {
        Struct(fields) => Struct(fields.iter().map(inner).collect()),
        List(item) => List(inner(item)),
        Map(entries, sorted) => Map(inner(entries), *sorted),
        flat => match (leaves.next(), flat) {
            (Some(leaf), FixedSizeBinary(16)) if is_uuid(leaf) && top => return noted(UUID_NOTE),
            (Some(leaf), FixedSizeBinary(16)) if is_uuid(leaf) => Utf8,
            (Some(leaf), Utf8View) if leaf.converted_type() == ConvertedType::JSON => {
                return noted(JSON_NOTE);
            }
            _ => return field.clone(),
        },
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// A repeated name gets a number. A field stays required only inside a struct that is `required`.
fn as_seen_fields(decoded: &Fields, required: bool) -> Fields {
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
        let required = required && !field.is_nullable();
        let data_type = match field.data_type() {
            DataType::Struct(children) => DataType::Struct(as_seen_fields(children, required)),
            other => as_seen(other),
        };
        Field::new(name, data_type, !required)
    };
    decoded.iter().map(field).collect()
}

fn as_seen(decoded: &DataType) -> DataType {
    use DataType::*;
    match decoded {
        Struct(fields) => Struct(as_seen_fields(fields, false)),
        List(item) => list_of(as_seen(item.data_type())),
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                map_of(as_seen(pair[0].data_type()), as_seen(pair[1].data_type()))
            }
            _ => decoded.clone(),
        },
        Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Float16 => Float32,
        Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Date64 => Date32,
        other => other.clone(),
    }
}
