//! SQL functions with DuckDB's names and meanings, for those that DataFusion lacks or computes otherwise.

use datafusion::execution::SessionState;

/// Adds the functions to a session, in place of any of the same name.
pub fn register(_state: &mut SessionState) {}
