//! Follows JSON through a plan. Its type is text, so only where a value came from tells that it must
//! not be quoted again, and that a cast must look inside it.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Subquery, TryCast, binary_expr,
    lit,
};
use datafusion::optimizer::analyzer::AnalyzerRule;

use super::MARK;
use crate::Planner;
use crate::scalar::Param::Any;
use crate::scalar::{Definition, Returns, define, form};

/// What a value's type does not say. Where values meet, the greatest holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Plain,
    /// It holds a struct whose fields have no names in DuckDB.
    Tuple,
    /// JSON, or lists of it.
    Json,
    /// Some of its text may be JSON.
    Mixed,
}

impl Origin {
    fn note(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Tuple => Some("tuple"),
            Self::Json => Some(""),
            Self::Mixed => Some("mixed"),
        }
    }

    fn of(field: &Field) -> Self {
        let note = field.metadata().get(MARK).map(String::as_str);
        let mut origins = [Self::Tuple, Self::Json, Self::Mixed].into_iter();
        origins.find(|it| it.note() == note).unwrap_or(Self::Plain)
    }

    fn noted_on(self, field: Field) -> Field {
        let note = self.note().map(|note| (MARK.to_owned(), note.to_owned()));
        field.with_metadata(note.into_iter().collect())
    }
}

/// They change no value, but give a result's column the note that a table keeps with it.
pub(crate) const TRACES: &[Definition] = &[
    define(
        "#holds_tuple",
        &[form(
            &[Any],
            Returns::Noted(|field| Origin::Tuple.noted_on(field)),
            |call| call.array(0),
        )],
    ),
    define(
        "#holds_json",
        &[form(
            &[Any],
            Returns::Noted(|field| Origin::Json.noted_on(field)),
            |call| call.array(0),
        )],
    ),
    define(
        "#holds_mixed",
        &[form(
            &[Any],
            Returns::Noted(|field| Origin::Mixed.noted_on(field)),
            |call| call.array(0),
        )],
    ),
];

/// A table's `column`, which knows whatever the `result` that fills it knew of its JSON.
pub fn stored(column: Field, result: &Field) -> Field {
    Origin::of(result).noted_on(column)
}

/// A table's `column`, which knows whether its type, written as `sql_type`, has JSON in it.
pub fn declared_as(column: Field, sql_type: &str) -> Field {
    let mut words = sql_type.split(|c: char| !c.is_alphanumeric() && c != '_');
    let origin = match words.clone().position(|it| it.eq_ignore_ascii_case("json")) {
        None => Origin::Plain,
        Some(_)
            if words
                .next()
                .is_some_and(|it| it.eq_ignore_ascii_case("json")) =>
        {
            Origin::Json
        }
        Some(_) => Origin::Mixed,
    };
    origin.noted_on(column)
}

type Origins = HashMap<Column, Origin>;

fn is_writer(function: &str) -> bool {
    (super::WRITERS.iter()).any(|writer| writer.names().any(|name| name == function))
}

fn made_by(function: &str) -> Origin {
    match function {
        "json" | "json_extract" | "json_extract_path" | "#json" | "#try_json" => Origin::Json,
        "struct" | "arrays_zip" => Origin::Tuple,
        _ if is_writer(function) => Origin::Json,
        _ => Origin::Plain,
    }
}

fn result_of(function: &str, args: &[Origin]) -> Origin {
    let greatest = args.iter().copied().max().unwrap_or(Origin::Plain);
    match function {
        "named_struct" | "struct" | "arrays_zip" | "map" if greatest >= Origin::Json => {
            Origin::Mixed
        }
        "nullif" | "#apart" => args.first().copied().unwrap_or(greatest),
        "coalesce" | "nvl" | "if" | "greatest" | "least" | "get_field" | "element_at"
        | "make_array" | "flatten" | "named_struct" | "map" => greatest,
        _ if made_by(function) != Origin::Plain => made_by(function),
        _ if function.ends_with("_join") || function.contains("_string") => Origin::Plain,
        _ if matches!(
            function.split_once('_'),
            Some(("list" | "array" | "map", _))
        ) =>
        {
            greatest
        }
        _ => Origin::Plain,
    }
}

impl AnalyzerRule for Planner {
    fn name(&self) -> &str {
        "json"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let stop_if = |is_found| match is_found {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        };
        let is_source = |expr: &Expr| {
            Ok(matches!(expr, Expr::ScalarFunction(call) if made_by(call.name()) != Origin::Plain))
        };
        let search = plan.apply_with_subqueries(|node| match node {
            LogicalPlan::TableScan(_) => Ok(stop_if(
                (node.schema().fields().iter()).any(|field| Origin::of(field) != Origin::Plain),
            )),
            _ => node.apply_expressions(|expr| expr.exists(is_source).map(stop_if)),
        })?;
        match search {
            TreeNodeRecursion::Stop => {
                let (plan, origins) = trace(self, plan, &Origins::new())?;
                with_notes(self, plan, &origins)
            }
            _ => Ok(plan),
        }
    }
}

fn with_notes(planner: &Planner, plan: LogicalPlan, origins: &[Origin]) -> Result<LogicalPlan> {
    let noted = |(column, origin): (Column, &Origin)| {
        let function = match origin {
            Origin::Plain => return Ok(Expr::Column(column)),
            Origin::Tuple => "#holds_tuple",
            Origin::Json => "#holds_json",
            Origin::Mixed => "#holds_mixed",
        };
        let call = planner.call(function, vec![Expr::Column(column.clone())])?;
        Ok(call.alias_qualified(column.relation, column.name))
    };
    let columns = plan.schema().columns().into_iter().zip(origins).map(noted);
    Projection::try_new(columns.collect::<Result<_>>()?, Arc::new(plan))
        .map(LogicalPlan::Projection)
}

/// The plan, mended, and the origin of each of its columns.
fn trace(
    planner: &Planner,
    plan: LogicalPlan,
    outer: &Origins,
) -> Result<(LogicalPlan, Vec<Origin>)> {
    let (mut inputs, mut columns) = (Vec::new(), outer.clone());
    let plan = plan.map_children(|input| {
        let (input, origins) = trace(planner, input, &columns)?;
        columns.extend(input.schema().columns().into_iter().zip(origins.clone()));
        inputs.push(origins);
        Ok(Transformed::yes(input))
    })?;
    let scope = Scope {
        planner,
        schema: &merge_schema(&plan.data.inputs()),
        columns: &columns,
    };
    let (names, mut computed, mut in_order) =
        (NamePreserver::new(&plan.data), Origins::new(), Vec::new());
    let mut mend = |expr: Expr| {
        let (saved, (relation, name)) = (names.save(&expr), expr.qualified_name());
        let (expr, origin) = scope.follow(expr, Origin::Plain)?;
        computed.insert(Column::new(relation, name), origin);
        in_order.push(origin);
        Ok(Transformed::yes(saved.restore(expr)))
    };
    let plan = plan.data.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut mend),
        _ => mend(expr),
    })?;
    let (plan, schema) = (&plan.data, plan.data.schema());
    let origin = |(position, column): (usize, &Column)| match plan {
        LogicalPlan::TableScan(_) => Some(Origin::of(schema.field(position))),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            (inputs.iter().filter_map(|it| it.get(position).copied())).max()
        }
        LogicalPlan::Values(_) => {
            let width = schema.fields().len();
            in_order.iter().skip(position).step_by(width).copied().max()
        }
        LogicalPlan::Unnest(unnest) => (unnest.dependency_indices.get(position))
            .and_then(|source| inputs[0].get(*source).copied()),
        _ => computed.get(column).or(columns.get(column)).copied(),
    };
    let origins = (schema.columns().iter().enumerate())
        .map(|column| origin(column).unwrap_or(Origin::Plain))
        .collect();
    Ok((plan.clone(), origins))
}

struct Scope<'a> {
    planner: &'a Planner,
    schema: &'a DFSchema,
    columns: &'a Origins,
}

impl Scope<'_> {
    /// `element` is the origin of a lambda's variable.
    fn follow(&self, expr: Expr, mut element: Origin) -> Result<(Expr, Origin)> {
        let (mut parts, has_lambda) = (Vec::new(), matches!(expr, Expr::HigherOrderFunction(_)));
        let followed = expr.map_children(|part| {
            let (part, origin) = self.follow(part, element)?;
            if has_lambda {
                element = origin;
            }
            parts.push(origin);
            Ok(Transformed::yes(part))
        });
        let mut expr = followed?.data;
        let first = parts.first().copied().unwrap_or(Origin::Plain);
        let origin = match &mut expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                self.columns.get(column).copied().unwrap_or(Origin::Plain)
            }
            Expr::LambdaVariable(_) => element,
            Expr::Alias(_) | Expr::Lambda(_) => return Ok((expr, first)),
            Expr::Case(case) if case.expr.is_some() && first != Origin::Plain => Origin::Mixed,
            Expr::Case(_) => parts.iter().copied().max().unwrap_or(first),
            Expr::HigherOrderFunction(call) if call.func.name() == "array_transform" => element,
            Expr::AggregateFunction(call) if call.func.name() == "string_agg" => Origin::Plain,
            Expr::WindowFunction(call) if call.fun.name() == "string_agg" => Origin::Plain,
            Expr::HigherOrderFunction(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                first
            }
            Expr::ScalarSubquery(subquery) => self.subquery(subquery)?,
            Expr::Exists(test) => self.subquery(&mut test.subquery)?,
            Expr::InSubquery(test) => self.subquery(&mut test.subquery)?,
            Expr::SetComparison(test) => self.subquery(&mut test.subquery)?,
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                self.cast(expr, first, field.data_type())?
            }
            Expr::ScalarFunction(call) => {
                let name = call.func.name();
                for (position, (arg, origin)) in call.args.iter_mut().zip(&parts).enumerate() {
                    let is_key = name == "json_object" && position % 2 == 0;
                    let is_named = name == "typeof" && *origin == Origin::Json && self.is_text(arg);
                    if *origin != Origin::Plain && (is_named || is_writer(name) && !is_key) {
                        self.embed(name, arg, *origin)?;
                    }
                }
                result_of(name, &parts)
            }
            _ => Origin::Plain,
        };
        let is_lost = origin != Origin::Plain
            && expr
                .get_type(self.schema)
                .is_ok_and(|own| !own.is_nested() && (origin == Origin::Tuple || !own.is_string()));
        Ok((expr, if is_lost { Origin::Plain } else { origin }))
    }

    fn is_text(&self, expr: &Expr) -> bool {
        expr.get_type(self.schema).is_ok_and(|own| own.is_string())
    }

    fn subquery(&self, subquery: &mut Subquery) -> Result<Origin> {
        let plan = LogicalPlan::clone(&subquery.subquery);
        let (plan, origins) = trace(self.planner, plan, self.columns)?;
        subquery.subquery = Arc::new(plan);
        Ok(origins.first().copied().unwrap_or(Origin::Plain))
    }

    fn embed(&self, writer: &str, arg: &mut Expr, origin: Origin) -> Result<()> {
        match (origin, &*arg) {
            (Origin::Tuple, _) => plan_err!(
                "{writer} does not take a struct without field names; write json_array(…), or {{'name': value}}"
            ),
            (Origin::Mixed, _) => plan_err!(
                "{writer} cannot tell JSON from text in a struct or a map; build it with json_object, or write json(…) or ::VARCHAR on a field"
            ),
            (_, Expr::ScalarFunction(call)) if is_writer(call.name()) => Ok(()),
            _ => {
                *arg = self.planner.call("#embedded", vec![take(arg)])?;
                Ok(())
            }
        }
    }

    fn cast(&self, value: &mut Expr, origin: Origin, to: &DataType) -> Result<Origin> {
        if origin == Origin::Plain {
            return Ok(origin);
        }
        // It may have been written with JSON or with VARCHAR.
        if origin != Origin::Tuple && to.is_nested() && value.get_type(self.schema)? == *to {
            return Ok(Origin::Mixed);
        }
        match (origin, self.is_text(value), to.is_string()) {
            (Origin::Tuple, _, true) => {
                return plan_err!(
                    "a struct without field names cannot be cast to text; write {{'name': value}}"
                );
            }
            (Origin::Tuple, ..) => {}
            // The optimizer drops a cast from text to text, which would leave the mark on.
            (_, true, true) => *value = binary_expr(take(value), Operator::StringConcat, lit("")),
            (Origin::Json, true, false) => {
                let kind = match to {
                    DataType::Boolean => "boolean",
                    _ if to.is_integer() || *to == DataType::Decimal128(38, 0) => "integer",
                    _ if to.is_numeric() => "number",
                    _ => "text",
                };
                *value = (self.planner).call("#json_scalar", vec![take(value), lit(kind)])?;
            }
            _ => {
                return plan_err!(
                    "JSON in a list, a struct or a map cannot be cast; extract it with ->> in place of ->, or write to_json(…)"
                );
            }
        }
        Ok(Origin::Plain)
    }
}
