//! Values written as text: the type that a column's have in common, and arrays of that type.
//!
//! | Module | Job |
//! |---|---|
//! | `evidence` | Rules types out, value by value, and settles on one |
//! | `builder` | Makes an array, and refuses a value that it would change |
//! | `number`, `moment` | The spellings of numbers, and of dates and times |
//! | `plain` | The commonest spellings, read a word at a time |

mod builder;
mod evidence;
mod moment;
mod number;
mod plain;
#[cfg(test)]
mod tests;

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

pub use self::builder::Builder;
pub use self::evidence::{Evidence, Kinds};
use self::moment::Order;

/// How a column writes what can be written in several ways. The default is `1.5` and `2026-04-03`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spelling {
    has_decimal_comma: bool,
    /// Whether some value has shown which mark is the decimal one.
    is_mark_known: bool,
    order: Option<Order>,
}

fn boolean(text: &str) -> Option<bool> {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    (is("true") || is("false")).then_some(text.len() == 4)
}

pub(crate) fn sql_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INTEGER",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "UTINYINT",
        DataType::UInt16 => "USMALLINT",
        DataType::UInt32 => "UINTEGER",
        DataType::UInt64 => "UBIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 | DataType::Utf8View => "VARCHAR",
        DataType::Date32 => "DATE",
        DataType::Time64(_) => "TIME",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        DataType::Timestamp(TimeUnit::Microsecond, None) => "TIMESTAMP",
        DataType::Decimal128(digits, scale) => return format!("DECIMAL({digits},{scale})"),
        other => return other.to_string(),
    };
    name.to_owned()
}
