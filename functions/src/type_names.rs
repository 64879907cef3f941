//! DuckDB's names for types.

use arrow::datatypes::{DataType, FieldRef, TimeUnit};

pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Null => "NULL",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "UTINYINT",
        UInt16 => "USMALLINT",
        UInt32 => "UINTEGER",
        UInt64 => "UBIGINT",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BLOB",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP_NS",
        Timestamp(_, None) => "TIMESTAMP",
        Duration(_) | Interval(_) => "INTERVAL",
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => return format!("DECIMAL({precision},{scale})"),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            return format!("{}[]", sql_name(item.data_type()));
        }
        FixedSizeList(item, size) => return format!("{}[{size}]", sql_name(item.data_type())),
        Struct(fields) => return format!("STRUCT({})", members(fields.iter())),
        Union(fields, _) => {
            return format!("UNION({})", members(fields.iter().map(|(_, field)| field)));
        }
        Map(entries, _) => {
            let Struct(parts) = entries.data_type() else {
                return "MAP".to_owned();
            };
            let parts: Vec<_> = parts
                .iter()
                .map(|part| sql_name(part.data_type()))
                .collect();
            return format!("MAP({})", parts.join(", "));
        }
        Dictionary(_, values) => return sql_name(values),
        RunEndEncoded(_, values) => return sql_name(values.data_type()),
    };
    name.to_owned()
}

fn members<'a>(fields: impl Iterator<Item = &'a FieldRef>) -> String {
    let member = |field: &FieldRef| {
        let (name, data_type) = (field.name(), sql_name(field.data_type()));
        match name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        {
            true => format!("{name} {data_type}"),
            false => format!("\"{}\" {data_type}", name.replace('"', "\"\"")),
        }
    };
    fields.map(member).collect::<Vec<_>>().join(", ")
}
