//! The tables `range` and `generate_series`, for bounds that are constants.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunction, TableFunctionArgs};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, TableSource, cast, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::{Planner, casts, common_type};

const COLUMN: &str = "value";

pub(super) fn table(
    function: &TableFunction,
    given: Vec<Expr>,
    simplifier: &ExprSimplifier,
    planner: &Planner,
) -> Result<Arc<dyn TableSource>> {
    let (schema, zone) = (&DFSchema::empty(), &planner.coercion.zone);
    let args = (given.iter()).map(|arg| planner.coercion.expr(arg.clone(), schema));
    let mut args = args.collect::<Result<Vec<_>>>()?;
    // DataFusion's would end at the first time that the clocks skip or repeat.
    let on_clocks =
        |arg: &Expr| (arg.get_type(schema)).is_ok_and(|it| casts::has_changing_clocks(&it, zone));
    if args.iter().any(on_clocks) {
        let list = planner.state.udf(function.name())?.call(given);
        let row = LogicalPlanBuilder::empty(true).project([list.alias(COLUMN)])?;
        return view(row.unnest_column(COLUMN)?);
    }
    common_type::unify(args.iter_mut().take(2), schema, zone)?;
    let fold = |arg: Expr| {
        simplifier.simplify(match arg.get_type(schema)? {
            whole if whole.is_integer() => arg.cast_to(&DataType::Int64, schema)?,
            // It takes no other unit.
            DataType::Timestamp(_, own) => {
                let zone = own.map(|_| zone.clone());
                cast(arg, DataType::Timestamp(TimeUnit::Nanosecond, zone))
            }
            _ => arg,
        })
    };
    let args = args.into_iter().map(fold).collect::<Result<Vec<_>>>()?;
    let table =
        function.create_table_provider_with_args(TableFunctionArgs::new(&args, &planner.state))?;
    let table = provider_as_source(table);
    let DataType::Timestamp(_, zone) = table.schema().field(0).data_type().clone() else {
        return Ok(table);
    };
    let times = cast(
        ident(COLUMN),
        DataType::Timestamp(TimeUnit::Microsecond, zone),
    );
    view(LogicalPlanBuilder::scan(function.name(), table, None)?.project([times.alias(COLUMN)])?)
}

fn view(rows: LogicalPlanBuilder) -> Result<Arc<dyn TableSource>> {
    Ok(provider_as_source(Arc::new(ViewTable::new(
        rows.build()?,
        None,
    ))))
}
