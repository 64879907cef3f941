use rusqlite::{Connection, OptionalExtension, Row};

use crate::name::{fold, not_found};
use crate::properties::TYPE;
use crate::store::Failure;
use crate::{Error, Properties, Result};

/// The id that the schema gives the built-in catalog.
const LOCAL_ID: i64 = 0;

/// One version of a catalog, as it was read. Later changes do not reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalog {
    /// Kept through a rename, and not shared with a later catalog of the same name.
    pub(crate) id: i64,
    pub name: String,
    /// 1 when created, and one more after each `ALTER`.
    pub version: u64,
    pub properties: Properties,
}

impl Catalog {
    /// The `type` property as it was typed. The built-in catalog has none.
    pub fn catalog_type(&self) -> Option<&str> {
        self.properties.expose(TYPE)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.id == LOCAL_ID
    }

    pub(crate) fn find(db: &Connection, name: &str) -> rusqlite::Result<Option<Self>> {
        db.prepare_cached("SELECT * FROM catalogs WHERE key = ?")?
            .query_row([fold(name)], Self::from_row)
            .optional()
    }

    /// The error suggests no other name: the user may not be allowed to know of it.
    pub(crate) fn require(db: &Connection, name: &str) -> Result<Self, Failure> {
        Ok(Self::find(db, name)?.ok_or_else(|| not_found("catalog", name))?)
    }

    pub(crate) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            name: row.get("name")?,
            version: row.get("version")?,
            properties: Properties::from_row(row, "properties")?,
        })
    }
}

/// Names the catalog in an error.
pub(crate) fn in_catalog(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("catalog {name}"))
}
