//! A parsed query and its bound relations become a plan.

mod apart;
mod arguments;
mod blame;
mod bounds;
mod build;
mod builders;
mod casts;
mod chains;
mod coalesce;
mod coercion;
mod common_type;
mod computed_keys;
mod conversion;
mod correlated;
mod extracted;
mod frames;
mod growth;
mod hidden;
mod hoist;
mod in_lists;
mod inner_order;
mod keys;
mod lambdas;
mod lateral;
mod literals;
mod lost_order;
mod misread;
mod names;
pub(crate) mod namesakes;
mod nan;
mod null_keys;
mod one_stream;
mod operands;
mod operators;
mod padded;
mod products;
mod provider;
mod quantifiers;
mod recursion;
mod rules;
mod series;
pub(crate) mod shared;
mod summary;
mod tree;
pub(crate) mod types;
mod union_tags;
mod unsigned;
mod uuids;
pub(crate) mod values;
mod whole_table;
mod wide;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::analyzer::Analyzer;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;

use self::coercion::Coercion;
use self::names::Resolved;
use self::operators::Operators;
use self::provider::Provider;
pub(crate) use self::tree::{Source, Tree};
use crate::error::{external, from_datafusion};
use crate::statement::{cast, depth, parameters};
use crate::wording::UNSUPPORTED_SUBQUERY;
use crate::{Error, Result, functions};

/// With less than this for each partition, a sort could not hold the few batches that it merges.
const PARTITION_BYTES: u64 = 32 << 20;

/// All that planning needs but a statement. It is costly to build and depends only on the time
/// zone and the memory limit, so queries share one and never copy it.
pub(crate) struct Planner {
    state: SessionState,
    /// The first to answer wins.
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    analyzer: Analyzer,
    optimizer: Optimizer,
    coercion: Arc<Coercion>,
}

impl Planner {
    /// Fails if `zone` is not a time zone.
    pub fn new(zone: &str, memory_limit_bytes: u64) -> Result<Self> {
        if zone.parse::<Tz>().is_err() {
            return Err(Error::invalid(format!(
                "unknown timezone '{zone}'; write a name such as 'Europe/Paris', or an offset such as '+02:00'"
            )));
        }
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let options = config.options_mut();
        let affordable =
            usize::try_from(memory_limit_bytes / PARTITION_BYTES).unwrap_or(usize::MAX);
        options.execution.target_partitions =
            affordable.clamp(1, options.execution.target_partitions);
        // The memory pool keeps room for merges, in proportion to the limit.
        options.execution.sort_spill_reservation_bytes = 0;
        // It fails sound plans: to DataFusion, `b IS NOT FALSE` can be NULL in physical form only.
        options.execution.skip_physical_aggregate_schema_check = true;
        options.execution.time_zone = Some(zone.to_owned());
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.enable_subquery_sort_elimination = false;
        options.sql_parser.default_null_ordering = "nulls_last".to_owned();
        trawl_scanner::configure(options);

        let mut scalars = SessionStateDefaults::default_scalar_functions();
        scalars.push(Arc::new(functions::timezone()));
        scalars.push(coalesce::function());
        scalars.extend(values::functions());
        let mut aggregates = SessionStateDefaults::default_aggregate_functions();
        aggregates.extend([functions::sum(), functions::mean()].map(Arc::new));
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_scalar_functions(scalars)
            .with_aggregate_functions(aggregates)
            .with_higher_order_functions(SessionStateDefaults::default_higher_order_functions())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_table_function_list(SessionStateDefaults::default_table_functions())
            .with_physical_optimizer_rules(rules::physical())
            .build();
        let functions = trawl_functions::register(&mut state);
        let optimizer = Optimizer::with_rules(rules::logical(functions.clone()));
        let mut expr_planners: Vec<Arc<dyn ExprPlanner>> = vec![
            Arc::new(apart::Calls),
            functions.clone(),
            Arc::new(Operators),
            Arc::new(builders::Literals),
        ];
        expr_planners.extend(SessionStateDefaults::default_expr_planners());
        let coercion = Arc::new(Coercion {
            zone: zone.into(),
            functions: functions.clone(),
        });
        let analyzer = Analyzer::with_rules(vec![
            Arc::new(ResolveGroupingFunction::new()),
            functions,
            coercion.clone(),
        ]);
        Ok(Self {
            state,
            expr_planners,
            analyzer,
            optimizer,
            coercion,
        })
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Of every kind but table functions, sorted.
    pub fn function_names(&self) -> Vec<String> {
        let state = &self.state;
        let names: BTreeSet<_> = (state.scalar_functions().keys())
            .chain(state.higher_order_functions().keys())
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys())
            .collect();
        names
            .into_iter()
            .filter(|name| !name.starts_with('#'))
            .cloned()
            .collect()
    }

    pub fn zone(&self) -> &str {
        &self.coercion.zone
    }

    fn provider<'a>(
        &'a self,
        relations: &'a [Arc<dyn TableProvider>],
        started: DateTime<Utc>,
    ) -> Provider<'a> {
        Provider {
            planner: self,
            relations,
            started,
            aliases: Arc::default(),
            options: self.state.config_options().clone(),
        }
    }

    /// What `sql_type`, which is declared for `column`, means in this time zone.
    pub fn data_type(&self, column: &str, sql_type: &ast::DataType) -> Result<DataType> {
        let (provider, schema) = (self.provider(&[], Utc::now()), DFSchema::empty());
        let null = cast(ast::Expr::value(ast::Value::Null), sql_type.clone());
        SqlToRel::new(&provider)
            .sql_to_expr(null, &schema, &mut PlannerContext::new())
            .and_then(|null| null.get_type(&schema))
            .map_err(|error| from_datafusion(error).with_place(None))
            .map_err(|error| error.context(format_args!("the type of {column}")))
    }

    /// The optimized plan of `tree`, given a table for each of its [`Source::Files`].
    pub fn plan(
        &self,
        tree: &Tree,
        files: &[Arc<dyn TableProvider>],
        values: &[ast::Expr],
        started: DateTime<Utc>,
    ) -> PlanResult<LogicalPlan> {
        let levels = tree.depth() + tree.tables();
        let attempt = |provider: &Provider| {
            let (plan, resolved) = self.translate(tree, files, values, started)?;
            let optimized = depth::with_stack(levels + resolved.grown, || {
                let plan = (self.analyzer)
                    .execute_and_check(plan, self.state.config_options(), |_, _| {})
                    .map_err(|error| blame::locate(error, &tree.query.ast, &[], self))?;
                (self.optimizer.optimize(plan, provider, |_, _| {}))
                    .and_then(extracted::check)
                    .and_then(hidden::reveal)
                    .and_then(bounds::respell)
                    .and_then(recursion::admit_nulls)
                    .and_then(|plan| null_keys::extract(plan, provider))
                    .and_then(|plan| keys::in_operators(plan, &self.coercion.functions))
                    .map_err(|error| {
                        match provider.options.optimizer.enable_leaf_expression_pushdown {
                            true => error,
                            false => blame_optimizer(error, &resolved),
                        }
                    })
            })?;
            match resolved.headings {
                Some(headings) => tree::headed(optimized, headings),
                None => Ok(optimized),
            }
        };
        depth::with_stack(levels, || {
            let mut provider = self.provider(&[], started);
            match attempt(&provider) {
                // Pushing a struct's fields down loses columns: one that a subquery gives another's
                // name, and the result of an EXISTS.
                Err(error) if matches!(error.find_root(), DataFusionError::SchemaError(..)) => {
                    let options = Arc::make_mut(&mut provider.options);
                    options.optimizer.enable_leaf_expression_pushdown = false;
                    attempt(&provider)
                }
                optimized => optimized,
            }
        })
    }

    /// Each view is translated by itself, so no name of the query around it can reach inside.
    fn translate(
        &self,
        tree: &Tree,
        files: &[Arc<dyn TableProvider>],
        values: &[ast::Expr],
        started: DateTime<Utc>,
    ) -> PlanResult<(LogicalPlan, Resolved)> {
        let (mut grown, mut sorts) = (0, 0);
        let relations = tree.sources.iter().map(|source| match source {
            Source::Files(index) => Ok(files[*index].clone()),
            Source::System(table) => Ok(table.clone()),
            Source::View {
                name,
                columns,
                tree,
            } => (self.translate(tree, files, &[], started))
                .and_then(|(plan, resolved)| {
                    (grown, sorts) = (resolved.grown.max(grown), sorts + resolved.sorts);
                    let headings = tree::headings(&plan, resolved.headings);
                    tree::view(plan, columns, &headings)
                })
                .map_err(|error| {
                    let error = from_datafusion(error).with_place(None);
                    external(error.context(format_args!("view {name}")))
                }),
        });
        let relations = relations.collect::<PlanResult<Vec<_>>>()?;
        let mut ast = tree.query.ast.clone();
        parameters::substitute(&mut ast, values);
        let is_whole_table = whole_table::is_selected(&ast);
        let mut resolved =
            names::resolve(&mut ast, &relations, &self.state, tree.depth()).map_err(external)?;
        (resolved.grown, resolved.sorts) = (resolved.grown.max(grown), resolved.sorts + sorts);
        let mut plan = depth::with_stack(resolved.grown, || {
            let clauses = (is_whole_table && resolved.headings.is_none())
                .then(|| whole_table::take_columns(&mut ast))
                .flatten();
            coalesce::respell_ifnull(&mut ast);
            growth::check_text(&ast, &self.state).map_err(external)?;
            quantifiers::rewrite(&mut ast);
            let provider = self.provider(&relations, started);
            literals::give_types(&mut ast, &provider);
            misread::rewrite(&mut ast);
            apart::group_keys(&mut ast);
            let is_masked = wide::mask(&mut ast);
            SqlToRel::new(&provider)
                .sql_statement_to_plan(ast::Statement::Query(Box::new(ast)))
                .and_then(if resolved.has_cte { shared::ctes } else { Ok })
                .and_then(if is_masked { wide::unmask } else { Ok })
                .and_then(|plan| match clauses {
                    Some(clauses) => clauses.restore(plan),
                    None => Ok(plan),
                })
                .map_err(|error| blame::locate(error, &tree.query.ast, &resolved.unmatched, self))
        })?;
        if resolved.sorts > usize::from(tree.query.ast.order_by.is_some()) {
            plan = inner_order::carry_up(plan)?;
        }
        if resolved.has_lateral {
            plan = lateral::flatten(plan)?;
        }
        if resolved.has_correlation {
            plan = hoist::out_of_aggregates(plan)?;
        }
        if resolved.has_lateral || resolved.has_correlation {
            plan = correlated::untangle(plan, &self.coercion.functions)?;
        }
        check_depth(&plan, tree.depth() + resolved.grown)?;
        growth::check_plan(&plan)?;
        if !tree.query.summarized {
            return Ok((plan, resolved));
        }
        let headings = tree::headings(&plan, resolved.headings);
        let query = summary::query(plan.schema().as_arrow(), &headings).map_err(external)?;
        let summary = Tree {
            query: Arc::new(query),
            sources: vec![Source::Files(0)],
        };
        let table = tree::view(plan, &summary::numbered(headings.len()), &headings)?;
        let (plan, _) = depth::with_stack(summary.depth(), || {
            self.translate(&summary, &[table], &[], started)
        })?;
        let grown = resolved.grown + summary.depth();
        Ok((
            plan,
            Resolved {
                grown,
                ..Resolved::default()
            },
        ))
    }
}

/// Every name had been found before the optimizer ran, so a missing one is no mistake of the user's.
fn blame_optimizer(error: DataFusionError, resolved: &Resolved) -> DataFusionError {
    if !matches!(error.find_root(), DataFusionError::SchemaError(..)) {
        return error;
    }
    let ours = match resolved.has_correlation || resolved.has_lateral {
        true => Error::invalid(UNSUPPORTED_SUBQUERY),
        false => Error::bug("internal error: a column was lost while the query was optimized"),
    };
    external(ours.with_source(error))
}

/// CTEs and comma joins make a deep plan out of shallow text.
fn check_depth(plan: &LogicalPlan, above: usize) -> PlanResult<TreeNodeRecursion> {
    let level = above
        + match plan {
            // One does not run, and the other is flattened.
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => 0,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => 1,
            _ => depth::HEAVY,
        };
    if level > depth::MAX_DEPTH {
        return Err(external(depth::too_deep()));
    }
    for input in plan.inputs() {
        check_depth(input, level)?;
    }
    plan.apply_subqueries(|subquery| check_depth(subquery, level))
}
