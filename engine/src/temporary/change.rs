//! Makes, fills and drops temporary objects. Each change is one step, taken when nothing more can fail.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::Expr;
use futures::{Stream, TryStreamExt, future};
use parking_lot::Mutex;
use trawl_catalog::{Column, IfExists, IfMissing, Kind, MAIN, TableName};
use trawl_options::{ByteSize, nearest};
use trawl_output::portable;
use trawl_resources::{Reservation, Share};

use super::{Body, Object, Part, TEMP, Table, may_name, must_name};
use crate::catalog::{self, Directory, ParsedView};
use crate::context::Context;
use crate::error::from_datafusion;
use crate::plan::types::sql_name;
use crate::plan::values::{is_uuid, noted_as_uuid};
use crate::run::{self, Job, Life};
use crate::statement::{
    Ddl, Filled, Insert, Made, Name, NewView, Output, Query, Temporary, parse_type, same_name, text,
};
use crate::{Error, ErrorKind, Result};

/// What an object or a batch is taken to hold besides its values.
const OVERHEAD_BYTES: usize = 256;
/// A view's tree is about this much larger than its text.
const TREE_BYTES_A_CHARACTER: usize = 100;

pub(crate) async fn change(
    life: &Arc<Life>,
    context: &Arc<Context>,
    change: &Temporary,
    parameters: Vec<Expr>,
) -> Result<()> {
    let job = |query| Job::new(context.clone(), query, Output::Rows, parameters);
    let (name, if_exists, made) = match change {
        Temporary::Insert(insertion) => return insert(life, context, insertion, job).await,
        Temporary::Create(name, if_exists, made) => (name, *if_exists, made),
    };
    let kind = match made {
        Made::View(_) => Kind::View,
        Made::Table(_) | Made::TableAs(..) => Kind::Table,
    };
    if !may_name(name) {
        return Err(Error::invalid(format!(
            "{name} cannot be temporary; write {} alone, or in {TEMP}.{MAIN}",
            name.last()
        )));
    }
    let goes_ahead = |old: Option<&Object>| match (old, if_exists) {
        (None, _) => Ok(true),
        (Some(_), IfExists::Keep) => Ok(false),
        (Some(old), IfExists::Replace) => expect_kind(old, kind).map(|()| true),
        (Some(old), IfExists::Fail) => Err(Error::invalid(format!("{} already exists", old.name))),
    };
    if !goes_ahead(context.temporaries.now().find(name).map(|it| &**it))? {
        return Ok(());
    }
    let object = match made {
        Made::TableAs(names, query) => {
            let feed = life.feed(job(query.clone())).await?;
            let schema = named(&feed.schema, names)?;
            let part = gather(context, feed.batches, &schema).await?;
            table(context, name, schema, vec![part])?
        }
        Made::Table(columns) => {
            let schema = declared(context, columns)?;
            table(context, name, schema, Vec::new())?
        }
        Made::View(new) => life.within(view(context, name, new)).await?,
    };
    life.record.check()?;
    (context.temporaries).update(name.last(), Some(object), goes_ahead)
}

/// Carries out or refuses `ddl` if it is about a temporary object. Returns whether it was.
pub(crate) async fn intercept(context: &Arc<Context>, ddl: &Ddl) -> Result<bool> {
    let (Ddl::Drop(_, name, if_missing)
    | Ddl::Rename(_, name, if_missing, _)
    | Ddl::AlterTable(name, if_missing, _)) = ddl
    else {
        return Ok(false);
    };
    let is_there = context.temporaries.now().find(name).is_some();
    match ddl {
        Ddl::Drop(kind, ..) if is_there => {
            let is_of_kind = |old: Option<&Object>| old.map_or(Ok(()), |it| expect_kind(it, *kind));
            (context.temporaries)
                .update(name.last(), None, |old| is_of_kind(old).map(|()| true))?;
            Ok(true)
        }
        _ if is_there => Err(Error::invalid(format!(
            "{name} is temporary, and cannot be altered; use CREATE OR REPLACE TEMP"
        ))),
        _ if must_name(name) && *if_missing == IfMissing::Fail => {
            Err(Error::invalid(format!("{name} does not exist")))
        }
        _ if must_name(name) => Ok(true),
        // A reader's script may begin by dropping what it is about to make.
        Ddl::Drop(_, _, IfMissing::Ignore) if may_name(name) && !context.caller.is_admin() => {
            let (directory, stored) = (Directory::new(context), name.complete(&context.namespace));
            let lookup = directory.lookup_one(&stored).await;
            Ok(!lookup.is_ok_and(|it| it.definition.is_some()))
        }
        _ => Ok(false),
    }
}

fn expect_kind(object: &Object, kind: Kind) -> Result<()> {
    let wrong = |is, not| Error::invalid(format!("{} is a {is}, not a {not}", object.name));
    match (&object.body, kind) {
        (Body::Table(_), Kind::View) => Err(wrong("table", "view")),
        (Body::View(..), Kind::Table) => Err(wrong("view", "table")),
        _ => Ok(()),
    }
}

fn object(context: &Context, name: &Name, body: Body, bytes: usize) -> Result<Arc<Object>> {
    let mut memory = share(context).empty();
    grow(
        context,
        &mut memory,
        bytes + OVERHEAD_BYTES + 2 * name.last().len(),
    )?;
    Ok(Arc::new(Object {
        name: TableName::new(TEMP, MAIN, name.last()),
        body,
        _memory: memory,
    }))
}

fn table(
    context: &Context,
    name: &Name,
    schema: SchemaRef,
    parts: Vec<Part>,
) -> Result<Arc<Object>> {
    let bytes = schema.fields().size();
    let parts = Mutex::new(parts);
    object(context, name, Body::Table(Table { schema, parts }), bytes)
}

/// It must be readable now, as it will be once it has its name.
async fn view(context: &Arc<Context>, name: &Name, new: &NewView) -> Result<Arc<Object>> {
    let view = ParsedView {
        query: Arc::new(Query::parse(&new.sql)?),
        columns: new.columns.clone(),
        namespace: context.namespace.clone(),
    };
    let names: usize = new.columns.iter().map(|it| it.len() + OVERHEAD_BYTES).sum();
    let body = Body::View(view, text::redacted(&new.sql)?);
    let view = object(
        context,
        name,
        body,
        names + new.sql.len() * TREE_BYTES_A_CHARACTER,
    )?;
    let query = Arc::new(Query::of_table((&view.name).into())?);
    let proposed = context.temporaries.now().with(view.clone());
    run::describe(
        context,
        &catalog::expand_among(context, query, proposed).await?,
    )
    .await?;
    Ok(view)
}

fn declared(context: &Context, columns: &[Column]) -> Result<SchemaRef> {
    let mut seen = HashSet::new();
    match columns
        .iter()
        .find(|it| !seen.insert(it.name.to_lowercase()))
    {
        Some(twin) => Err(Error::invalid(format!(
            "two columns are called {}",
            twin.name
        ))),
        None => catalog::declared(context, columns).map(Arc::new),
    }
}

/// The table that holds a result. A name that repeats becomes `name_1`.
fn named(result: &Schema, names: &[String]) -> Result<SchemaRef> {
    let (named, given) = (names.len(), result.fields().len());
    if named > given {
        let message = format!("the table names {named} columns, but its query gives {given}");
        return Err(Error::invalid(message));
    }
    let (plain, mut taken) = (
        portable::unpacked_schema(result, Clone::clone),
        HashSet::new(),
    );
    let fields = plain.fields().iter().enumerate().map(|(at, field)| {
        let wanted = names.get(at).unwrap_or(field.name());
        let (mut name, mut repeat) = (wanted.clone(), 0);
        while !taken.insert(name.to_lowercase()) {
            repeat += 1;
            name = format!("{wanted}_{repeat}");
        }
        let column = Field::new(name, field.data_type().clone(), true);
        match is_uuid(result.field(at)) && column.data_type().is_string() {
            true => noted_as_uuid(column),
            false => trawl_functions::stored(column, result.field(at)),
        }
    });
    Ok(Arc::new(Schema::new(fields.collect::<Fields>())))
}

async fn insert(
    life: &Arc<Life>,
    context: &Context,
    insert: &Insert,
    job: impl FnOnce(Arc<Query>) -> Job,
) -> Result<()> {
    let (name, found) = (
        &insert.table,
        context.temporaries.now().find(&insert.table).cloned(),
    );
    let Some(Body::Table(table)) = found.as_ref().map(|it| &it.body) else {
        return Err(Error::invalid(format!(
            "{name} is not a temporary table, and INSERT takes no other; to write files, use COPY (…) TO"
        )));
    };
    let fields = table.schema.fields();
    let mut filled = match &insert.columns {
        Filled::All => (0..fields.len()).collect(),
        Filled::Named(names) => places(name, fields, names.iter())?,
        Filled::ByName => Vec::new(),
    };
    let sql_types = filled.iter().map(|&at| {
        let simple = Some(fields[at].data_type()).filter(|it| !it.is_nested() && !it.is_null());
        parse_type(&sql_name(simple?)).ok()
    });
    let query = insert.query(&sql_types.collect::<Vec<_>>())?;
    let feed = life.feed(job(query)).await?;
    let given = feed.schema.fields();
    if matches!(insert.columns, Filled::ByName) {
        filled = places(name, fields, given.iter().map(|it| it.name()))?;
    }
    if filled.len() != given.len() {
        let (wanted, given) = (filled.len(), given.len());
        return Err(Error::invalid(format!(
            "INSERT INTO {name} needs {wanted} values in a row, but was given {given}"
        )));
    }

    let mut conversions = Vec::new();
    for (at, field) in fields.iter().enumerate() {
        let source = filled.iter().position(|it| *it == at).map(|source| {
            let convert = (context.planner).conversion(given[source].data_type(), field);
            convert.map(|convert| (source, convert))
        });
        conversions.push(source.transpose().map_err(in_column(field))?);
    }
    let convert = |batch: RecordBatch| {
        let columns = fields.iter().zip(&conversions).map(|(field, conversion)| {
            let column = match conversion {
                Some((source, convert)) => {
                    convert(batch.column(*source)).map_err(in_column(field))?
                }
                None => new_null_array(field.data_type(), batch.num_rows()),
            };
            match field.is_nullable() || column.logical_null_count() == 0 {
                true => Ok((field.name(), column)),
                false => Err(Error::invalid(format!(
                    "column {} cannot be NULL",
                    field.name()
                ))),
            }
        });
        RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)
            .map_err(|error| from_datafusion(error.into()))
    };
    let batches = feed.batches.and_then(|batch| future::ready(convert(batch)));
    let part = gather(context, Box::pin(batches), &table.schema).await?;
    life.record.check()?;
    if !part.batches.is_empty() {
        table.parts.lock().push(part);
    }
    Ok(())
}

fn in_column(field: &Field) -> impl Fn(datafusion::error::DataFusionError) -> Error {
    move |error| from_datafusion(error).context(format_args!("column {}", field.name()))
}

fn places<'a>(
    table: &Name,
    fields: &Fields,
    names: impl Iterator<Item = &'a String>,
) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for name in names {
        let Some(at) = fields.iter().position(|it| same_name(it.name(), name)) else {
            let hint = nearest(name, fields.iter().map(|it| it.name().as_str()));
            let hint = hint.map(|meant| format!("; did you mean {meant}?"));
            let hint = hint.unwrap_or_default();
            return Err(Error::invalid(format!(
                "{table} has no column {name}{hint}"
            )));
        };
        if places.contains(&at) {
            return Err(Error::invalid(format!("column {name} is given twice")));
        }
        places.push(at);
    }
    Ok(places)
}

async fn gather(
    context: &Context,
    mut rows: impl Stream<Item = Result<RecordBatch>> + Unpin,
    schema: &SchemaRef,
) -> Result<Part> {
    let (mut batches, mut memory) = (Vec::new(), share(context).empty());
    while let Some(batch) = rows.try_next().await? {
        let batch = portable::compact(&batch, schema);
        let batch = batch.map_err(|error| from_datafusion(error.into()))?;
        grow(
            context,
            &mut memory,
            batch.get_array_memory_size() + OVERHEAD_BYTES,
        )?;
        batches.push(batch);
    }
    Ok(Part {
        batches,
        _memory: memory,
    })
}

/// All of a reader's temporary objects together are held to the limit of one of their queries.
fn grow(context: &Context, memory: &mut Reservation, bytes: usize) -> Result<()> {
    let full = |limit_bytes, limit| {
        let message = format!(
            "out of memory: temporary tables must fit in {limit} ({}); drop one, or COPY the rows to a file",
            ByteSize(limit_bytes)
        );
        Error::new(ErrorKind::OutOfMemory, message)
    };
    let all_bytes = context.engine.0.budget.limit_bytes();
    (memory.try_grow(bytes as u64))
        .map_err(|_| full(all_bytes, "--memory-limit, beside the queries"))?;
    let most_bytes = context
        .settings
        .memory_bytes()
        .filter(|_| !context.caller.is_admin());
    match most_bytes.filter(|most| share(context).reserved_bytes() > *most) {
        Some(most_bytes) => Err(full(most_bytes, "query.memory-limit")),
        None => Ok(()),
    }
}

fn share(context: &Context) -> Share {
    let shared = &context.engine.0;
    shared.temporary.of(&context.caller.user, &shared.budget)
}
