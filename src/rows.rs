//! A statement's result, from this process or from a server.

use std::path::Path;

use futures::StreamExt;

use crate::remote::Answer;

/// Dropping it ends the query.
pub enum Rows {
    Local(trawl_engine::Rows),
    Remote(Answer),
}

impl Rows {
    /// Whether the statement is known to read `path`. A server does not tell.
    pub fn reads(&self, path: &Path) -> bool {
        matches!(self, Self::Local(rows) if rows.reads(path))
    }

    pub fn warnings(&self) -> &[String] {
        match self {
            Self::Local(rows) => rows.warnings(),
            Self::Remote(answer) => &answer.warnings,
        }
    }
}

impl From<Rows> for trawl_output::Rows {
    fn from(rows: Rows) -> Self {
        match rows {
            Rows::Local(rows) => Self {
                schema: rows.schema(),
                memory: rows.memory().clone(),
                batches: rows.boxed(),
            },
            Rows::Remote(answer) => answer.rows,
        }
    }
}
