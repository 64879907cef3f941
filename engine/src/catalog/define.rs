//! `CREATE`, `ALTER` and `DROP`. What the store cannot check, because it is SQL, is checked here.

use std::sync::Arc;

use trawl_catalog::{
    Change, Definition, ExternalTable, IfExists, Location, Properties, TableName, View,
};

use super::Directory;
use super::expand::{check_format, declared, expand_proposed};
use super::look_up::ParsedView;
use crate::context::Context;
use crate::error::from_catalog;
use crate::statement::{Ddl, Edit, Name, Namespace, NewTable, NewView, text};
use crate::{Error, Result, run, system, temporary};

pub(crate) async fn define(context: &Arc<Context>, ddl: &Ddl) -> Result<()> {
    if temporary::intercept(context, ddl).await? {
        return Ok(());
    }
    let directory = Directory::new(context);
    let store = directory.for_admin("change catalogs, tables and views")?;
    let complete = |name| changeable(name, &context.namespace);
    let done = match ddl {
        Ddl::CreateCatalog(name, if_exists, pairs) => {
            store
                .create_catalog(name, properties(pairs)?, *if_exists)
                .await
        }
        Ddl::AlterCatalog(name, if_missing, edit) => {
            store.alter_catalog(name, &change(edit)?, *if_missing).await
        }
        Ddl::RenameCatalog(name, if_missing, to) => {
            store.rename_catalog(name, to, *if_missing).await
        }
        Ddl::DropCatalog(name, if_missing) => store.drop_catalog(name, *if_missing).await,
        Ddl::CreateTable(name, if_exists, new) => {
            let table = Definition::Table(table(context, new)?);
            store.define(&complete(name)?, table, *if_exists).await
        }
        Ddl::CreateView(name, if_exists, new) => {
            let (name, view) = (complete(name)?, view(context, new)?);
            let is_taken = directory.lookup_one(&name).await?.definition.is_some();
            if is_taken && *if_exists == IfExists::Keep {
                return Ok(());
            }
            let proposed = expand_proposed(context, &name, ParsedView::new(&name, &view)?).await?;
            run::describe(context, &proposed).await?;
            store
                .define(&name, Definition::View(view), *if_exists)
                .await
        }
        Ddl::AlterTable(name, if_missing, edit) => {
            store
                .alter_table(&complete(name)?, &change(edit)?, *if_missing)
                .await
        }
        Ddl::Rename(kind, name, if_missing, to) => {
            let name = complete(name)?;
            let beside = Namespace {
                catalog: name.catalog.clone(),
                database: name.database.clone(),
            };
            let to = changeable(to, &beside)?;
            store
                .rename_definition(*kind, &name, &to, *if_missing)
                .await
        }
        Ddl::Drop(kind, name, if_missing) => {
            store
                .drop_definition(*kind, &complete(name)?, *if_missing)
                .await
        }
    };
    done.map_err(from_catalog)
}

fn changeable(name: &Name, namespace: &Namespace) -> Result<TableName> {
    if temporary::must_name(name) {
        return Err(Error::invalid(format!(
            "{name} is a name for what CREATE TEMP makes"
        )));
    }
    match system::is_reserved(name) {
        true => Err(Error::invalid(format!(
            "{name} is among the built-in tables, which cannot be changed"
        ))),
        false => Ok(name.complete(namespace)),
    }
}

fn properties(pairs: &[(String, String)]) -> Result<Properties> {
    Properties::new(pairs.iter().cloned()).map_err(from_catalog)
}

fn change(edit: &Edit) -> Result<Change> {
    Ok(match edit {
        Edit::Set(pairs) => Change::Set(properties(pairs)?),
        Edit::Unset(keys) => Change::Unset(keys.clone()),
    })
}

fn table(context: &Context, new: &NewTable) -> Result<ExternalTable> {
    check_format(new.format.as_deref())?;
    declared(context, &new.columns)?;
    Ok(ExternalTable {
        location: Location::new(&new.location),
        format: new.format.clone(),
        columns: new.columns.clone(),
        options: properties(&new.options)?,
    })
}

fn view(context: &Context, new: &NewView) -> Result<View> {
    Ok(View {
        sql: text::anchored(&new.sql)?.into(),
        columns: new.columns.clone(),
        catalog: context.namespace.catalog.clone(),
        database: context.namespace.database.clone(),
    })
}
