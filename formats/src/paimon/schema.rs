//! A schema file: columns, keys and options.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trawl_resources::{Error, Result};

use super::types::Column;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Schema {
    pub fields: Vec<Column>,
    pub partition_keys: Vec<String>,
    pub primary_keys: Vec<String>,
    pub options: BTreeMap<String, String>,
}

impl Schema {
    pub fn check_columns(&self) -> Result<()> {
        let (mut ids, mut names) = (HashSet::new(), HashSet::new());
        let mut fields = self.fields.iter();
        if let Some(twin) = fields.find(|it| !ids.insert(it.id) || !names.insert(&it.name)) {
            let cause = "its name or id is another column's too";
            return Err(twin.in_column()(Error::bad_data(cause)));
        }
        self.partition().and(self.keys()).map(drop)
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        let found = self.fields.iter().find(|column| column.name == name);
        found.ok_or_else(|| Error::bad_data(format!("the schema has no column \"{name}\"")))
    }

    pub fn column_of_id(&self, id: i32) -> Option<&Column> {
        self.fields.iter().find(|column| column.id == id)
    }

    pub fn columns(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Column>> {
        let column = |name: &str| self.column(name).cloned();
        names.into_iter().map(|it| column(it.as_ref())).collect()
    }

    pub fn partition(&self) -> Result<Vec<Column>> {
        self.columns(&self.partition_keys)
    }

    /// What files are sorted by: the primary key without the partition's columns.
    pub fn keys(&self) -> Result<Vec<Column>> {
        let keys = self.primary_keys.iter();
        self.columns(keys.filter(|key| !self.partition_keys.contains(key)))
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    /// The columns that an option lists.
    pub fn listed(&self, key: &str) -> Result<Vec<Column>> {
        let names = self.option(key).unwrap_or_default().split(',');
        let columns = self.columns(names.map(str::trim).filter(|name| !name.is_empty()));
        columns.map_err(|error| error.context(format_args!("the table option '{key}'")))
    }

    /// The option's value among `choices`, in any case. The first choice is the default.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let value = self.option(key).unwrap_or(choices[0].0);
        let is_chosen = |(name, _): &&(&str, T)| name.eq_ignore_ascii_case(value.trim());
        let chosen = choices.iter().find(is_chosen);
        chosen.map(|it| it.1).ok_or_else(|| self.unsupported(key))
    }

    /// False unless it is set.
    pub fn flag(&self, key: &str) -> Result<bool> {
        self.choice(key, &[("false", false), ("true", true)])
    }

    pub fn unsupported(&self, key: &str) -> Error {
        let value = self.option(key).unwrap_or_default();
        Error::invalid(format!(
            "the table option '{key}' = '{value}' is not supported"
        ))
    }

    /// These columns under today's options, as Paimon reads an earlier state. Options that name
    /// columns stay, since the columns may have been renamed.
    pub fn under_options_of(&self, latest: &Self) -> Self {
        let names_columns = |key: &str| {
            key.starts_with("fields.") || key == "sequence.field" || key == "bucket-key"
        };
        let own = self.options.iter().filter(|(key, _)| names_columns(key));
        let todays = latest.options.iter().filter(|(key, _)| !names_columns(key));
        let options = own.chain(todays).map(|(k, v)| (k.clone(), v.clone()));
        Self {
            options: options.collect(),
            ..self.clone()
        }
    }
}

/// The schema that a table is read under, and those that its files were written under.
#[derive(Serialize, Deserialize)]
pub(super) struct Schemas {
    pub table: Arc<Schema>,
    pub written: BTreeMap<i64, Arc<Schema>>,
}

impl Schemas {
    pub fn written(&self, id: i64) -> Result<&Schema> {
        let found = self.written.get(&id).map(Arc::as_ref);
        found.ok_or_else(|| Error::bad_data(format!("schema {id} is missing")))
    }
}
