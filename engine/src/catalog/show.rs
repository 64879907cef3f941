//! `USE` and `SHOW`. No text made here holds a secret.

use std::sync::Arc;

use arrow::array::RecordBatch;
use secrecy::ExposeSecret;
use trawl_catalog::{Definition, ExternalTable, Lookup, MAIN, Properties, Resolved, View};
use trawl_options::nearest;

use super::{Directory, users};
use crate::context::Context;
use crate::plan::types::sql_name;
use crate::run::report;
use crate::statement::text::{identifier, redacted, string_literal};
use crate::statement::{Name, Namespace, Show, same_name};
use crate::temporary::{Body, Object, is_temp};
use crate::{Error, ErrorKind, Result, system};

pub(crate) async fn show(context: &Arc<Context>, show: &Show) -> Result<RecordBatch> {
    let (directory, current) = (Directory::new(context), &context.namespace);
    let names = |names| report::table([("name", names)]);
    let sql = |sql| report::table([("sql", vec![sql])]);
    let temporary = context.temporaries.now();
    let own: Vec<_> = temporary.iter().map(|it| it.name.table.clone()).collect();
    Ok(match show {
        Show::Users => users::show_users(&directory).await?,
        Show::Grants(of) => users::show_grants(context, &directory, of.as_deref()).await?,
        Show::Catalogs => {
            let catalogs = directory.catalogs().await?;
            names(catalogs.into_iter().map(|catalog| catalog.name).collect())
        }
        Show::Databases(catalog) => {
            let catalog = catalog.as_ref().unwrap_or(&current.catalog);
            names(
                directory
                    .databases(&directory.catalog(catalog).await?)
                    .await?,
            )
        }
        Show::Tables(Some(name)) if let Some(tables) = system::tables_of(name) => names(tables),
        Show::Tables(Some(name))
            if is_temp(name.parts()) && (name.parts().len() == 2 || !own.is_empty()) =>
        {
            names(own)
        }
        Show::Tables(Some(name)) => {
            let namespace = meant(&directory, current, name).await?.0;
            names(tables(&directory, &namespace).await?)
        }
        Show::Tables(None) if own.is_empty() => names(tables(&directory, current).await?),
        Show::Tables(None) => {
            let mut all = own;
            match tables(&directory, current).await {
                Err(error) if error.kind() == ErrorKind::Denied => {
                    context.warn([error.to_string()])
                }
                stored => all.extend(stored?),
            }
            all.sort_by_key(|name| name.to_lowercase());
            all.dedup_by(|a, b| same_name(a, b));
            names(all)
        }
        Show::CreateCatalog(name) => {
            context.caller.require_admin("see a catalog's properties")?;
            let catalog = directory.catalog(name).await?;
            let properties = pairs("PROPERTIES", &catalog.properties);
            sql(format!(
                "CREATE CATALOG {}{properties}",
                identifier(&catalog.name)
            ))
        }
        Show::Properties(name) => {
            context.caller.require_admin("see a catalog's properties")?;
            let catalog = directory.catalog(name).await?;
            let shown = catalog
                .properties
                .shown()
                .map(|(key, value)| (key.to_owned(), value));
            let (keys, values) = shown.unzip();
            report::table([("key", keys), ("value", values)])
        }
        Show::Create(name) if system::is_reserved(name) => {
            return Err(Error::invalid(format!(
                "{name} has no definition to show; use DESCRIBE"
            )));
        }
        Show::Create(name) if let Some(object) = temporary.find(name) => {
            sql(create_temporary(object))
        }
        Show::Create(name) => sql(create(
            &directory,
            &directory.lookup_one(&name.complete(current)).await?,
        )
        .await?),
    })
}

async fn tables(directory: &Directory, namespace: &Namespace) -> Result<Vec<String>> {
    let catalog = directory.catalog(&namespace.catalog).await?;
    let tables = directory.tables(&catalog, &namespace.database).await?;
    Ok(tables.into_iter().map(|table| table.name.table).collect())
}

/// What `USE name` selects. A catalog alone is not contacted; a database must exist.
pub(crate) async fn namespace(context: &Arc<Context>, name: &Name) -> Result<Namespace> {
    let directory = Directory::new(context);
    let (namespace, names_database) = meant(&directory, &context.namespace, name).await?;
    if !names_database {
        return Ok(namespace);
    }
    let Namespace { catalog, database } = &namespace;
    let databases = directory
        .databases(&directory.catalog(catalog).await?)
        .await?;
    if databases.iter().any(|known| same_name(known, database)) {
        return Ok(namespace);
    }
    let what = match name.parts() {
        [_] => "catalog or database",
        _ => "database",
    };
    let hint = nearest(database, databases.iter().map(String::as_str));
    let hint = hint.map(|meant| format!("; did you mean {meant}?"));
    Err(Error::invalid(format!(
        "{what} {name} does not exist{}",
        hint.unwrap_or_default()
    )))
}

/// Also whether `name` gives the database. One word is a catalog, if there is such a one.
async fn meant(
    directory: &Directory,
    current: &Namespace,
    name: &Name,
) -> Result<(Namespace, bool)> {
    let (catalog, database) = match name.parts() {
        [catalog, database] => (catalog, Some(database)),
        [word] => match (directory.catalogs().await?.iter())
            .any(|catalog| same_name(&catalog.name, word))
        {
            true => (word, None),
            false => (&current.catalog, Some(word)),
        },
        _ => {
            return Err(Error::invalid(format!(
                "{name} is not of the form catalog.database"
            )));
        }
    };
    let namespace = Namespace {
        catalog: catalog.clone(),
        database: database.map_or(MAIN, String::as_str).to_owned(),
    };
    Ok((namespace, database.is_some()))
}

async fn create(directory: &Directory, lookup: &Lookup) -> Result<String> {
    let name = [
        &lookup.catalog.name,
        &lookup.name.database,
        &lookup.name.table,
    ];
    let name = name.map(|part| identifier(part)).join(".");
    if let Some(Definition::Table(table)) = &lookup.definition {
        return Ok(create_table(&name, table));
    }
    Ok(match directory.resolve(lookup).await? {
        Resolved::Table(found) => create_table(&name, &ExternalTable::at(found.location.expose())),
        Resolved::View(view) => {
            let columns = list("", view.columns.iter().map(|column| identifier(column)));
            format!("CREATE VIEW {name}{columns} AS {}", view_definition(&view)?)
        }
    })
}

fn create_temporary(object: &Object) -> String {
    let name = identifier(&object.name.table);
    match &object.body {
        Body::Table(table) => {
            let columns = table.schema.fields().iter().map(|field| {
                let null = if field.is_nullable() { "" } else { " NOT NULL" };
                format!(
                    "{} {}{null}",
                    identifier(field.name()),
                    sql_name(field.data_type())
                )
            });
            format!("CREATE TEMP TABLE {name}{}", list("", columns))
        }
        Body::View(view, sql) => {
            let columns = list("", view.columns.iter().map(|column| identifier(column)));
            format!("CREATE TEMP VIEW {name}{columns} AS {sql}")
        }
    }
}

pub(crate) fn view_definition(view: &View) -> Result<String> {
    redacted(view.sql.expose_secret())
}

fn create_table(name: &str, table: &ExternalTable) -> String {
    let columns = table.columns.iter();
    let columns = list(
        "",
        columns.map(|column| format!("{} {}", identifier(&column.name), column.sql_type)),
    );
    let format = table.format.as_ref();
    let format = format.map(|format| format!(" STORED AS {}", format.to_uppercase()));
    format!(
        "CREATE EXTERNAL TABLE {name}{columns}{} LOCATION {}{}",
        format.unwrap_or_default(),
        string_literal(&table.location.to_string()),
        pairs("OPTIONS", &table.options),
    )
}

fn pairs(keyword: &str, properties: &Properties) -> String {
    let pair = |(key, value): (&str, String)| {
        format!("{} = {}", string_literal(key), string_literal(&value))
    };
    list(&format!(" {keyword}"), properties.shown().map(pair))
}

/// Nothing at all if there are no items.
fn list(lead: &str, items: impl Iterator<Item = String>) -> String {
    match items.collect::<Vec<_>>().as_slice() {
        [] => String::new(),
        items => format!("{lead} ({})", items.join(", ")),
    }
}
