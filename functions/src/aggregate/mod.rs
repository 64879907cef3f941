//! Aggregate functions.

mod best;
mod collected;
mod extreme;
pub(crate) mod macros;
mod moving;
mod one_group;
mod product;
mod summary;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, Expr, lit};

pub use self::moving::in_window;

const NAMES: [&str; 11] = [
    "arg_max",
    "arg_max_null",
    "arg_min",
    "arg_min_null",
    "histogram",
    "max",
    "min",
    "mode",
    "product",
    "quantile_cont",
    "quantile_disc",
];

/// One of the aggregates that this crate computes itself.
pub(crate) fn named(name: &str) -> Option<Arc<AggregateUDF>> {
    let name = *NAMES.iter().find(|own| **own == name)?;
    Some(Arc::new(match name {
        "max" | "min" => extreme::function(name),
        "product" => product::function(),
        _ if name.starts_with("arg_") => best::function(name),
        _ => collected::function(name),
    }))
}

/// The value in a group's first row. It is kept as bytes, which is cheap for any type.
pub fn first_of_group(value: Expr) -> Expr {
    best::function("arg_min_null").call(vec![value, lit(true)])
}

pub(crate) fn register(state: &mut SessionState) -> Result<()> {
    for function in NAMES
        .into_iter()
        .filter_map(named)
        .chain(macros::placeholders())
    {
        state.register_udaf(function)?;
    }
    for name in moving::NAMES.split_ascii_whitespace() {
        state.register_udaf(moving::wrap(state.udaf(name)?))?;
    }
    Ok(())
}
