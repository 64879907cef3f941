//! The name of a table or database as it was written, and what completes it.

use std::fmt;

use datafusion::sql::sqlparser::ast::Ident;
use trawl_catalog::{LOCAL, MAIN, TableName};
use trawl_options::redact_url;

pub(crate) use trawl_scanner::same_name;

use crate::{Error, Result};

/// The catalog and database in use.
#[derive(Clone)]
pub(crate) struct Namespace {
    pub catalog: String,
    pub database: String,
}

impl Default for Namespace {
    fn default() -> Self {
        Self {
            catalog: LOCAL.to_owned(),
            database: MAIN.to_owned(),
        }
    }
}

/// One to three parts.
#[derive(Clone)]
pub(crate) struct Name(Vec<String>);

impl Name {
    pub(super) fn new<'a>(parts: impl IntoIterator<Item = &'a Ident>) -> Result<Self> {
        let name = Self(parts.into_iter().map(|part| part.value.clone()).collect());
        match name.0.len() {
            1..=3 => Ok(name),
            _ => Err(Error::invalid(format!(
                "{name} is not a name of the form catalog.database.table; \
                 to read files, write their path in single quotes"
            ))),
        }
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }

    pub fn last(&self) -> &str {
        &self.0[self.0.len() - 1]
    }

    pub fn complete(&self, namespace: &Namespace) -> TableName {
        let mut qualifiers = self.0.iter().rev().skip(1);
        let database = qualifiers.next().unwrap_or(&namespace.database);
        let catalog = qualifiers.next().unwrap_or(&namespace.catalog);
        TableName::new(catalog, database, self.last())
    }
}

impl From<&TableName> for Name {
    fn from(name: &TableName) -> Self {
        let parts = [&name.catalog, &name.database, &name.table];
        Self(parts.map(String::clone).into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_url(&self.0.join(".")))
    }
}
