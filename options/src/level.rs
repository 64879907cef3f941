use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a value was set. A greater level wins over a lesser one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Nobody set it.
    Default,
    /// `SET`, or `--set`.
    Session,
    /// Stored with the table.
    Table,
    /// A catalog's property.
    Catalog,
    /// One mention of a table or table function in a statement.
    Relation,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Default => "default",
            Self::Session => "session",
            Self::Table => "table",
            Self::Catalog => "catalog",
            Self::Relation => "relation",
        })
    }
}
