//! What a query reads: names with their `@options`, and `read_files` and its kin with their
//! arguments. No error here shows a value.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, Ident, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_options::{Level, ReaderOverrides, StoreOptions, declarations, nearest, shown_key};
use trawl_scanner::RelationSpec;

use super::{Name, parse_type};
use crate::error::invalid;
use crate::{Error, Result};

/// The last part of a name that [`mark_options`] has rewritten. No unquoted word is spelt so.
const OPTIONS: &str = "@options";

/// The table functions that read files. They are alike while Parquet is the only format.
pub(super) const FUNCTIONS: [&str; 2] = ["read_files", "read_parquet"];

const ARGUMENTS: [&str; 3] = ["filename", "schema", "types"];

/// One mention of files or of a catalog's table in a statement.
pub(crate) struct Relation {
    pub target: Target,
    pub options: RelationOptions,
}

pub(crate) enum Target {
    Files(Box<Files>),
    Named(Name),
}

#[derive(Default)]
pub(crate) struct Files {
    /// Its paths, `filename` and `schema_from_all`.
    pub spec: RelationSpec,
    /// Still SQL types, since what `TIMESTAMPTZ` means depends on the session.
    pub types: Vec<(String, DataType)>,
}

#[derive(Clone)]
pub(crate) struct RelationOptions {
    pub reader: ReaderOverrides,
    pub store: StoreOptions,
    /// The `s3.*` keys whose values are `${…}`, to be read at each execution.
    pub references: Vec<(String, String)>,
}

/// Makes `t@options(…)` parse, as a call of the table function `t.@options`.
pub(super) fn mark_options(tokens: &mut [TokenWithSpan]) {
    for at in 0..tokens.len() {
        if let [sign, word, open, ..] = &mut tokens[at..]
            && (&sign.token, &open.token) == (&Token::AtSign, &Token::LParen)
            && matches!(&word.token, Token::Word(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(&OPTIONS[1..]))
        {
            (sign.token, word.token) = (Token::Period, Token::make_word(OPTIONS, None));
        }
    }
}

pub(super) fn is_options(part: &Ident) -> bool {
    part.quote_style.is_none() && part.value == OPTIONS
}

pub(super) fn misplaced_options() -> Error {
    Error::invalid("@options belongs in FROM, between a table's name and its alias")
}

impl Relation {
    pub fn name(&self) -> Option<&Name> {
        match &self.target {
            Target::Named(name) => Some(name),
            Target::Files(_) => None,
        }
    }

    /// A name or a quoted path, with the arguments of its `@options`.
    pub(super) fn from_name(parts: &[&Ident], args: &[FunctionArg]) -> Result<Self> {
        let mut options = RelationOptions::default();
        let usage = "write each option as 'key' = 'value'";
        each_named(args, usage, |key, value| options.set(key, value, &[]))
            .map_err(|error| error.context(OPTIONS))?;
        let target = match parts {
            [path] if path.quote_style == Some('\'') => {
                Target::Files(Files::of(vec![path.value.clone()]))
            }
            _ => Target::Named(Name::new(parts.iter().copied())?),
        };
        Ok(Self { target, options })
    }

    /// `None` if `function` is not one that reads files.
    pub(super) fn from_call(function: &str, args: &[FunctionArg]) -> Option<Result<Self>> {
        FUNCTIONS
            .contains(&function)
            .then(|| Self::from_args(args).map_err(|error| error.context(function)))
    }

    fn from_args(args: &[FunctionArg]) -> Result<Self> {
        let mut files = Files::of(args.first().and_then(paths).ok_or_else(|| {
            Error::invalid("the first argument must be a path in single quotes, or a list of them")
        })?);
        let mut options = RelationOptions::default();
        let usage = "write each argument after the path as 'name' => value, \
                     and several paths as a list: ['a', 'b']";
        each_named(&args[1..], usage, |key, value| {
            match ARGUMENTS.contains(&key) {
                true => files.set(key, value),
                false => options.set(key, value, &ARGUMENTS),
            }
        })?;
        let target = Target::Files(files);
        Ok(Self { target, options })
    }
}

fn each_named(
    args: &[FunctionArg],
    usage: &str,
    mut set: impl FnMut(&str, &Expr) -> Result<()>,
) -> Result<()> {
    let mut seen = Vec::new();
    for arg in args {
        let (key, value) = named(arg).ok_or_else(|| Error::invalid(usage))?;
        let key = key.to_lowercase();
        if seen.contains(&key) {
            return Err(Error::invalid(format!("'{key}' is given twice")));
        }
        set(&key, value)?;
        seen.push(key);
    }
    Ok(())
}

fn text_of(key: &str, value: &Expr) -> Result<String> {
    constant(value).ok_or_else(|| {
        Error::invalid(format!(
            "'{key}' must be a constant; text takes single quotes"
        ))
    })
}

impl Default for RelationOptions {
    fn default() -> Self {
        Self {
            reader: ReaderOverrides::new(Level::Relation),
            store: StoreOptions::default(),
            references: Vec::new(),
        }
    }
}

impl RelationOptions {
    pub fn chooses_store(&self) -> bool {
        !self.store.is_empty() || !self.references.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.chooses_store() && self.reader == Self::default().reader
    }

    /// `others` are the keys that the caller knows besides.
    fn set(&mut self, key: &str, value: &Expr, others: &[&'static str]) -> Result<()> {
        if ReaderOverrides::knows(key) {
            return self.reader.set(key, &text_of(key, value)?).map_err(invalid);
        }
        if !StoreOptions::knows(key) {
            return Err(unknown_argument(key, others));
        }
        match text_of(key, value)? {
            reference if reference.starts_with("${") => {
                self.references.push((key.to_owned(), reference))
            }
            literal => self.store.set(key, &literal).map_err(invalid)?,
        }
        Ok(())
    }
}

impl Files {
    fn of(paths: Vec<String>) -> Box<Self> {
        let mut files = Box::<Self>::default();
        files.spec.paths = paths;
        files
    }

    fn set(&mut self, key: &str, value: &Expr) -> Result<()> {
        let expected = |what: &str| Error::invalid(format!("'{key}' must be {what}"));
        let text = || text_of(key, value);
        match key {
            "filename" => {
                let flag = text()?.to_lowercase().parse();
                self.spec.filename = flag.map_err(|_| expected("true or false"))?;
            }
            "schema" if text()?.eq_ignore_ascii_case("all") => self.spec.schema_from_all = true,
            "schema" => return Err(expected("'all'")),
            _ => {
                let Expr::Dictionary(fields) = value else {
                    return Err(expected("written {'column': 'TYPE'}"));
                };
                for field in fields {
                    let column = &field.key.value;
                    let data_type = constant(&field.value).and_then(|name| parse_type(&name).ok());
                    let data_type = data_type.ok_or_else(|| {
                        Error::invalid(format!(
                            "'types' needs a SQL type in single quotes for {column}"
                        ))
                    })?;
                    self.types.push((column.clone(), data_type));
                }
            }
        }
        Ok(())
    }
}

fn unknown_argument(key: &str, others: &[&'static str]) -> Error {
    let known = || {
        (others.iter().copied())
            .chain(ReaderOverrides::keys())
            .chain(StoreOptions::keys())
    };
    let hint = match nearest(key, known()) {
        Some(nearest) => match declarations().find(|option| option.key == nearest) {
            Some(option) => format!("did you mean '{nearest}' ({})?", option.allowed()),
            None => format!("did you mean '{nearest}'?"),
        },
        None => format!(
            "the arguments are {}",
            known().collect::<Vec<_>>().join(", ")
        ),
    };
    Error::invalid(format!("unknown argument '{}'; {hint}", shown_key(key)))
}

fn paths(arg: &FunctionArg) -> Option<Vec<String>> {
    match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(list))) if !list.elem.is_empty() => {
            list.elem.iter().map(string).collect()
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(only)) => Some(vec![string(only)?]),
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
