//! The engine's figures, for a monitoring system. None names a user, a query or a path.

use trawl_resources::ThreadMonitor;
use trawl_scanner::CacheFigures;

use crate::Engine;

/// A sample's one label, as a name and a value.
type Label = Option<(&'static str, String)>;

#[derive(Clone, Debug)]
pub struct Metric {
    /// In Prometheus's style, with its prefix and unit.
    pub name: &'static str,
    pub help: &'static str,
    /// Otherwise it is a gauge.
    pub is_counter: bool,
    pub samples: Vec<(Label, f64)>,
}

fn metric(name: &'static str, help: &'static str, samples: Vec<(Label, f64)>) -> Metric {
    let is_counter = name.ends_with("_total");
    Metric {
        name,
        help,
        is_counter,
        samples,
    }
}

impl Engine {
    pub fn metrics(&self) -> Vec<Metric> {
        let (load, totals) = (self.0.activity.load(), self.0.activity.totals());
        let (live, caches) = (self.live(), self.0.scanner.caches());
        let threads = ThreadMonitor::process().sample();
        let one = |name, help, value: f64| metric(name, help, vec![(None, value)]);
        let by_cache = |name, help, figure: fn(&CacheFigures) -> u64| {
            let sample =
                |cache: &CacheFigures| (Some(("cache", cache.name.into())), figure(cache) as f64);
            metric(name, help, caches.iter().map(sample).collect())
        };
        let by_state = totals
            .by_state
            .iter()
            .map(|(state, count)| (Some(("state", state.to_string())), *count as f64));
        vec![
            one(
                "trawl_queries_running",
                "Queries that have been admitted.",
                load.running as f64,
            ),
            one(
                "trawl_queries_queued",
                "Queries that wait to be admitted.",
                load.queued as f64,
            ),
            metric(
                "trawl_queries_total",
                "Statements that have ended.",
                by_state.collect(),
            ),
            one(
                "trawl_query_seconds_total",
                "The time that they took.",
                totals.seconds,
            ),
            one(
                "trawl_requests_total",
                "The requests that they made.",
                totals.requests as f64,
            ),
            one(
                "trawl_fetched_bytes_total",
                "The bytes that they fetched.",
                totals.bytes_fetched as f64,
            ),
            one(
                "trawl_live_attempts",
                "Attempts that have not closed.",
                live.attempts as f64,
            ),
            one(
                "trawl_live_resources",
                "Resources that have not closed.",
                live.resources as f64,
            ),
            one(
                "trawl_memory_reserved_bytes",
                "Memory that queries hold.",
                self.reserved_bytes() as f64,
            ),
            one(
                "trawl_memory_limit_bytes",
                "For queries and caches together.",
                self.0.budget.limit_bytes() as f64,
            ),
            by_cache(
                "trawl_cache_used_bytes",
                "Memory that a cache holds.",
                |cache| cache.used_bytes,
            ),
            by_cache("trawl_cache_entries", "Entries in a cache.", |cache| {
                cache.entries
            }),
            one(
                "trawl_threads_alive",
                "Reader threads.",
                threads.alive as f64,
            ),
            one(
                "trawl_threads_busy",
                "Reader threads that have work.",
                threads.busy as f64,
            ),
            one(
                "trawl_thread_cpu_seconds_total",
                "CPU time of reader threads.",
                threads.cpu_time.as_secs_f64(),
            ),
        ]
    }
}
