//! The text of one value, plain or as JSON. Every text format is built on it.

use std::fmt::{self, Display};
use std::io::Write;
use std::ops::Range;

use crate::portable;
use arrow::array::{
    Array, ArrayAccessor, ArrayRef, ArrowPrimitiveType, AsArray, GenericListArray, OffsetSizeTrait,
    RecordBatch, UnionArray,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Decimal256Type, Fields, Float32Type, Float64Type,
    Int32Type, Int64Type, Schema, SchemaRef,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use trawl_functions::calendar::{self, Style};
use trawl_functions::{push_decimal, push_float};

use crate::failure::{Failure, Result};

type Push<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

pub struct Column<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    /// A number or a boolean: the same in JSON, but for the floats that JSON lacks.
    Literal(Push<'a>),
    /// A date, a time or hex digits: a JSON string that needs no escapes.
    Token(Push<'a>),
    Text(Box<dyn Fn(usize) -> &'a str + 'a>),
    List(Box<dyn Fn(usize) -> Range<usize> + 'a>, Box<Column<'a>>),
    Struct(Object<'a>),
    Map(&'a [i32], Box<[Column<'a>; 2]>),
    /// The member, and the row in it, are chosen row by row.
    Union(&'a UnionArray, Vec<(i8, Column<'a>)>),
}

/// What a batch is cast to before its columns are read.
pub fn readable_schema(schema: &Schema) -> SchemaRef {
    portable::unpacked_schema(schema, |leaf| match leaf {
        DataType::Float16 => DataType::Float32,
        other => other.clone(),
    })
}

impl<'a> Column<'a> {
    pub fn all_of(batch: &'a RecordBatch) -> Result<Vec<Self>> {
        batch
            .columns()
            .iter()
            .map(|array| Self::new(array))
            .collect()
    }

    /// `array` has a type that [`readable_schema`] gives.
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        Ok(Self {
            nulls: array.logical_nulls(),
            shape: Shape::new(array)?,
        })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Whether its plain text may hold any character, and so needs a format's escapes.
    pub fn is_free_text(&self) -> bool {
        !matches!(self.shape, Shape::Literal(_) | Shape::Token(_))
    }

    /// Appends a value that is not NULL, unquoted; a nested one as JSON.
    pub fn push_plain(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match &self.shape {
            Shape::Literal(push) | Shape::Token(push) => push(row, out),
            Shape::Text(text) => Ok(out.write_all(text(row).as_bytes())?),
            _ => self.push_json(row, out),
        }
    }

    fn push_json(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.is_null(row) {
            return Ok(out.write_all(b"null")?);
        }
        match &self.shape {
            Shape::Literal(push) => {
                let start = out.len();
                push(row, out)?;
                if matches!(&out[start..], b"NaN" | b"Infinity" | b"-Infinity") {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
                Ok(())
            }
            Shape::Token(push) => push_joined(b"\"\"", [row], out, push),
            Shape::Text(text) => push_json_string(text(row), out),
            Shape::List(range, items) => push_joined(b"[]", range(row), out, |item, out| {
                items.push_json(item, out)
            }),
            Shape::Struct(object) => object.push(row, out),
            Shape::Map(offsets, entries) => {
                let [keys, values] = entries.as_ref();
                let mut key = Vec::new();
                push_joined(b"{}", span(offsets, row), out, |entry, out| {
                    key.clear();
                    keys.push_plain(entry, &mut key)?;
                    push_json_string(&String::from_utf8_lossy(&key), out)?;
                    out.push(b':');
                    values.push_json(entry, out)
                })
            }
            Shape::Union(array, members) => (members.iter())
                .filter(|(id, _)| *id == array.type_id(row))
                .try_for_each(|(_, member)| member.push_json(array.value_offset(row), out)),
        }
    }
}

/// Named columns, written as a JSON object: a struct, or a whole row.
pub struct Object<'a>(Vec<(Vec<u8>, Column<'a>)>);

impl<'a> Object<'a> {
    pub fn of_rows(batch: &'a RecordBatch) -> Result<Self> {
        Self::new(batch.schema_ref().fields(), batch.columns())
    }

    fn new(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
        let members = fields.iter().zip(arrays).map(|(field, array)| {
            let mut key = Vec::new();
            push_json_string(field.name(), &mut key)?;
            key.push(b':');
            Ok((key, Column::new(array)?))
        });
        members.collect::<Result<_>>().map(Self)
    }

    pub fn push(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        push_joined(b"{}", &self.0, out, |(key, column), out| {
            out.extend_from_slice(key);
            column.push_json(row, out)
        })
    }
}

impl<'a> Shape<'a> {
    fn new(array: &'a dyn Array) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Utf8 => Self::text(array.as_string::<i32>()),
            DataType::LargeUtf8 => Self::text(array.as_string::<i64>()),
            DataType::Utf8View => Self::text(array.as_string_view()),
            DataType::Float32 => Self::float::<Float32Type>(array, push_float)?,
            DataType::Float64 => Self::float::<Float64Type>(array, push_float)?,
            DataType::Int32 => Self::decimal::<Int32Type>(array, 0),
            DataType::Int64 => Self::decimal::<Int64Type>(array, 0),
            DataType::Decimal128(_, scale) => Self::decimal::<Decimal128Type>(array, *scale),
            DataType::Decimal256(_, scale) => Self::decimal::<Decimal256Type>(array, *scale),
            DataType::Date32 => Self::temporal::<i32>(array, calendar::push_date),
            DataType::Date64 => Self::temporal::<i64>(array, |milliseconds, out| {
                calendar::push_date(milliseconds.div_euclid(86_400_000), out)
            }),
            DataType::Time32(unit) => Self::temporal::<i32>(array, |value, out| {
                calendar::push_time(value, *unit, Style::Iso, out)
            }),
            DataType::Time64(unit) => Self::temporal::<i64>(array, |value, out| {
                calendar::push_time(value, *unit, Style::Iso, out)
            }),
            DataType::Timestamp(unit, zone) => {
                let zone = zone.as_deref().map(str::parse).transpose()?;
                Self::temporal::<i64>(array, move |value, out| {
                    calendar::push_timestamp(value, *unit, zone, Style::Iso, out)
                })
            }
            DataType::Interval(_) | DataType::Duration(_) => {
                let text = trawl_functions::as_text(array)
                    .map_err(|cause| Failure::failed(cause.to_string()))?;
                Self::Token(Box::new(move |row, out| {
                    Ok(out.write_all(text.value(row).as_bytes())?)
                }))
            }
            DataType::List(_) => Self::list(array.as_list::<i32>())?,
            DataType::LargeList(_) => Self::list(array.as_list::<i64>())?,
            DataType::FixedSizeList(_, size) => {
                let items = Column::new(array.as_fixed_size_list().values())?;
                let size = size.as_usize();
                Self::List(
                    Box::new(move |row| row * size..(row + 1) * size),
                    Box::new(items),
                )
            }
            DataType::Struct(fields) => {
                Self::Struct(Object::new(fields, array.as_struct().columns())?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entries = [Column::new(map.keys())?, Column::new(map.values())?];
                Self::Map(map.value_offsets(), Box::new(entries))
            }
            DataType::Union(fields, _) => {
                let union = array.as_union();
                let members = fields
                    .iter()
                    .map(|(id, _)| Ok((id, Column::new(union.child(id))?)));
                Self::Union(union, members.collect::<Result<_>>()?)
            }
            other if other.is_integer() || *other == DataType::Boolean => {
                Self::Literal(by_arrow(array)?)
            }
            _ => Self::Token(by_arrow(array)?),
        })
    }

    fn text(array: impl ArrayAccessor<Item = &'a str> + 'a) -> Self {
        Self::Text(Box::new(move |row| array.value(row)))
    }

    fn list<O: OffsetSizeTrait>(array: &'a GenericListArray<O>) -> Result<Self> {
        let items = Box::new(Column::new(array.values())?);
        Ok(Self::List(
            Box::new(|row| span(array.value_offsets(), row)),
            items,
        ))
    }

    /// `plain` is faster than Arrow, and spells alike what needs no exponent.
    fn float<T: ArrowPrimitiveType<Native: Into<f64>>>(
        array: &'a dyn Array,
        plain: impl Fn(T::Native, &mut Vec<u8>) + 'a,
    ) -> Result<Self> {
        let (values, other) = (array.as_primitive::<T>().values(), by_arrow(array)?);
        Ok(Self::Literal(Box::new(move |row, out| {
            match values[row].into() {
                f64::INFINITY => out.extend(b"Infinity"),
                f64::NEG_INFINITY => out.extend(b"-Infinity"),
                value if (1e-4..1e12).contains(&value.abs()) => plain(values[row], out),
                _ => other(row, out)?,
            }
            Ok(())
        })))
    }

    fn decimal<T: ArrowPrimitiveType<Native: Display>>(array: &'a dyn Array, scale: i8) -> Self {
        let values = array.as_primitive::<T>().values();
        Self::Literal(Box::new(move |row, out| {
            push_decimal(values[row], scale, out);
            Ok(())
        }))
    }

    fn temporal<N: ArrowNativeType + Into<i64>>(
        array: &dyn Array,
        push: impl Fn(i64, &mut Vec<u8>) + 'a,
    ) -> Self {
        let data = array.to_data();
        let values = ScalarBuffer::<N>::new(data.buffers()[0].clone(), data.offset(), data.len());
        Self::Token(Box::new(move |row, out| {
            push(values[row].into(), out);
            Ok(())
        }))
    }
}

fn by_arrow(array: &dyn Array) -> Result<Push<'_>> {
    struct Bytes<'a>(&'a mut Vec<u8>);
    impl fmt::Write for Bytes<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    Ok(Box::new(move |row, out| {
        Ok(formatter.value(row).write(&mut Bytes(out))?)
    }))
}

fn span<O: OffsetSizeTrait>(offsets: &[O], row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}

fn push_json_string(text: &str, out: &mut Vec<u8>) -> Result<()> {
    Ok(serde_json::to_writer(out, text).map_err(std::io::Error::from)?)
}

fn push_joined<T>(
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut push: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(*open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push(item, out)?;
    }
    out.push(*close);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        Decimal128Array, DictionaryArray, FixedSizeListArray, Int8Array, Int32Array, StringArray,
    };
    use arrow::datatypes::{Field, Int32Type};

    use super::*;

    fn json(array: impl Array + 'static) -> String {
        let batch = RecordBatch::try_from_iter([("c", Arc::new(array) as ArrayRef)]).unwrap();
        let batch = portable::cast(&batch, &readable_schema(&batch.schema())).unwrap();
        let (column, mut out) = (Column::new(batch.column(0)).unwrap(), Vec::new());
        push_joined(b"[]", 0..batch.num_rows(), &mut out, |row, out| {
            column.push_json(row, out)
        })
        .unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn decimals_keep_every_digit_at_any_scale() {
        let decimals = |scale| {
            let array = Decimal128Array::from(vec![0, -5, 100, 123_456]);
            json(array.with_precision_and_scale(3, scale).unwrap())
        };
        assert_eq!(decimals(2), "[0.00,-0.05,1.00,1234.56]");
        assert_eq!(decimals(0), "[0,-5,100,123456]");
        assert_eq!(decimals(-2), "[0,-500,10000,12345600]");
    }

    #[test]
    fn floats_of_every_size_are_spelt_as_arrow_spells_them() {
        let sizes = (-9..19).map(|power| 10_f64.powi(power));
        let doubles = sizes.flat_map(|size| (-70..70).map(move |n| size * f64::from(n) / 7.0));
        let doubles = arrow::array::Float64Array::from_iter_values(doubles);
        for width in [DataType::Float64, DataType::Float32] {
            let floats = arrow::compute::cast(&doubles, &width).unwrap();
            let (column, stock) = (Column::new(&floats).unwrap(), by_arrow(&floats).unwrap());
            for row in 0..floats.len() {
                let (mut ours, mut theirs) = (Vec::new(), Vec::new());
                column.push_plain(row, &mut ours).unwrap();
                stock(row, &mut theirs).unwrap();
                assert_eq!(str::from_utf8(&ours), str::from_utf8(&theirs));
            }
        }
    }

    #[test]
    fn a_difference_of_times_is_written_as_an_interval() {
        let seconds = arrow::array::DurationSecondArray::from(vec![Some(176_400), None]);
        assert_eq!(json(seconds), r#"["2 days 01:00:00",null]"#);
    }

    #[test]
    fn a_null_inside_a_dictionary_is_null() {
        let values = Arc::new(StringArray::from(vec![Some("a"), None]));
        let keys = Int8Array::from(vec![Some(0), Some(1), None]);
        assert_eq!(
            json(DictionaryArray::new(keys, values)),
            r#"["a",null,null]"#
        );
    }

    #[test]
    fn a_sliced_list_shows_its_own_items() {
        let rows = [[1, 2], [3, 4], [5, 6]].map(|row| Some(row.map(Some)));
        let lists = FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(rows, 2);
        assert_eq!(json(lists.slice(1, 2)), "[[3,4],[5,6]]");
    }

    #[test]
    fn a_union_shows_its_chosen_member() {
        let fields = [(0, DataType::Int32), (3, DataType::Utf8)]
            .map(|(id, data_type)| (id, Arc::new(Field::new(id.to_string(), data_type, true))));
        let members: Vec<ArrayRef> = vec![
            Arc::new(Int32Array::from(vec![1, 2])),
            Arc::new(StringArray::from(vec!["a", "b"])),
        ];
        let union = UnionArray::try_new(
            fields.into_iter().collect(),
            vec![3, 0].into(),
            None,
            members,
        );
        assert_eq!(json(union.unwrap()), r#"["a",2]"#);
    }
}
