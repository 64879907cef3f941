//! Tells a query of `pg_catalog` from a query of data.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, Value, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_engine::{Nesting, Result};

use super::tree::{folded, full_name, unqualified};
use super::{Lookup, tables};

/// PostgreSQL's own functions whose names do not start with `pg_`.
const FUNCTIONS: [&str; 17] = [
    "col_description",
    "current_catalog",
    "current_database",
    "current_role",
    "current_schema",
    "current_schemas",
    "current_setting",
    "current_user",
    "format_type",
    "has_database_privilege",
    "has_schema_privilege",
    "has_table_privilege",
    "obj_description",
    "session_user",
    "to_regclass",
    "to_regtype",
    "version",
];

/// These are calls even without brackets.
pub(super) const BARE_FUNCTIONS: [&str; 5] = [
    "current_catalog",
    "current_role",
    "current_schema",
    "current_user",
    "session_user",
];

const ROW_MAKERS: [&str; 2] = ["generate_series", "unnest"];
const PARSER_DEPTH: usize = 256;

fn is_postgresqls(name: &str) -> bool {
    name.starts_with("pg_") || FUNCTIONS.contains(&name)
}

impl Lookup {
    /// `tokens` are those of `sql`, without white space.
    pub fn recognize(sql: &str, tokens: Vec<TokenWithSpan>) -> Result<Option<Self>> {
        let mut words = tokens.iter().filter_map(|found| match &found.token {
            Token::Word(word) => Some(word),
            _ => None,
        });
        let verb = words.next().map(|word| word.keyword);
        if !matches!(verb, Some(Keyword::SELECT | Keyword::WITH))
            || !words.any(|word| is_postgresqls(&word.value.to_lowercase()))
        {
            return Ok(None);
        }
        let nesting = Nesting::of(&tokens)?;
        Ok(nesting.with_stack(|| {
            let mut parser = Parser::new(&PostgreSqlDialect {})
                .with_recursion_limit(PARSER_DEPTH)
                .with_tokens_with_locations(tokens);
            let query = parser.parse_query().ok()?;
            let mentions = Mentions::of(&query);
            let is_whole = parser.peek_token_ref().token == Token::EOF;
            (is_whole && mentions.are_the_catalogs()).then(|| Self {
                sql: sql.to_owned(),
                query,
                nesting,
                parameters: mentions.parameters,
            })
        }))
    }
}

/// The names in a query.
#[derive(Default)]
pub(super) struct Mentions {
    /// Once for each time.
    pub tables: Vec<String>,
    functions: Vec<String>,
    table_functions: Vec<String>,
    pub common_tables: Vec<String>,
    parameters: usize,
}

impl Mentions {
    pub fn of(query: &Query) -> Self {
        let mut mentions = Self::default();
        let ControlFlow::Continue(()) = query.visit(&mut mentions);
        mentions
    }

    pub fn reads(&self, table: &str) -> bool {
        self.tables.iter().any(|name| name == table)
    }

    pub fn calls(&self, function: &str) -> bool {
        self.functions.iter().any(|name| name == function)
    }

    fn are_the_catalogs(&self) -> bool {
        let is_ours = |name: &String| name != unqualified(name) || tables::exists(name);
        let is_maker = |name: &String| ROW_MAKERS.contains(&unqualified(name));
        let mut called = self.functions.iter().chain(&self.table_functions);
        (self.tables.iter()).all(|name| is_ours(name) || self.common_tables.contains(name))
            && (self.table_functions.iter()).all(|name| is_maker(name) || is_postgresqls(name))
            && !self.common_tables.iter().any(is_ours)
            && (self.tables.iter().any(is_ours) || called.any(|name| is_postgresqls(name)))
    }
}

impl Visitor for Mentions {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        let common = query.with.iter().flat_map(|with| &with.cte_tables);
        (self.common_tables).extend(common.map(|table| folded(&table.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        match factor {
            TableFactor::Table {
                name, args: None, ..
            } => self.tables.push(full_name(name)),
            TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => {
                self.table_functions.push(full_name(name));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Function(function) => self.functions.push(full_name(&function.name)),
            Expr::Identifier(name) if BARE_FUNCTIONS.contains(&folded(name).as_str()) => {
                self.functions.push(folded(name));
            }
            Expr::Value(found) => {
                self.parameters = self.parameters.max(position(&found.value).unwrap_or(0));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// The number in `$1`.
pub(super) fn position(value: &Value) -> Option<usize> {
    match value {
        Value::Placeholder(text) => text.strip_prefix('$')?.parse::<u16>().ok().map(Into::into),
        _ => None,
    }
}
