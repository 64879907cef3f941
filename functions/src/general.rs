//! Functions on values of any type.

use std::sync::Arc;

use arrow::array::{AsArray, NullArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use datafusion::common::DataFusionError;
use datafusion::logical_expr::{Expr, cast, when};

use crate::scalar::Param::*;
use crate::scalar::{Definition, Returns, define, form};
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

/// CASE evaluates only the branch that a row takes.
fn if_as_case(args: &[Expr], given: &[DataType], wanted: &[DataType]) -> Option<Expr> {
    let arg = |position: usize| match given[position] == wanted[position] {
        true => args[position].clone(),
        false => cast(args[position].clone(), wanted[position].clone()),
    };
    when(arg(0), arg(1)).otherwise(arg(2)).ok()
}
