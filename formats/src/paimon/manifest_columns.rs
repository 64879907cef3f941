//! The columns of a manifest as Rust values, whichever format and writer they came from.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::error::ArrowError;

pub(super) type Parsed<T> = Result<T, ArrowError>;

/// Bounds as binary rows, and counts of NULL.
pub(super) struct Statistics {
    pub min: Vec<u8>,
    pub max: Vec<u8>,
    pub nulls: Vec<Option<i64>>,
}

/// Columns by name. Those that older writers lack are NULL.
pub(super) struct Columns(pub StructArray);

/// One column's values, to be taken in order.
pub(super) struct Cursor<T> {
    name: &'static str,
    values: std::vec::IntoIter<Option<T>>,
}

impl<T> Cursor<T> {
    fn new(name: &'static str, values: impl Iterator<Item = Option<T>>) -> Self {
        let values = values.collect::<Vec<_>>().into_iter();
        Self { name, values }
    }

    pub fn optional(&mut self) -> Option<T> {
        self.values.next().flatten()
    }

    pub fn next(&mut self) -> Parsed<T> {
        self.optional().ok_or_else(|| malformed(self.name))
    }
}

impl Cursor<i64> {
    pub fn count<N: TryFrom<i64>>(&mut self) -> Parsed<N> {
        N::try_from(self.next()?).map_err(|_| malformed(self.name))
    }

    pub fn is_added(&mut self) -> Parsed<bool> {
        match self.next()? {
            kind @ (0 | 1) => Ok(kind == 0),
            _ => Err(malformed(self.name)),
        }
    }
}

pub(super) fn malformed(name: &str) -> ArrowError {
    ArrowError::ParseError(format!("{name} is missing or malformed"))
}

impl Columns {
    fn cast(&self, name: &str, to: &DataType) -> Parsed<ArrayRef> {
        let column = self.0.column_by_name(name);
        column.map_or_else(|| Ok(new_null_array(to, self.0.len())), |it| cast(it, to))
    }

    pub fn integers(&self, name: &'static str) -> Parsed<Cursor<i64>> {
        let column = self.cast(name, &DataType::Int64)?;
        Ok(Cursor::new(name, column.as_primitive::<Int64Type>().iter()))
    }

    pub fn millis(&self, name: &'static str) -> Parsed<Cursor<i64>> {
        let unit = TimeUnit::Millisecond;
        let column = self.cast(name, &DataType::Timestamp(unit, Some("UTC".into())))?;
        let column = cast(&column, &DataType::Int64)?;
        Ok(Cursor::new(name, column.as_primitive::<Int64Type>().iter()))
    }

    pub fn bytes(&self, name: &'static str) -> Parsed<Cursor<Vec<u8>>> {
        let column = self.cast(name, &DataType::Binary)?;
        let values = column.as_binary::<i32>().iter();
        Ok(Cursor::new(name, values.map(|it| it.map(Vec::from))))
    }

    pub fn texts(&self, name: &'static str) -> Parsed<Cursor<String>> {
        let column = self.cast(name, &DataType::Utf8)?;
        let values = column.as_string::<i32>().iter();
        Ok(Cursor::new(name, values.map(|it| it.map(String::from))))
    }

    fn lists<T>(
        &self,
        name: &'static str,
        item: DataType,
        read: impl Fn(&ArrayRef) -> Vec<T>,
    ) -> Parsed<Cursor<Vec<T>>> {
        let column = self.cast(name, &DataType::new_list(item, true))?;
        let lists = column.as_list::<i32>().iter();
        Ok(Cursor::new(name, lists.map(|it| it.as_ref().map(&read))))
    }

    pub fn names(&self, name: &'static str) -> Parsed<Cursor<Vec<String>>> {
        self.lists(name, DataType::Utf8, |list| {
            let names = list.as_string::<i32>().iter();
            names.map(|it| it.unwrap_or_default().into()).collect()
        })
    }

    pub fn nested(array: Option<&ArrayRef>, name: &str) -> Parsed<Self> {
        let fields = array.and_then(|array| array.as_struct_opt());
        fields.cloned().map(Self).ok_or_else(|| malformed(name))
    }

    pub fn statistics(&self, name: &'static str) -> Parsed<Cursor<Statistics>> {
        let fields = Self::nested(self.0.column_by_name(name), name)?;
        let (mut min, mut max) = (fields.bytes("_MIN_VALUES")?, fields.bytes("_MAX_VALUES")?);
        let counts = |list: &ArrayRef| list.as_primitive::<Int64Type>().iter().collect();
        let mut nulls = fields.lists("_NULL_COUNTS", DataType::Int64, counts)?;
        let row = |_| {
            Some(Statistics {
                min: min.optional().unwrap_or_default(),
                max: max.optional().unwrap_or_default(),
                nulls: nulls.optional().unwrap_or_default(),
            })
        };
        Ok(Cursor::new(name, self.rows().map(row)))
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.0.len()
    }
}
