//! A limit on the fields of the structs and maps that SQL builds. One that holds the last step's
//! value twice doubles its type at every step, and DataFusion walks whole types while it plans.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions::core::planner::CoreFunctionPlanner;
use datafusion::functions_nested::planner::NestedFunctionPlanner;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawDictionaryExpr};
use datafusion::logical_expr::{Expr, ScalarUDF};
use trawl_functions::Addition;

const MAX_FIELDS: usize = 20_000;

/// `function`, with the limit if it is one that needs it.
pub(super) fn limited(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    match function.name() {
        "arrays_zip" | "map" | "named_struct" | "struct" => Limit.to(function),
        _ => function,
    }
}

/// The syntax that stands for those functions.
#[derive(Debug)]
pub(super) struct Literals;

fn with_limit<T>(planned: PlannerResult<T>) -> PlannerResult<T> {
    match planned {
        PlannerResult::Planned(Expr::ScalarFunction(call)) => {
            PlannerResult::Planned(limited(call.func).call(call.args))
        }
        other => other,
    }
}

impl ExprPlanner for Literals {
    fn plan_dictionary_literal(
        &self,
        fields: RawDictionaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawDictionaryExpr>> {
        (CoreFunctionPlanner::default().plan_dictionary_literal(fields, schema)).map(with_limit)
    }

    fn plan_struct_literal(
        &self,
        args: Vec<Expr>,
        is_named: bool,
    ) -> Result<PlannerResult<Vec<Expr>>> {
        (CoreFunctionPlanner::default().plan_struct_literal(args, is_named)).map(with_limit)
    }

    fn plan_make_map(&self, args: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        NestedFunctionPlanner.plan_make_map(args).map(with_limit)
    }
}

/// Takes the fields inside `data_type` off `room`, unless they are more.
fn fit(data_type: &DataType, room: usize) -> Option<usize> {
    use DataType::*;
    let one = |room: usize, field: &FieldRef| fit(field.data_type(), room.checked_sub(1)?);
    match data_type {
        Struct(fields) => fields.iter().try_fold(room, one),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => one(room, item),
        _ => Some(room),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limit;

impl Addition for Limit {
    fn check_result(&self, built: &DataType) -> Result<()> {
        match fit(built, MAX_FIELDS) {
            Some(_) => Ok(()),
            None => plan_err!(
                "a struct or a map is over the limit of {MAX_FIELDS} fields, counted at all levels"
            ),
        }
    }
}
