//! Finds the place in the SQL of what DataFusion has refused. It runs only after a failure.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, visit_expressions};
use datafusion::sql::sqlparser::tokenizer::Span;
use trawl_options::{nearest, redact_url};

use super::Planner;
use crate::error::{external, from_datafusion};
use crate::statement::{place, same_name};
use crate::{Error, ErrorKind, Place};

/// `unmatched` are the names in `query` that no column has.
pub(super) fn locate(
    error: DataFusionError,
    query: &Query,
    unmatched: &[Vec<Ident>],
    planner: &Planner,
) -> DataFusionError {
    let at = match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, .. } => (unmatched.iter())
                .find(|path| path.iter().any(|name| name.value == field.name))
                .and_then(|path| place(Span::union_iter(path.iter().map(|name| name.span)))),
            _ => return error,
        },
        DataFusionError::Plan(message) if let Some(name) = unknown_function(message) => {
            let at = calls(query, name).first().copied();
            return external(no_function(name, planner).with_place(at));
        }
        DataFusionError::Plan(_) | DataFusionError::Execution(_) | DataFusionError::Internal(_) => {
            None
        }
        _ => return error,
    };
    let error = from_datafusion(error);
    // A message about a call starts with the function's name.
    let of_call = || {
        let message = error.to_string();
        match calls(query, message.split([' ', ':', '(']).next()?)[..] {
            [only] if error.kind() == ErrorKind::Invalid => Some(only),
            _ => None,
        }
    };
    let at = at.or(error.place()).or_else(of_call);
    external(error.with_place(at))
}

fn unknown_function(message: &str) -> Option<&str> {
    Some(
        message
            .strip_prefix("Invalid function '")?
            .split_once("'.")?
            .0,
    )
}

fn no_function(name: &str, planner: &Planner) -> Error {
    if planner.state.window_functions().contains_key(name) {
        return Error::invalid(format!("{name} is a window function, so it needs OVER (…)"));
    }
    let known = planner.function_names();
    let hint = nearest(name, known.iter().map(String::as_str));
    let hint = hint.map_or(String::new(), |meant| format!("; did you mean {meant}?"));
    Error::invalid(format!(
        "function {} does not exist{hint}",
        redact_url(name)
    ))
}

fn calls(query: &Query, function: &str) -> Vec<Place> {
    let mut places = Vec::new();
    let _ = visit_expressions(query, |expr| {
        if let Expr::Function(call) = expr
            && let Some(name) = call.name.0.last().and_then(|part| part.as_ident())
            && same_name(&name.value, function)
        {
            places.extend(place(name.span));
        }
        ControlFlow::<()>::Continue(())
    });
    places
}
