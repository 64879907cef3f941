//! The arguments of `read_files` and its kin. No error here shows an argument's value.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::parser::Parser;
use trawl_options::{Level, ReaderOptions, ReaderOverrides, StoreOptions, nearest, redact_url};
use trawl_scanner::RelationSpec;

use super::dialect::TrawlDialect;
use crate::error::invalid;
use crate::{Error, Result};

/// The table functions that read files. They are alike while Parquet is the only format.
pub(super) const FUNCTIONS: [&str; 2] = ["read_files", "read_parquet"];

const ARGUMENTS: [&str; 3] = ["filename", "schema", "types"];

/// Longer than any real type's name, and short enough to bound how deeply one nests.
const MAX_TYPE_BYTES: usize = 200;

/// One mention of files in a statement.
#[derive(Default)]
pub(crate) struct Relation {
    /// Everything but its `types`.
    pub spec: RelationSpec,
    /// Still SQL types, since what `TIMESTAMPTZ` means depends on the session.
    pub types: Vec<(String, DataType)>,
}

impl Relation {
    pub(super) fn from_path(path: &str) -> Self {
        let mut relation = Self::default();
        relation.spec.paths.push(path.to_owned());
        relation
    }

    /// `None` if `function` is not one that reads files.
    pub(super) fn from_call(function: &str, args: &[FunctionArg]) -> Option<Result<Self>> {
        FUNCTIONS
            .contains(&function)
            .then(|| Self::from_args(args).map_err(|error| error.context(function)))
    }

    fn from_args(args: &[FunctionArg]) -> Result<Self> {
        let mut relation = Self::default();

        relation.spec.paths = args.first().and_then(paths).ok_or_else(|| {
            Error::invalid("the first argument must be a path in single quotes, or a list of them")
        })?;
        let mut overrides = ReaderOverrides::new(Level::Relation);
        let mut seen = Vec::new();
        for arg in &args[1..] {
            let (key, value) = named(arg).ok_or_else(|| {
                Error::invalid(
                    "write each argument after the path as 'name' => value, \
                     and several paths as a list: ['a', 'b']",
                )
            })?;
            let key = key.to_lowercase();
            if seen.contains(&key) {
                return Err(Error::invalid(format!("'{key}' is given twice")));
            }
            relation.set(&key, value, &mut overrides)?;
            seen.push(key);
        }
        relation.spec.options = ReaderOptions::resolve([&overrides]);
        Ok(relation)
    }

    fn set(&mut self, key: &str, value: &Expr, overrides: &mut ReaderOverrides) -> Result<()> {
        let expected = |what: &str| Error::invalid(format!("'{key}' must be {what}"));
        let text =
            || constant(value).ok_or_else(|| expected("a constant; text takes single quotes"));
        match key {
            "filename" => {
                let flag = text()?.to_lowercase().parse();
                self.spec.filename = flag.map_err(|_| expected("true or false"))?;
            }
            "schema" if text()?.eq_ignore_ascii_case("all") => self.spec.schema_from_all = true,
            "schema" => return Err(expected("'all'")),
            "types" => {
                let Expr::Dictionary(fields) = value else {
                    return Err(expected("written {'column': 'TYPE'}"));
                };
                for field in fields {
                    let column = &field.key.value;
                    let data_type = constant(&field.value).and_then(|name| sql_type(&name));
                    let data_type = data_type.ok_or_else(|| {
                        Error::invalid(format!(
                            "'types' needs a SQL type in single quotes for {column}"
                        ))
                    })?;
                    self.types.push((column.clone(), data_type));
                }
            }
            _ if ReaderOverrides::knows(key) => overrides.set(key, &text()?).map_err(invalid)?,
            _ if StoreOptions::knows(key) => self.spec.store.set(key, &text()?).map_err(invalid)?,
            _ => return Err(unknown_argument(key)),
        }
        Ok(())
    }
}

fn unknown_argument(key: &str) -> Error {
    let known = || {
        ARGUMENTS
            .into_iter()
            .chain(ReaderOverrides::keys())
            .chain(StoreOptions::keys())
    };
    let hint = match nearest(key, known()) {
        Some(nearest) => format!("did you mean '{nearest}'?"),
        None => format!(
            "the arguments are {}",
            known().collect::<Vec<_>>().join(", ")
        ),
    };
    Error::invalid(format!("unknown argument '{}'; {hint}", redact_url(key)))
}

fn paths(arg: &FunctionArg) -> Option<Vec<String>> {
    match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(list))) if !list.elem.is_empty() => {
            list.elem.iter().map(string).collect()
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(path)) => Some(vec![string(path)?]),
        _ => None,
    }
}

/// `name => value`, `name := value`, or DuckDB's `name = value`.
fn named(arg: &FunctionArg) -> Option<(String, &Expr)> {
    match arg {
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Some((name.value.clone(), value)),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        })) => match &**left {
            Expr::Identifier(name) => Some((name.value.clone(), right)),
            name => Some((string(name)?, right)),
        },
        _ => None,
    }
}

fn string(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(value) => value.value.clone().into_string(),
        _ => None,
    }
}

fn constant(expr: &Expr) -> Option<String> {
    match expr {
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => Some(format!("-{}", constant(expr)?)),
        Expr::Value(value) => match &value.value {
            Value::Number(number, _) => Some(number.replace('_', "")),
            Value::Boolean(flag) => Some(flag.to_string()),
            _ => string(expr),
        },
        _ => None,
    }
}

fn sql_type(name: &str) -> Option<DataType> {
    if name.len() > MAX_TYPE_BYTES {
        return None;
    }
    let mut parser = Parser::new(&TrawlDialect).try_with_sql(name).ok()?;
    let data_type = parser.parse_data_type().ok()?;
    super::expect_end(&parser).ok()?;
    Some(data_type)
}
