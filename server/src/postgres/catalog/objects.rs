//! The catalogs, and the databases, tables and columns of the one in use, as the user's own session
//! lists them. Only what a query mentions is listed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use trawl_engine::{Result, ScalarValue};

use super::recognize::Mentions;
use super::tree::{SCHEMA, unqualified};
use super::{Surroundings, tables};
use crate::metadata::{parse, texts_of};

/// Ids below this are PostgreSQL's own.
const FIRST_OID: i32 = 16_384;
const SCHEMA_OID: i32 = 11;
/// With more tables than this, the columns of all are asked for.
const NAMED_TABLES: usize = 10_000;

pub(super) struct Named {
    pub oid: i32,
    pub name: String,
}

pub(super) struct Table {
    pub oid: i32,
    pub schema: String,
    pub schema_oid: i32,
    pub name: String,
    pub is_view: bool,
    pub definition: Option<String>,
}

pub(super) struct Column {
    pub table_oid: i32,
    pub name: String,
    pub position: i16,
    pub is_nullable: bool,
    pub data_type: DataType,
}

pub(super) struct Objects {
    pub at: Surroundings,
    pub catalogs: Vec<Named>,
    pub schemas: Vec<Named>,
    pub tables: Vec<Table>,
    pub columns: Vec<Column>,
    pub warnings: Vec<String>,
}

impl Objects {
    pub fn none(at: Surroundings) -> Self {
        Self {
            at,
            catalogs: Vec::new(),
            schemas: vec![Named {
                oid: SCHEMA_OID,
                name: SCHEMA.to_owned(),
            }],
            tables: Vec::new(),
            columns: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Opens no table's files.
    pub async fn list(at: Surroundings, mentions: &Mentions) -> Result<Self> {
        let mut all = Self::none(at);
        let views = mentions.reads("pg_views") || mentions.calls("pg_get_viewdef");
        let by_id = [
            "pg_class_id",
            "pg_class_name",
            "pg_table_is_visible",
            "to_regclass",
        ];
        let tables = views
            || (["pg_class", "pg_attribute", "pg_tables"].iter()).any(|it| mentions.reads(it))
            || by_id.iter().any(|it| mentions.calls(it));
        if mentions.reads("pg_database") {
            let names = all.ask("show catalogs", Vec::new()).await?;
            all.catalogs = named("", names);
        }
        if tables || mentions.reads("pg_namespace") {
            let sql = "select schema_name from information_schema.schemata where catalog_name = ?";
            let names = all.ask_of_catalog(sql, &[]).await?;
            all.schemas.extend(named(&all.at.catalog, names));
        }
        if tables {
            all.list_tables(views).await?;
        }
        Ok(all)
    }

    async fn list_tables(&mut self, with_definitions: bool) -> Result<()> {
        let mut definitions = HashMap::new();
        if with_definitions {
            let sql = "select table_schema, table_name, view_definition \
                       from information_schema.views where table_catalog = ?";
            for [schema, name, definition] in self.ask_of_catalog(sql, &[]).await? {
                definitions.insert((schema, name), definition);
            }
        }
        let sql = "select table_schema, table_name, table_type \
                   from information_schema.tables where table_catalog = ?";
        let mut rows: Vec<[String; 3]> = self.ask_of_catalog(sql, &[]).await?;
        rows.sort();
        let mut taken = HashSet::new();
        for [schema, name, kind] in rows {
            let Some(holder) = self.schemas.iter().find(|it| it.name == schema) else {
                continue;
            };
            self.tables.push(Table {
                oid: new_id((&self.at.catalog, &schema, &name), &mut taken),
                definition: definitions.remove(&(schema.clone(), name.clone())),
                schema_oid: holder.oid,
                schema,
                name,
                is_view: kind == "VIEW",
            });
        }
        Ok(())
    }

    /// Lists the columns of the tables with these ids.
    pub async fn describe(&mut self, wanted: Vec<i32>) -> Result<()> {
        let wanted: HashSet<_> = wanted.into_iter().collect();
        let tables = self.tables.iter().filter(|it| wanted.contains(&it.oid));
        let ids: HashMap<_, _> = tables
            .map(|it| ((it.schema.clone(), it.name.clone()), it.oid))
            .collect();
        if ids.is_empty() {
            return Ok(());
        }
        let mut sql = "select table_schema, table_name, column_name, ordinal_position, \
                       is_nullable, data_type from information_schema.columns where table_catalog = ?"
            .to_owned();
        let mut values = Vec::new();
        if ids.len() < self.tables.len() && ids.len() <= NAMED_TABLES {
            let (schemas, names): (BTreeSet<_>, BTreeSet<_>) = ids.keys().cloned().unzip();
            for (column, names) in [("table_schema", schemas), ("table_name", names)] {
                sql += &format!(" and {column} in ({})", vec!["?"; names.len()].join(", "));
                values.extend(names);
            }
        }
        for row in self.ask_of_catalog(&sql, &values).await? {
            let [schema, table, name, position, is_nullable, data_type] = row;
            if let (Some(&table_oid), Ok(position)) = (ids.get(&(schema, table)), position.parse())
            {
                self.columns.push(Column {
                    table_oid,
                    name,
                    position,
                    is_nullable: is_nullable == "YES",
                    data_type: type_named(&data_type),
                });
            }
        }
        Ok(())
    }

    pub fn table(&self, oid: i64) -> Option<&Table> {
        self.tables.iter().find(|it| i64::from(it.oid) == oid)
    }

    /// The id of `table` or `schema.table`.
    pub fn id_of(&self, name: &str) -> Option<i32> {
        if tables::exists(unqualified(name)) {
            return Some(1 + new_id(unqualified(name), &mut HashSet::new()) % (FIRST_OID - 1));
        }
        let is = |own: &str, given: &str| match given.strip_prefix('"') {
            Some(quoted) => quoted.strip_suffix('"') == Some(own),
            None => own.to_lowercase() == given.to_lowercase(),
        };
        let (schema, name) = name.split_once('.').unwrap_or((&self.at.database, name));
        let mut tables = self.tables.iter();
        Some(
            tables
                .find(|it| is(&it.schema, schema) && is(&it.name, name))?
                .oid,
        )
    }

    /// Whether its name alone finds it.
    pub fn is_visible(&self, table: &Table) -> bool {
        table.schema.to_lowercase() == self.at.database.to_lowercase()
    }

    async fn ask_of_catalog<const N: usize>(
        &mut self,
        sql: &str,
        more: &[String],
    ) -> Result<Vec<[String; N]>> {
        let mut values = vec![ScalarValue::from(self.at.catalog.as_str())];
        values.extend(more.iter().cloned().map(ScalarValue::from));
        self.ask(sql, values).await
    }

    async fn ask<const N: usize>(
        &mut self,
        sql: &str,
        values: Vec<ScalarValue>,
    ) -> Result<Vec<[String; N]>> {
        let rows = Box::pin(self.at.session.execute_with(&parse(sql)?, values)).await?;
        self.warnings.extend_from_slice(rows.warnings());
        texts_of(rows).await
    }
}

fn named(within: &str, mut names: Vec<[String; 1]>) -> Vec<Named> {
    names.sort();
    let mut taken = HashSet::new();
    let with_id = |[name]: [String; 1]| Named {
        oid: new_id((within, &name), &mut taken),
        name,
    };
    names.into_iter().map(with_id).collect()
}

/// An id comes from a name, so that it is the same in every statement and session.
fn new_id(name: impl Hash, taken: &mut HashSet<i32>) -> i32 {
    let mut hasher = DefaultHasher::new();
    loop {
        name.hash(&mut hasher);
        let id = FIRST_OID + (hasher.finish() % (i32::MAX - FIRST_OID) as u64) as i32;
        if taken.insert(id) {
            return id;
        }
    }
}

/// A type that is sent as the one that `information_schema` calls `name`.
fn type_named(name: &str) -> DataType {
    use DataType::*;
    if let Some((item, _)) = name.strip_suffix(']').and_then(|it| it.rsplit_once('[')) {
        return DataType::new_list(type_named(item), true);
    }
    let (name, arguments) = name.split_once('(').unwrap_or((name, ""));
    match name {
        "BOOLEAN" => Boolean,
        "TINYINT" | "UTINYINT" | "SMALLINT" => Int16,
        "USMALLINT" | "INTEGER" => Int32,
        "UINTEGER" | "BIGINT" => Int64,
        "UBIGINT" => UInt64,
        "HUGEINT" => Decimal128(38, 0),
        "FLOAT" => Float32,
        "DOUBLE" => Float64,
        "DECIMAL" => (arguments.trim_end_matches(')').split_once(','))
            .and_then(|(digits, scale)| Some(Decimal256(digits.parse().ok()?, scale.parse().ok()?)))
            .unwrap_or(Utf8),
        "BLOB" => Binary,
        "DATE" => Date32,
        "TIME" => Time64(TimeUnit::Microsecond),
        "TIMESTAMP WITH TIME ZONE" => Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "INTERVAL" => Interval(IntervalUnit::MonthDayNano),
        "STRUCT" | "MAP" | "UNION" => Struct(Default::default()),
        _ if name.starts_with("TIMESTAMP") => Timestamp(TimeUnit::Microsecond, None),
        _ => Utf8,
    }
}
