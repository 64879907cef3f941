//! The kinds of column that only Paimon's manifests have.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use crate::manifests::{Columns, Cursor, Parsed, malformed};

/// Bounds as binary rows, and counts of NULL.
pub(super) struct Statistics {
    pub min: Vec<u8>,
    pub max: Vec<u8>,
    pub nulls: Vec<Option<i64>>,
}

impl Cursor<i64> {
    pub(super) fn is_added(&mut self) -> Parsed<bool> {
        match self.next()? {
            kind @ (0 | 1) => Ok(kind == 0),
            _ => Err(malformed(self.name)),
        }
    }
}

impl Columns {
    pub(super) fn millis(&self, name: &'static str) -> Parsed<Cursor<i64>> {
        let unit = TimeUnit::Millisecond;
        let column = self.cast(name, &DataType::Timestamp(unit, Some("UTC".into())))?;
        let column = cast(&column, &DataType::Int64)?;
        Ok(Cursor::new(name, column.as_primitive::<Int64Type>().iter()))
    }

    pub(super) fn names(&self, name: &'static str) -> Parsed<Cursor<Vec<String>>> {
        self.lists(name, DataType::Utf8, |list| {
            let names = list.as_string::<i32>().iter();
            names.map(|it| it.unwrap_or_default().into()).collect()
        })
    }

    pub(super) fn statistics(&self, name: &'static str) -> Parsed<Cursor<Statistics>> {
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
}
