//! SQL functions with DuckDB's names and meanings, for those that DataFusion lacks or computes otherwise.
//!
//! A scalar function is a row in its family's table: its names, and for each of its forms the
//! parameters, the result's type and a kernel. `scalar` turns such a row into a DataFusion function.
//! Aggregates that are another aggregate in disguise are rewritten while the query is planned.

mod aggregate;
mod general;
mod json;
mod list;
mod number;
mod order;
mod planner;
mod scalar;
mod spelling;
mod text;
mod time;
mod type_names;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};

pub use self::aggregate::{first_of_group, in_window};
pub use self::json::{declared_as, is_json, marked as marked_as_json, stored};
pub use self::order::{has_twins, holds, is_misordered};
pub use self::planner::Planner;
pub use self::scalar::{Addition, HUGEINT, needs_hugeint};
use self::scalar::{Definition, Function, Session};
pub use self::spelling::{as_text, calendar, push_decimal, push_float};
pub use self::time::across_clocks;
pub use self::type_names::sql_name;

const FAMILIES: &[&[Definition]] = &[
    general::FUNCTIONS,
    json::READERS,
    json::TRACES,
    json::WRITERS,
    list::FUNCTIONS,
    list::REDUCTIONS,
    number::FUNCTIONS,
    order::FUNCTIONS,
    text::BYTES,
    text::FORMATS,
    text::FUNCTIONS,
    text::PATTERNS,
    time::ARITHMETIC,
    time::CONSTRUCTORS,
    time::FORMATS,
    time::PARTS,
    time::ROUNDING,
];

/// Adds the functions to a session that has DataFusion's, in place of any of the same name.
/// Whoever plans SQL needs the result too.
pub fn register(state: &mut SessionState) -> Arc<Planner> {
    add_functions(state).expect("the session has DataFusion's functions and a valid time zone")
}

fn add_functions(state: &mut SessionState) -> Result<Arc<Planner>> {
    let session = Arc::new(Session::of(state)?);
    scalar::add_bounds(state)?;
    scalar::add_aliases(state)?;
    aggregate::register(state)?;
    for definition in FAMILIES.iter().copied().flatten() {
        for name in definition.names() {
            state.register_udf(Function::udf(name, definition, &session))?;
        }
    }
    Ok(Arc::new(Planner { session }))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
    use datafusion::common::{DFSchema, ScalarValue};
    use datafusion::execution::SessionStateBuilder;
    use datafusion::logical_expr::simplify::SimplifyContext;
    use datafusion::logical_expr::{col, lit};
    use datafusion::optimizer::simplify_expressions::ExprSimplifier;

    use super::*;

    #[test]
    fn no_name_is_defined_twice() {
        let mut seen = HashSet::new();
        for name in FAMILIES
            .iter()
            .copied()
            .flatten()
            .flat_map(Definition::names)
        {
            assert!(seen.insert(name), "{name}");
        }
    }

    #[test]
    fn a_filter_on_a_year_a_date_or_a_month_becomes_a_range_of_the_column() {
        let mut state = SessionStateBuilder::new().with_default_features().build();
        register(&mut state);
        let column = Field::new("t", DataType::Timestamp(TimeUnit::Second, None), true);
        let schema = DFSchema::try_from(Schema::new(vec![column])).unwrap();
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(schema))
            .build();
        let simplifier = ExprSimplifier::new(context);
        const START: i64 = 1_704_067_200;
        let day = ScalarValue::Date32(Some((START / 86_400) as i32));
        let midnight = ScalarValue::TimestampMicrosecond(Some(START * 1_000_000), None);
        for (name, part, constant, days) in [
            ("year", None, ScalarValue::from(2024i64), 366),
            ("date_part", Some("year"), ScalarValue::from(2024i64), 366),
            ("date", None, day, 1),
            ("date_trunc", Some("month"), midnight, 31),
        ] {
            let args = part.map(lit).into_iter().chain([col("t")]).collect();
            let filter = state.udf(name).unwrap().call(args).eq(lit(constant));
            let bound = |seconds| lit(ScalarValue::TimestampSecond(Some(seconds), None));
            let range =
                (col("t").gt_eq(bound(START))).and(col("t").lt(bound(START + days * 86_400)));
            assert_eq!(simplifier.simplify(filter).unwrap(), range);
        }
    }

    #[test]
    fn a_worker_finds_an_equal_function_by_its_name() {
        let [ours, theirs] = [(); 2].map(|()| {
            let mut state = SessionStateBuilder::new().with_default_features().build();
            register(&mut state);
            state
        });
        for name in FAMILIES
            .iter()
            .copied()
            .flatten()
            .flat_map(Definition::names)
        {
            assert_eq!(ours.udf(name).unwrap().name(), name);
            assert_eq!(ours.udf(name).unwrap(), theirs.udf(name).unwrap());
        }
        for function in ours.aggregate_functions().values() {
            assert_eq!(*function, theirs.udaf(function.name()).unwrap());
        }
    }
}
