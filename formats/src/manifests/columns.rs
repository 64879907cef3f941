//! The columns of a manifest as Rust values, whichever format and writer they came from.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;

pub(crate) type Parsed<T> = Result<T, ArrowError>;

/// Columns by name. Those that older writers lack are NULL.
pub(crate) struct Columns(pub StructArray);

/// One column's values, to be taken in order.
pub(crate) struct Cursor<T> {
    pub name: &'static str,
    values: std::vec::IntoIter<Option<T>>,
}

impl<T> Cursor<T> {
    pub fn new(name: &'static str, values: impl Iterator<Item = Option<T>>) -> Self {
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
}

pub(crate) fn malformed(name: &str) -> ArrowError {
    ArrowError::ParseError(format!("{name} is missing or malformed"))
}

impl Columns {
    pub fn cast(&self, name: &str, to: &DataType) -> Parsed<ArrayRef> {
        let column = self.0.column_by_name(name);
        column.map_or_else(|| Ok(new_null_array(to, self.0.len())), |it| cast(it, to))
    }

    pub fn integers(&self, name: &'static str) -> Parsed<Cursor<i64>> {
        let column = self.cast(name, &DataType::Int64)?;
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

    pub fn lists<T>(
        &self,
        name: &'static str,
        item: DataType,
        read: impl Fn(&ArrayRef) -> Vec<T>,
    ) -> Parsed<Cursor<Vec<T>>> {
        let column = self.cast(name, &DataType::new_list(item, true))?;
        let lists = column.as_list::<i32>().iter();
        Ok(Cursor::new(name, lists.map(|it| it.as_ref().map(&read))))
    }

    pub fn nested(array: Option<&ArrayRef>, name: &str) -> Parsed<Self> {
        let fields = array.and_then(|array| array.as_struct_opt());
        fields.cloned().map(Self).ok_or_else(|| malformed(name))
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.0.len()
    }
}
