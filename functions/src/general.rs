//! Functions on values of any type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{DataFusionError, Result};
use datafusion::functions::core;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, cast, when};

use crate::order::{canonical, has_twins};
use crate::scalar::Param::*;
use crate::scalar::{Call, Definition, Returns, common_type, convert, define, form};
use crate::sql_name;

pub(crate) const FUNCTIONS: &[Definition] = &[
    define(
        "if",
        &[form(&[Boolean, Item, Item], Returns::SameAs(1), |call| {
            Ok(zip(
                call.array(0)?.as_boolean(),
                &call.array(1)?,
                &call.array(2)?,
            )?)
        })],
    )
    .rewritten(if_as_case),
    define("nullif", &[form(&[Any, Any], Returns::SameAs(0), null_if)]),
    define(
        "typeof",
        &[form(&[Any], Returns::Text, |call| {
            let name = match call.field(0).data_type() {
                DataType::Null => "\"NULL\"".to_owned(),
                _ if crate::json::is_marked(call.field(0)) => "JSON".to_owned(),
                data_type => sql_name(data_type),
            };
            call.strict_in(0).slices(|_| Ok(&name))
        })],
    ),
    // The value itself, under a name that the number makes unlike any other.
    define(
        "#apart",
        &[form(&[Any, Int], Returns::SameAs(0), |call| call.array(0))],
    ),
    // An aggregate's estimate, in the type of the values that it was made from.
    define(
        "#estimate",
        &[form(
            &[Double, Any],
            Returns::Computed(|binding| match &binding.types[1] {
                exact if exact.is_integer() || exact.is_decimal() => Ok(exact.clone()),
                _ => Ok(DataType::Float64),
            }),
            |call| {
                let (estimate, is_whole) = (call.double(0), call.return_type().is_integer());
                call.strict_in(1).primitives::<Float64Type>(|row| {
                    Ok(match is_whole {
                        true => estimate.at(row).round_ties_even(),
                        false => estimate.at(row),
                    })
                })
            },
        )],
    ),
    define(
        "error",
        &[form(
            &[Text],
            Returns::Computed(|_| Ok(DataType::Null)),
            |call| {
                let message = call.text(0);
                match (0..call.rows).find_map(|row| message.get(row)) {
                    Some(message) => Err(DataFusionError::Execution(message.to_owned())),
                    None => Ok(Arc::new(NullArray::new(call.rows))),
                }
            },
        )],
    ),
];

/// The arguments are compared in a common type, but the result has the first's.
fn null_if(call: &Call) -> Result<ArrayRef> {
    let (own, other) = (call.data_type(0), call.data_type(1));
    if own.is_null() || other.is_null() {
        return call.array(0);
    }
    let common = common_type(own.clone(), other, call.session)
        .or_else(|| comparison_coercion(own, other))
        .ok_or_else(|| call.error("the arguments cannot be compared; cast one of them"))?;
    let args = (0..2)
        .map(|position| call.changed(position, |values| canonical(&convert(values, &common)?)));
    let compared = call.delegate(&core::nullif(), args.collect::<Result<_>>()?)?;
    Ok(match common == *own && !has_twins(own) {
        true => compared,
        false => nullif(&call.array(0)?, &is_null(&compared)?)?,
    })
}

/// CASE evaluates only the branch that a row takes.
fn if_as_case(args: &[Expr], given: &[DataType], wanted: &[DataType]) -> Option<Expr> {
    let arg = |position: usize| match given[position] == wanted[position] {
        true => args[position].clone(),
        false => cast(args[position].clone(), wanted[position].clone()),
    };
    when(arg(0), arg(1)).otherwise(arg(2)).ok()
}
