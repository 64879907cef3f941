//! What is told about a statement. It holds no secret, and keeps nothing alive.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};
use trawl_resources::QueryId;

use crate::User;

pub(crate) struct Summary {
    pub id: QueryId,
    pub user: User,
    pub state: &'static str,
    pub sql: Arc<str>,
    pub started: DateTime<Utc>,
    pub elapsed: Duration,
    pub queued: Duration,
    pub attempt: u32,
    pub progress: Option<f64>,
    pub rows: u64,
    pub bytes_fetched: u64,
    pub requests: u64,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub error: Option<String>,
}

impl Summary {
    pub(super) fn to_json(&self) -> Value {
        json!({
            "id": self.id.to_string(),
            "user": self.user.name(),
            "state": self.state,
            "sql": &*self.sql,
            "started": self.started.to_rfc3339_opts(SecondsFormat::Micros, true),
            "elapsed_seconds": self.elapsed.as_secs_f64(),
            "queued_seconds": self.queued.as_secs_f64(),
            "attempt": self.attempt,
            "rows": self.rows,
            "bytes_fetched": self.bytes_fetched,
            "requests": self.requests,
            "peak_memory_bytes": self.peak_memory_bytes,
            "error": self.error,
        })
    }
}
