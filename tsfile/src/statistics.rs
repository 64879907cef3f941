//! The types of values, and what the writer noted about a chunk or a page of them.

use crate::cursor::Cursor;
use crate::error::{Error, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum DataType {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    Text,
    /// The times that the series of an aligned device share.
    Vector,
    Timestamp,
    /// The digits of year, month and day, as one number: 20240229.
    Date,
    Blob,
    String,
}

impl DataType {
    pub(crate) fn read(input: &mut Cursor) -> Result<Self> {
        Ok(match input.byte()? {
            0 => Self::Boolean,
            1 => Self::Int32,
            2 => Self::Int64,
            3 => Self::Float,
            4 => Self::Double,
            5 => Self::Text,
            6 => Self::Vector,
            8 => Self::Timestamp,
            9 => Self::Date,
            10 => Self::Blob,
            11 => Self::String,
            12 => return Err(Error::unsupported("the data type OBJECT")),
            other => return Err(Error::unsupported(format_args!("data type {other}"))),
        })
    }
}

impl std::fmt::Display for DataType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Statistics {
    /// Values that are not NULL.
    pub count: u32,
    pub first_time: i64,
    pub last_time: i64,
    /// The bits of the least, the greatest and the last number, before any rounding by an encoding.
    pub(crate) numbers: [u64; 3],
    /// A NaN among floats, after which a writer may have lost the least and the greatest.
    pub(crate) has_nan: bool,
}

impl Statistics {
    pub(crate) fn read(input: &mut Cursor, data_type: DataType) -> Result<Self> {
        use DataType::*;
        let count = input.size()? as u32;
        let (first_time, last_time) = (input.fixed(8)? as i64, input.fixed(8)? as i64);
        ensure(
            count == 0 || first_time <= last_time,
            "a range of times ends before it starts",
        )?;
        let mut has_nan = false;
        let mut read_numbers = |bytes| -> Result<_> {
            let (least, greatest) = (input.fixed(bytes)?, input.fixed(bytes)?);
            let (_first, last, sum) = (input.fixed(bytes)?, input.fixed(bytes)?, input.fixed(8)?);
            has_nan = matches!(data_type, Float | Double) && f64::from_bits(sum).is_nan();
            Ok([least, greatest, last])
        };
        let mut numbers = [0; 3];
        match data_type {
            Int32 | Date | Float => numbers = read_numbers(4)?,
            Int64 | Timestamp | Double => numbers = read_numbers(8)?,
            Vector => numbers = [first_time, last_time, last_time].map(|time| time as u64),
            Boolean => _ = input.take(10)?,
            Text => (0..2).try_for_each(|_| input.int_sized().map(drop))?,
            String => (0..4).try_for_each(|_| input.int_sized().map(drop))?,
            Blob => {}
        }
        Ok(Self {
            count,
            first_time,
            last_time,
            numbers,
            has_nan,
        })
    }
}
