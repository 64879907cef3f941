//! SQL's names for types, as DuckDB has them.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::Result;
use datafusion::common::datatype::DataTypeExt;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, Spanned, TimezoneInfo};
pub(crate) use trawl_functions::{HUGEINT, sql_name};
use trawl_options::{nearest, redact_url};

use crate::Error;
use crate::error::external;
use crate::statement::place;

/// The types that DataFusion lacks, or maps differently.
#[derive(Debug)]
pub(super) struct SqlTypes {
    pub zone: Arc<str>,
}

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType as Sql;
        let timestamp = |unit| DataType::Timestamp(unit, None);
        let data_type = match sql_type {
            // Nanoseconds would reach only from 1677 to 2262.
            Sql::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.clone()))
            }
            Sql::Timestamp(None, _) | Sql::Datetime(None) => timestamp(TimeUnit::Microsecond),
            Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) => match *size {
                ExactNumberInfo::None => DataType::Decimal128(18, 3),
                ExactNumberInfo::Precision(digits @ 1..=38) => {
                    DataType::Decimal128(digits as u8, 0)
                }
                ExactNumberInfo::PrecisionAndScale(digits @ 1..=38, scale @ 0..)
                    if scale as u64 <= digits =>
                {
                    DataType::Decimal128(digits as u8, scale as i8)
                }
                _ => return Ok(None),
            },
            Sql::Float(ExactNumberInfo::Precision(25..)) => DataType::Float64,
            Sql::HugeInt | Sql::Int128 => HUGEINT,
            Sql::Int16 => DataType::Int16,
            Sql::Int32 | Sql::Signed => DataType::Int32,
            Sql::Int64 => DataType::Int64,
            Sql::UTinyInt | Sql::UInt8 => DataType::UInt8,
            Sql::USmallInt | Sql::UInt16 => DataType::UInt16,
            Sql::UInt32 => DataType::UInt32,
            Sql::UBigInt | Sql::UInt64 => DataType::UInt64,
            Sql::Blob(None) | Sql::Binary(None) | Sql::Varbinary(None) => DataType::Binary,
            Sql::JSON
            | Sql::Uuid
            | Sql::Nvarchar(_)
            | Sql::Character(_)
            | Sql::CharacterVarying(_) => DataType::Utf8View,
            Sql::Custom(name, _) => named(name)?,
            _ => return Ok(None),
        };
        Ok(Some(data_type.into_nullable_field_ref()))
    }
}

/// The names that the parser does not know.
const OTHER_NAMES: [(&str, DataType); 10] = [
    ("BPCHAR", DataType::Utf8View),
    ("INT1", DataType::Int8),
    ("LOGICAL", DataType::Boolean),
    ("LONG", DataType::Int64),
    ("SHORT", DataType::Int16),
    (
        "TIMESTAMP_MS",
        DataType::Timestamp(TimeUnit::Millisecond, None),
    ),
    (
        "TIMESTAMP_NS",
        DataType::Timestamp(TimeUnit::Nanosecond, None),
    ),
    ("TIMESTAMP_S", DataType::Timestamp(TimeUnit::Second, None)),
    (
        "TIMESTAMP_US",
        DataType::Timestamp(TimeUnit::Microsecond, None),
    ),
    ("UINTEGER", DataType::UInt32),
];

const USUAL_NAMES: &str = "BIGINT BLOB BOOLEAN DATE DATETIME DECIMAL DOUBLE FLOAT HUGEINT INT INTEGER \
    INTERVAL JSON SMALLINT STRING TEXT TIME TIMESTAMP TIMESTAMPTZ TINYINT UBIGINT UUID VARCHAR";

fn named(name: &ast::ObjectName) -> Result<DataType> {
    let written = redact_url(&name.to_string());
    let found = (OTHER_NAMES.into_iter()).find(|(known, _)| known.eq_ignore_ascii_case(&written));
    found.map(|(_, data_type)| data_type).ok_or_else(|| {
        let known = USUAL_NAMES
            .split(' ')
            .chain(OTHER_NAMES.map(|(known, _)| known));
        let hint = nearest(&written, known).map(|meant| format!("; did you mean {meant}?"));
        let message = format!("type {written} does not exist{}", hint.unwrap_or_default());
        external(Error::invalid(message).with_place(place(name.span())))
    })
}
