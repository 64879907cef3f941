//! DuckDB's names for functions that DataFusion computes the same way.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};

use super::Addition;

const SCALAR: &[(&str, &[&str])] = &[
    ("coalesce", &["ifnull"]),
    ("cosine_distance", &["list_cosine_distance"]),
    ("ends_with", &["suffix"]),
    ("gcd", &["greatest_common_divisor"]),
    ("get_field", &["struct_extract"]),
    ("inner_product", &["list_dot_product", "list_inner_product"]),
    ("lcm", &["least_common_multiple"]),
    ("levenshtein", &["editdist3"]),
    ("make_array", &["list_value", "list_pack"]),
    ("now", &["get_current_timestamp", "transaction_timestamp"]),
    ("starts_with", &["prefix"]),
    ("uuid", &["gen_random_uuid", "uuidv4"]),
];

const HIGHER_ORDER: &[(&str, &[&str])] = &[
    ("array_filter", &["filter"]),
    ("array_transform", &["list_apply", "array_apply", "apply"]),
];

pub(crate) fn add_aliases(state: &mut SessionState) -> Result<()> {
    for (name, aliases) in SCALAR {
        let target = state.udf(name)?;
        let aliases = aliases.iter().map(|&alias| alias.to_owned()).collect();
        state.register_udf(Aliases(aliases).to(target.clone()))?;
        // Registering the alias took the target's own name too.
        state.register_udf(target)?;
    }
    for (name, aliases) in HIGHER_ORDER {
        let function = Arc::unwrap_or_clone(state.higher_order_function(name)?);
        state.register_higher_order_function(Arc::new(
            function.with_aliases(aliases.iter().copied()),
        ))?;
    }
    Ok(())
}

/// Unlike DataFusion's own wrapper, it leaves the plan, so a worker is sent a function that it knows.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Aliases(Vec<String>);

impl Addition for Aliases {
    fn aliases(&self) -> Option<&[String]> {
        Some(&self.0)
    }
}
