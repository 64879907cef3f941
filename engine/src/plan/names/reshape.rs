//! Samples, PIVOT and UNPIVOT, written out as subqueries.

use datafusion::sql::sqlparser::ast::{
    Expr, ExprWithAlias, NullInclusion, PivotValueSource, TableFactor, TableSampleKind,
    TableSampleQuantity, TableSampleUnit, visit_expressions,
};

use super::Resolver;
use super::expressions::Aliases;
use super::scope::{Column, Output, Scope};
use crate::error::unsupported;
use crate::statement::{Template, constant_text, derived, string, table_alias};
use crate::{Error, Result};

/// Makes a resolved table that has a sample a subquery, which is also called `name`.
pub(super) fn sample(factor: &mut TableFactor, name: &str) -> Result<()> {
    let (TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. }) = factor else {
        return Ok(());
    };
    let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
        sample.take()
    else {
        return Ok(());
    };
    let Some(TableSampleQuantity { value, unit, .. }) = sample.quantity else {
        return Err(unsupported("this kind of sample"));
    };
    let sql = match unit {
        Some(TableSampleUnit::Percent) => r#"SELECT * FROM "$1" WHERE random() * 100 < $1"#,
        _ => r#"SELECT * FROM "$1" ORDER BY random() LIMIT $1"#,
    };
    let (exprs, tables) = (&[value], std::slice::from_ref(factor));
    let query = Template { exprs, tables }.query(sql)?;
    *factor = derived(query, Some(table_alias(name, [])));
    Ok(())
}

/// The select list of a subquery, as SQL and what fills its holes.
#[derive(Default)]
struct Items {
    sql: Vec<String>,
    exprs: Vec<Expr>,
    outputs: Vec<Output>,
}

impl Items {
    fn hole(&mut self, expr: Expr) -> String {
        self.exprs.push(expr);
        format!("${}", self.exprs.len())
    }

    fn push(&mut self, sql: String, column: Column) {
        let planned = format!("#c{}", self.sql.len());
        self.sql.push(format!("{sql} AS \"{planned}\""));
        self.outputs.push(Output {
            planned,
            ..Output::of(column)
        });
    }

    /// Selects the columns of `scope` that none of `used` names.
    fn keep_others(&mut self, scope: &Scope, used: &Vec<Expr>) {
        let mut names = Vec::new();
        let _ = visit_expressions(used, |expr| {
            match expr {
                Expr::Identifier(name) => names.push(name.value.clone()),
                Expr::CompoundIdentifier(path) => {
                    names.extend(path.iter().map(|p| p.value.clone()))
                }
                _ => {}
            }
            std::ops::ControlFlow::<()>::Continue(())
        });
        for visible in (scope.visible.iter()).filter(|v| !names.contains(&v.column.name)) {
            let sql = self.hole(visible.expr());
            self.push(sql, visible.column.clone());
        }
    }
}

fn label(named: &ExprWithAlias) -> String {
    match (&named.alias, &named.expr) {
        (Some(name), _) | (None, Expr::Identifier(name)) => name.value.clone(),
        (None, other) => constant_text(other).unwrap_or_else(|| other.to_string()),
    }
}

impl Resolver<'_> {
    /// Makes a PIVOT or an UNPIVOT a subquery, and returns its results.
    pub(super) fn pivot(&mut self, factor: &mut TableFactor) -> Result<Vec<Output>> {
        let mut items = Items::default();
        let (table, alias, sql) = match factor {
            TableFactor::Pivot {
                table,
                aggregate_functions: aggregates,
                value_column,
                value_source: PivotValueSource::List(values),
                default_on_null: None,
                alias,
            } if value_column.len() == 1 => {
                let mut scope = self.table(table)?;
                let mut used = value_column.clone();
                used.extend(aggregates.iter().map(|named| named.expr.clone()));
                self.within(&mut scope, |r| r.expressions(&mut used, Aliases::None))?;
                items.keep_others(&scope, &used);
                let keys: Vec<_> = (1..=items.sql.len()).map(|n| n.to_string()).collect();
                for value in &*values {
                    for (named, aggregate) in aggregates.iter().zip(&used[1..]) {
                        let name = match (&named.alias, aggregates.len()) {
                            (None, 1) => label(value),
                            _ => format!("{}_{}", label(value), label(named)),
                        };
                        let sql = items.hole(self.only_where(aggregate, &used[0], &value.expr)?);
                        items.push(sql, Column::named(name));
                    }
                }
                let group_by = if keys.is_empty() { "" } else { "GROUP BY" };
                let (list, keys) = (items.sql.join(", "), keys.join(", "));
                let sql = format!(r#"SELECT {list} FROM "$1" {group_by} {keys}"#);
                (table, alias, sql)
            }
            TableFactor::Unpivot {
                table,
                value: Expr::Identifier(value),
                name,
                columns,
                null_inclusion,
                alias,
            } => {
                let mut scope = self.table(table)?;
                self.within(&mut scope, |r| r.expressions(columns, Aliases::None))?;
                let used: Vec<_> = columns.iter().map(|named| named.expr.clone()).collect();
                items.keep_others(&scope, &used);
                let labels = columns.iter().map(|named| string(label(named))).collect();
                for (list, name) in [(labels, &*name), (used, &*value)] {
                    let holes: Vec<_> = list.into_iter().map(|expr| items.hole(expr)).collect();
                    let sql = format!("unnest([{}])", holes.join(", "));
                    items.push(sql, Column::named(&name.value));
                }
                let (list, last) = (items.sql.join(", "), items.sql.len() - 1);
                let filter = match null_inclusion {
                    Some(NullInclusion::IncludeNulls) => String::new(),
                    _ => format!(r##"WHERE "#c{last}" IS NOT NULL"##),
                };
                let sql = format!(r#"SELECT * FROM (SELECT {list} FROM "$1") {filter}"#);
                (table, alias, sql)
            }
            _ => return Err(unsupported("this form of PIVOT or UNPIVOT")),
        };
        let (exprs, tables) = (&items.exprs[..], std::slice::from_ref(&**table));
        let query = Template { exprs, tables }.query(&sql)?;
        *factor = derived(query, alias.take());
        Ok(items.outputs)
    }

    /// `aggregate` over the rows whose `column` is `value`.
    fn only_where(&mut self, aggregate: &Expr, column: &Expr, value: &Expr) -> Result<Expr> {
        let value = match value {
            Expr::Identifier(name) => string(&name.value),
            other => other.clone(),
        };
        let exprs = &[column.clone(), value];
        let filter = Template { exprs, tables: &[] }.expr("$1 IS NOT DISTINCT FROM $2")?;
        let (mut filtered, is_aggregate) = (aggregate.clone(), self.is_aggregate(aggregate));
        match &mut filtered {
            Expr::Function(call) if is_aggregate && call.filter.is_none() => {
                call.filter = Some(Box::new(filter));
            }
            _ => {
                return Err(Error::invalid(
                    "PIVOT takes plain aggregates, such as sum(x)",
                ));
            }
        }
        let shape = self.shape(&filtered);
        self.count_copy(&shape)?;
        Ok(filtered)
    }
}
