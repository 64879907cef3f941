//! What drivers are told about the server, its SQL and its types.

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlNullOrdering, SqlSupportedTransaction, XdbcDataType,
};

pub(crate) fn info() -> Result<SqlInfoData> {
    use SqlInfo::*;
    let mut info = SqlInfoDataBuilder::new();
    for (name, text) in [
        (FlightSqlServerName, "Trawl"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, ""),
        (SqlCatalogTerm, "catalog"),
        (SqlSchemaTerm, "database"),
    ] {
        info.append(name, text);
    }
    for (name, is_so) in [
        (FlightSqlServerReadOnly, false),
        (FlightSqlServerSql, true),
        (FlightSqlServerSubstrait, false),
        (FlightSqlServerCancel, true),
        (FlightSqlServerBulkIngestion, false),
        (SqlDdlCatalog, true),
        (SqlDdlTable, true),
        (SqlCatalogAtStart, true),
        (SqlSupportsColumnAliasing, true),
        (SqlNullPlusNullIsNull, true),
        (SqlSupportsTableCorrelationNames, true),
        (SqlSupportsExpressionsInOrderBy, true),
        (SqlSupportsOrderByUnrelated, true),
        (SqlTransactionsSupported, false),
        (SqlSelectForUpdateSupported, false),
        (SqlStoredProceduresSupported, false),
        (SqlBatchUpdatesSupported, false),
        (SqlSavepointsSupported, false),
        (SqlNamedParametersSupported, false),
    ] {
        info.append(name, is_so);
    }
    info.append(
        FlightSqlServerTransaction,
        SqlSupportedTransaction::None as i32,
    );
    info.append(
        SqlInfo::SqlNullOrdering,
        self::SqlNullOrdering::SqlNullsSortedAtEnd as i32,
    );
    info.append(
        SqlKeywords,
        &["CATALOGS", "DATABASES", "ILIKE", "KILL", "LIMIT", "QUALIFY"][..],
    );
    info.build()
}

pub(crate) fn types() -> Result<XdbcTypeInfoData> {
    use XdbcDataType::*;
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, column_size, prefix) in [
        ("BOOLEAN", XdbcBit, Some(1), None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INTEGER", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("FLOAT", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(38), None),
        ("VARCHAR", XdbcVarchar, None, Some("'")),
        ("BLOB", XdbcVarbinary, None, None),
        ("DATE", XdbcDate, None, Some("DATE '")),
        ("TIME", XdbcTime, None, Some("TIME '")),
        ("TIMESTAMP", XdbcTimestamp, None, Some("TIMESTAMP '")),
        ("INTERVAL", XdbcInterval, None, Some("INTERVAL '")),
    ] {
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            column_size,
            literal_prefix: prefix.map(Into::into),
            literal_suffix: prefix.map(|_| "'".into()),
            create_params: (data_type == XdbcDecimal)
                .then(|| vec!["precision".into(), "scale".into()]),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: Searchable::Full,
            ..Default::default()
        });
    }
    types.build()
}
