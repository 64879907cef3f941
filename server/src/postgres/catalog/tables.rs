//! The tables of `pg_catalog`, with the columns of PostgreSQL 15.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int16Array, Int32Array, RecordBatch, StringArray,
};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::execution::context::SessionContext;
use datafusion_pg_catalog::pg_catalog::{ArrowTable, PgCatalogStaticTables};
use pgwire::api::Type;
use trawl_engine::distributed::from_datafusion;
use trawl_engine::{Error, Result, User};

use super::objects::{Objects, Table};
use super::recognize::Mentions;
use crate::postgres::types;

type Built = Result<RecordBatch, DataFusionError>;
type Build = fn(&Objects) -> Built;

/// The admin's id, who owns everything.
const OWNER: i32 = 10;
const DEFAULT_TABLESPACE: i32 = 1663;
const UTF8_ENCODING: i32 = 6;

/// Copies of a new PostgreSQL's tables.
static STOCK: LazyLock<PgCatalogStaticTables> =
    LazyLock::new(|| PgCatalogStaticTables::try_new().expect("the library's own tables are whole"));

/// Of these only the columns are used.
static EMPTY: LazyLock<HashMap<&str, &ArrowTable>> = LazyLock::new(|| {
    macro_rules! by_name {
        ($($name:ident)*) => { HashMap::from([$((stringify!($name), &*STOCK.$name)),*]) };
    }
    by_name! {
        pg_attrdef pg_auth_members pg_collation pg_constraint pg_depend pg_description pg_enum
        pg_extension pg_foreign_server pg_foreign_table pg_index pg_inherits pg_opclass
        pg_partitioned_table pg_policy pg_proc pg_publication pg_publication_namespace
        pg_publication_rel pg_range pg_rewrite pg_sequence pg_shdescription pg_statistic_ext
        pg_trigger
    }
});

const FILLED: [(&str, Build); 11] = [
    ("pg_am", |_| copy(&STOCK.pg_am)),
    ("pg_attribute", attributes),
    ("pg_class", classes),
    ("pg_database", databases),
    ("pg_namespace", namespaces),
    ("pg_roles", roles),
    ("pg_settings", settings),
    ("pg_tables", tables),
    ("pg_tablespace", |_| copy(&STOCK.pg_tablespace)),
    ("pg_type", |_| built_in_types()),
    ("pg_views", views),
];

pub(super) fn exists(name: &str) -> bool {
    FILLED.iter().any(|(known, _)| *known == name) || is_always_empty(name)
}

pub(super) fn is_always_empty(name: &str) -> bool {
    name.starts_with("pg_") && EMPTY.contains_key(name)
}

/// Registers those that are mentioned.
pub(super) fn register(
    context: &SessionContext,
    mentions: &Mentions,
    objects: &Objects,
) -> Result<()> {
    context.register_udtf("pg_get_keywords", STOCK.pg_get_keywords.clone());
    let mut names: Vec<_> = mentions.tables.iter().map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        let batch = match (FILLED.iter().find(|it| it.0 == name), EMPTY.get(name)) {
            (Some((_, build)), _) => build(objects),
            (_, Some(stock)) => plain(&RecordBatch::new_empty(stock.schema())),
            _ if mentions.common_tables.iter().any(|it| it == name) => continue,
            _ => {
                return Err(Error::invalid(format!(
                    "table pg_catalog.{name} does not exist"
                )));
            }
        };
        (batch.and_then(|batch| context.register_batch(name, batch))).map_err(from_datafusion)?;
    }
    Ok(())
}

fn copy(stock: &ArrowTable) -> Built {
    plain(&concat_batches(&stock.schema(), stock.data())?)
}

/// Without the library's marks on its fields.
fn plain(batch: &RecordBatch) -> Built {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| (field.name(), array.clone(), true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Not the row types of PostgreSQL's own tables, which are not listed.
fn built_in_types() -> Built {
    let all = copy(&STOCK.pg_type)?;
    let ids = all.column(0).as_primitive::<Int32Type>();
    let is_built_in = BooleanArray::from_unary(ids, |id| Type::from_oid(id as u32).is_some());
    Ok(filter_record_batch(&all, &is_built_in)?)
}

fn classes(objects: &Objects) -> Built {
    Columns::of(&objects.tables)
        .ints("oid", |it| it.oid)
        .texts("relname", |it| &it.name)
        .ints("relnamespace", |it| it.schema_oid)
        .texts("relkind", |it| if it.is_view { "v" } else { "r" })
        .same("relowner", OWNER)
        .same(
            "reltype reloftype relam relfilenode reltablespace relpages",
            0,
        )
        .same("relallvisible reltoastrelid relrewrite", 0)
        .same("reltuples", -1_f32)
        .same("relchecks", 0_i16)
        .same("relpersistence", "p")
        .same("relreplident", "d")
        .same("relispopulated", true)
        .same(
            "relhasindex relisshared relhasrules relhastriggers relhassubclass",
            false,
        )
        .same("relrowsecurity relforcerowsecurity relispartition", false)
        .same("relnatts", ScalarValue::Int16(None))
        .same("relpartbound", ScalarValue::Utf8(None))
        .same("relacl reloptions", no_list())
        .finish()
}

fn attributes(objects: &Objects) -> Built {
    let rows = &objects.columns;
    let positions = Int16Array::from_iter_values(rows.iter().map(|it| it.position));
    let lengths = rows
        .iter()
        .map(|it| types::length(&types::of(&it.data_type).0));
    let required: BooleanArray = rows.iter().map(|it| Some(!it.is_nullable)).collect();
    Columns::of(rows)
        .ints("attrelid", |it| it.table_oid)
        .texts("attname", |it| &it.name)
        .ints("atttypid", |it| types::of(&it.data_type).0.oid() as i32)
        .ints("atttypmod", |it| types::of(&it.data_type).1)
        .with("attnum", Arc::new(positions))
        .with("attlen", Arc::new(Int16Array::from_iter_values(lengths)))
        .with("attnotnull", Arc::new(required))
        .same("attndims attinhcount attcollation", 0)
        .same("attstattarget", -1)
        .same("attstorage", "p")
        .same("attidentity attgenerated attcompression", "")
        .same("atthasdef atthasmissing attisdropped", false)
        .same("attislocal", true)
        .same("attacl attoptions attfdwoptions", no_list())
        .finish()
}

fn databases(objects: &Objects) -> Built {
    Columns::of(&objects.catalogs)
        .ints("oid", |it| it.oid)
        .texts("datname", |it| &it.name)
        .same("datdba", OWNER)
        .same("encoding", UTF8_ENCODING)
        .same("datlocprovider", "c")
        .same("datistemplate", false)
        .same("datallowconn", true)
        .same("datconnlimit", -1)
        .same("dattablespace", DEFAULT_TABLESPACE)
        .same("datcollate datctype", "C")
        .same("daticulocale datcollversion", ScalarValue::Utf8(None))
        .same("datacl", no_list())
        .finish()
}

fn namespaces(objects: &Objects) -> Built {
    Columns::of(&objects.schemas)
        .ints("oid", |it| it.oid)
        .texts("nspname", |it| &it.name)
        .same("nspowner", OWNER)
        .same("nspacl", no_list())
        .finish()
}

/// The owner, and whoever asks.
fn roles(objects: &Objects) -> Built {
    let mut users = vec![User::admin(), objects.at.session.user().clone()];
    users.dedup();
    let is_admin: ArrayRef = Arc::new(BooleanArray::from_iter(
        users.iter().map(|it| Some(it.is_admin())),
    ));
    Columns::of(&users)
        .ints("oid", |it| OWNER + i32::from(*it != User::admin()))
        .texts("rolname", User::name)
        .with("rolsuper rolcreaterole rolcreatedb", is_admin)
        .same("rolinherit rolcanlogin", true)
        .same("rolreplication rolbypassrls", false)
        .same("rolconnlimit", -1)
        .same("rolvaliduntil", ScalarValue::Utf8(None))
        .finish()
}

fn settings(objects: &Objects) -> Built {
    let settings = objects.at.settings.iter();
    let rows: Vec<_> = settings.map(|(name, it)| (*name, it.clone())).collect();
    Columns::of(&rows)
        .texts("name", |it| it.0)
        .texts("setting", |it| &it.1)
        .finish()
}

fn tables(objects: &Objects) -> Built {
    let rows: Vec<&Table> = objects.tables.iter().filter(|it| !it.is_view).collect();
    Columns::of(&rows)
        .texts("schemaname", |it| &it.schema)
        .texts("tablename", |it| &it.name)
        .same("tableowner", User::admin().name())
        .same("tablespace", ScalarValue::Utf8(None))
        .same("hasindexes hasrules hastriggers rowsecurity", false)
        .finish()
}

fn views(objects: &Objects) -> Built {
    let rows: Vec<&Table> = objects.tables.iter().filter(|it| it.is_view).collect();
    Columns::of(&rows)
        .texts("schemaname", |it| &it.schema)
        .texts("viewname", |it| &it.name)
        .same("viewowner", User::admin().name())
        .texts("definition", |it| it.definition.as_deref().unwrap_or(""))
        .finish()
}

fn no_list() -> ScalarValue {
    ScalarValue::new_null_list(DataType::Utf8, true, 1)
}

/// A table with a row for each of `rows`. Names that a space separates get the same values.
struct Columns<'a, T> {
    rows: &'a [T],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, T> Columns<'a, T> {
    fn of(rows: &'a [T]) -> Self {
        Self {
            rows,
            columns: Vec::new(),
        }
    }

    fn with(mut self, names: &'static str, array: ArrayRef) -> Self {
        (self.columns).extend(names.split(' ').map(|name| (name, array.clone(), true)));
        self
    }

    fn ints(self, name: &'static str, value: impl Fn(&T) -> i32) -> Self {
        let array = Int32Array::from_iter_values(self.rows.iter().map(value));
        self.with(name, Arc::new(array))
    }

    fn texts(self, name: &'static str, value: impl Fn(&'a T) -> &'a str) -> Self {
        let array = StringArray::from_iter_values(self.rows.iter().map(value));
        self.with(name, Arc::new(array))
    }

    fn same(self, names: &'static str, value: impl Into<ScalarValue>) -> Self {
        let array = value.into().to_array_of_size(self.rows.len());
        self.with(names, array.expect("a plain value repeats"))
    }

    fn finish(self) -> Built {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}
