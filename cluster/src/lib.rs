//! The same queries on many processes.
//!
//! A [`Coordinator`] is an engine's executor. It has `datafusion-distributed` cut a large query's plan
//! into stages, and sends each [`Worker`] its fragments of them. Rows are then pulled from the top:
//! every exchange of the plan fetches its partitions from the workers of the stage below.
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | What is spread, what may be broadcast, and which worker reads which split |
//! | `codec` | A fragment as bytes, with its scans |
//! | `coordinator` | The workers that answer, and one attempt's dispatch and figures |
//! | `worker` | Admits fragments and runs them |
//! | `protocol`, `peers`, `exchange` | The calls, the connections, and rows between stages |
//!
//! Tokens, closes and markers are `trawl_resources`'s [`Gate`](trawl_resources::Gate) and
//! [`Dispatcher`](trawl_resources::Dispatcher); retries are the engine's.

mod codec;
mod coordinator;
mod exchange;
mod metrics;
mod peers;
mod plan;
mod protocol;
mod worker;

pub use coordinator::Coordinator;
pub use peers::Peers;
pub use protocol::PROTOCOL;
pub use worker::Worker;
