//! Trawl's SQL engine: what the command line, the server and an embedding program all call.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use trawl_engine::{Config, Engine, statements};
//!
//! # async fn example() -> trawl_engine::Result<()> {
//! let session = Engine::new(Config::default())?.local_session();
//! for statement in statements("select count(*) from 'logs/'") {
//!     let mut rows = session.execute(&statement?).await?;
//!     while let Some(batch) = rows.try_next().await? {
//!         println!("{batch:?}");
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A statement flows one way:
//!
//! - `statement` parses it, takes out its relations, and refuses what would be ignored.
//! - `session` gives it a `context`: the user's `rights`, the settings and the database in use.
//! - `run` owns the query's life: deadline, attempts, memory, and the one way it ends.
//! - `activity` admits it and keeps its record, for `KILL`, the `system` tables and `metrics`.
//! - `catalog` turns its names into files, views and `system` tables, and runs the DDL.
//! - `plan` resolves names and gives operators DuckDB's meaning, using `functions`. The scanner
//!   calls it while binding, since which files are read depends on the plan's filters.
//! - `distributed` lets an executor run the plan on other processes.

mod activity;
mod catalog;
mod context;
pub mod distributed;
mod engine;
mod error;
mod functions;
mod home;
mod metrics;
mod plan;
mod rights;
mod run;
mod session;
mod statement;
mod system;
mod user;

pub use datafusion::common::ScalarValue;
pub use engine::{Config, Engine};
pub use error::panic_message;
pub use home::Home;
pub use metrics::Metric;
pub use run::Rows;
pub use session::Session;
pub use statement::{Statement, statements};
pub use trawl_options::ByteSize;
pub use trawl_resources::{Error, ErrorKind, Live, Place, QueryId, Reservation, Result, Share};
pub use trawl_scanner::Grant;
pub use user::User;
