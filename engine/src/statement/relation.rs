//! What a query reads: names with their `@options`, and `read_files` and its kin with their
//! arguments. No error here shows a value.

use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, Ident, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_formats::LIST_SEPARATOR;
use trawl_options::{Level, ReaderOverrides, StoreOptions, declarations, nearest, shown_key};
use trawl_scanner::{PARQUET, RelationSpec};

use super::{Name, parse_type};
use crate::error::invalid;
use crate::{Error, Result};

/// The last part of a name that [`mark_options`] has rewritten. No unquoted word is spelt so.
const OPTIONS: &str = "@options";

/// The endings of `t$snapshots` and its kin, and the argument that each stands for.
const SYSTEM_TABLES: [&str; 3] = ["snapshots", "files", "options"];
const SYSTEM_TABLE: &str = "system-table";

/// The formats' names, each of which has a function `read_<name>`, and their own arguments.
pub(crate) static FORMATS: LazyLock<Vec<(&str, &[&str])>> = LazyLock::new(|| {
    let others = trawl_formats::all().into_iter();
    let others = others.map(|format| (format.name(), format.arguments()));
    [(PARQUET, &[][..])].into_iter().chain(others).collect()
});

/// The table functions that tell about files. Each is also the name of a format.
static INSPECTORS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let inspectors = trawl_formats::inspectors().into_iter();
    inspectors.map(|inspector| inspector.name()).collect()
});

fn format_arguments() -> impl Iterator<Item = &'static str> {
    FORMATS
        .iter()
        .flat_map(|(_, arguments)| arguments.iter().copied())
}

/// The table functions that read files.
pub(super) fn functions() -> Vec<String> {
    let names = FORMATS.iter().map(|(name, _)| *name).chain(["files"]);
    let inspectors = INSPECTORS.iter().map(|name| name.to_string());
    names
        .map(|name| format!("read_{name}"))
        .chain(inspectors)
        .collect()
}

const ARGUMENTS: [&str; 3] = ["filename", "schema", "types"];
/// DuckDB's other names for `types`.
const TYPES_ALIASES: [&str; 2] = ["dtypes", "column_types"];
/// Gives types as `types` does, and tells the format their names in order.
const COLUMNS: &str = "columns";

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
    /// The store options whose values are `${…}`, to be read at each execution.
    pub references: Vec<(String, String)>,
    /// Those that some format knows, such as the choice of a snapshot.
    pub arguments: Vec<(String, String)>,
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
            [qualifiers @ .., last] if let Some((table, kind)) = system_table(&last.value) => {
                if options.arguments.iter().any(|(key, _)| key == SYSTEM_TABLE) {
                    return Err(Error::invalid(format!("'{SYSTEM_TABLE}' is given twice")));
                }
                options.arguments.push((SYSTEM_TABLE.to_owned(), kind));
                Target::Named(Name::new(
                    qualifiers.iter().copied().chain([&Ident::new(table)]),
                )?)
            }
            _ => Target::Named(Name::new(parts.iter().copied())?),
        };
        Ok(Self { target, options })
    }

    /// `None` if `function` is not one that reads files.
    pub(super) fn from_call(function: &str, args: &[FunctionArg]) -> Option<Result<Self>> {
        if INSPECTORS.contains(&function) {
            let relation = Self::from_args(Some(function), args);
            return Some(relation.map_err(|error| error.context(function)));
        }
        // DuckDB's other names for the same functions.
        let scanned = || {
            function
                .strip_suffix("_scan")
                .filter(|it| matches!(*it, "iceberg" | "delta"))
        };
        let name = match function.strip_prefix("read_").or_else(scanned)? {
            "csv_auto" => "csv",
            "json_auto" | "ndjson" | "ndjson_auto" => "json",
            name => name,
        };
        let format = FORMATS.iter().find(|(format, _)| *format == name);
        (format.is_some() || name == "files").then(|| {
            let format = format.map(|(format, _)| *format);
            Self::from_args(format, args).map_err(|error| error.context(function))
        })
    }

    fn from_args(format: Option<&str>, args: &[FunctionArg]) -> Result<Self> {
        let listed = args
            .iter()
            .enumerate()
            .find_map(|(at, arg)| Some((at, iotdb_paths(arg)?)));
        let (at, paths) = (listed.filter(|_| format == Some("tsfile")))
            .or_else(|| Some((0, paths(args.first()?)?)))
            .ok_or_else(|| {
                Error::invalid(
                    "the first argument must be a path in single quotes, or a list of them",
                )
            })?;
        let (mut files, others) = (Files::of(paths), [&args[..at], &args[at + 1..]].concat());
        files.spec.format = format.map(str::to_owned);
        let mut options = RelationOptions::default();
        let usage = "write each argument after the path as 'name' => value, \
                     and several paths as a list: ['a', 'b']";
        each_named(&others, usage, |key, value| {
            match ARGUMENTS.contains(&key) {
                true => files.set(key, value),
                false if TYPES_ALIASES.contains(&key) => files.set(key, value),
                false if key == COLUMNS => {
                    let before = files.types.len();
                    files.set(key, value)?;
                    let names: Vec<_> = files.types[before..].iter().map(|it| &*it.0).collect();
                    options
                        .arguments
                        .push((key.to_owned(), names.join(LIST_SEPARATOR)));
                    Ok(())
                }
                false => options.set(key, value, &ARGUMENTS),
            }
        })?;
        let target = Target::Files(files);
        Ok(Self { target, options })
    }
}

/// `t$snapshots` as the table's name and the system table's.
fn system_table(name: &str) -> Option<(&str, String)> {
    let (table, kind) = name.rsplit_once('$')?;
    let kind = kind.to_lowercase();
    (!table.is_empty() && SYSTEM_TABLES.contains(&&*kind)).then_some((table, kind))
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
            arguments: Vec::new(),
        }
    }
}

impl RelationOptions {
    pub fn chooses_store(&self) -> bool {
        !self.store.is_empty() || !self.references.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.chooses_store() && self.arguments.is_empty() && self.reader == Self::default().reader
    }

    /// `others` are the keys that the caller knows besides.
    fn set(&mut self, key: &str, value: &Expr, others: &[&'static str]) -> Result<()> {
        if ReaderOverrides::knows(key) {
            return self.reader.set(key, &text_of(key, value)?).map_err(invalid);
        }
        if format_arguments().any(|known| known == key) {
            let items = match value {
                Expr::Array(list) if !list.elem.is_empty() => &list.elem[..],
                only => std::slice::from_ref(only),
            };
            let items = items.iter().map(|item| text_of(key, item));
            let text = items.collect::<Result<Vec<_>>>()?.join(LIST_SEPARATOR);
            self.arguments.push((key.to_owned(), text));
            return Ok(());
        }
        if !StoreOptions::knows(key) {
            return Err(unknown_argument(key, others));
        }
        self.set_store(key, text_of(key, value)?)
    }

    /// `key` is a store option.
    pub(super) fn set_store(&mut self, key: &str, value: String) -> Result<()> {
        match value {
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
                            "'{key}' needs a SQL type in single quotes for {column}"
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
            .chain(format_arguments())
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

/// IoTDB's `PATHS => 'a.tsfile,dir'`.
fn iotdb_paths(arg: &FunctionArg) -> Option<Vec<String>> {
    let (_, value) = named(arg).filter(|(name, _)| name.eq_ignore_ascii_case("paths"))?;
    Some(
        string(value)?
            .split(',')
            .map(|path| path.trim().to_owned())
            .collect(),
    )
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
