//! `COPY … TO` and its options. No error here shows a value.

use std::sync::Arc;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_options::{StoreOptions, nearest, shown_key};
use trawl_output::{Csv, Encoding, Layout};

use super::command::{expect, identifier, list, optional_list, string, words};
use super::parse::expect_end;
use super::{Failure, Query, RelationOptions, kind, text};
use crate::{Error, Result};

const OPTIONS: [&str; 14] = [
    "APPEND",
    "ARRAY",
    "COMPRESSION",
    "COMPRESSION_LEVEL",
    "DELIMITER",
    "FILENAME_PATTERN",
    "FORMAT",
    "HEADER",
    "NULLSTR",
    "OVERWRITE",
    "PARTITION_BY",
    "QUOTE",
    "ROW_GROUP_SIZE",
    "WRITE_PARTITION_COLUMNS",
];

pub(crate) struct CopyTo {
    pub query: Arc<Query>,
    pub path: String,
    pub encoding: Encoding,
    /// `None` for one file.
    pub folder: Option<FolderOptions>,
    /// Only its store options are set.
    pub store: RelationOptions,
}

pub(crate) struct FolderOptions {
    pub if_occupied: IfOccupied,
    pub partition_by: Vec<String>,
    pub writes_partition_columns: bool,
    /// A file's name without its extension. It has `{i}` or `{uuid}` in it.
    pub pattern: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfOccupied {
    Fail,
    Overwrite,
    Append,
}

/// An option as it was written.
struct Given {
    key: String,
    is_assigned: bool,
    values: Vec<String>,
}

/// What follows COPY.
pub(super) fn parse(parser: &mut Parser, depth: usize) -> Result<CopyTo, Failure> {
    let source = source(parser)?;
    if parser.peek_keyword(Keyword::FROM) {
        let advice = "COPY … FROM is not supported; query the file, or INSERT INTO t FROM 'path'";
        return Err(Error::invalid(advice).into());
    }
    expect(parser, "TO")?;
    let path = string(parser, "a path in single quotes")?;
    let _optional = words(parser, "WITH");
    let given = optional_list(parser, option)?;
    expect_end(parser)?;
    let query = Arc::new(kind::rows(source, depth)?);

    let mut store = RelationOptions::default();
    let mut options = Options::new(given, &mut store)?;
    let (encoding, folder) = (options.encoding(&path)?, options.folder(&path)?);
    Ok(CopyTo {
        query,
        path,
        encoding,
        folder,
        store,
    })
}

/// `(query)` or `table [(columns)]`, as a query.
fn source(parser: &mut Parser) -> Result<Vec<TokenWithSpan>, Failure> {
    let (mut tokens, mut open) = (Vec::<TokenWithSpan>::new(), Vec::new());
    let mut last_group = None;
    while parser.peek_token_ref().token != Token::EOF
        && !(open.is_empty()
            && (parser.peek_keyword(Keyword::TO) || parser.peek_keyword(Keyword::FROM)))
    {
        let next = parser.next_token();
        last_group = match next.token {
            Token::RParen => open.pop(),
            _ => None,
        };
        open.extend((next.token == Token::LParen).then_some(tokens.len()));
        tokens.push(next);
    }
    let word = |text| TokenWithSpan::wrap(Token::make_keyword(text));
    let is_options = |start: usize| start > 1 && tokens[start - 2].token == Token::AtSign;
    Ok(match last_group {
        _ if tokens.is_empty() => {
            return Ok(parser.expected("a table, or a query in parentheses", parser.peek_token())?);
        }
        Some(0) => tokens[1..tokens.len() - 1].to_vec(),
        Some(start) if !is_options(start) => {
            let (table, columns) = (&tokens[..start], &tokens[start + 1..tokens.len() - 1]);
            [&[word("SELECT")], columns, &[word("FROM")], table].concat()
        }
        _ => [vec![word("FROM")], tokens].concat(),
    })
}

fn option(parser: &mut Parser) -> Result<Given, Failure> {
    let key = match text::string(&parser.peek_token_ref().token) {
        Some(_) => string(parser, "an option")?,
        None => identifier(parser)?.value,
    };
    let is_assigned = parser.consume_token(&Token::Eq) || parser.consume_token(&Token::RArrow);
    let values = match parser.peek_token_ref().token {
        Token::Comma | Token::RParen => Vec::new(),
        Token::LParen => list(parser, value)?,
        _ => vec![value(parser)?],
    };
    Ok(Given {
        key,
        is_assigned,
        values,
    })
}

fn value(parser: &mut Parser) -> Result<String, Failure> {
    let found = parser.next_token();
    Ok(match &found.token {
        Token::Word(word) => word.value.clone(),
        Token::Number(digits, _) => digits.replace('_', ""),
        other if let Some(text) = text::string(other) => text.to_owned(),
        _ => parser.expected("a value", found)?,
    })
}

/// Those not yet taken, by their names in [`OPTIONS`].
struct Options(Vec<(&'static str, Vec<String>)>);

impl Options {
    fn new(given: Vec<Given>, store: &mut RelationOptions) -> Result<Self> {
        let (mut options, mut seen) = (Vec::new(), Vec::new());
        for option in given {
            let key = match option.key.to_uppercase().as_str() {
                "SEP" | "DELIM" | "SEPARATOR" => "DELIMITER".to_owned(),
                "NULL" => "NULLSTR".to_owned(),
                "CODEC" => "COMPRESSION".to_owned(),
                key => key.to_owned(),
            };
            let lower = key.to_lowercase();
            match (OPTIONS.iter().find(|it| **it == key), &option.values[..]) {
                _ if seen.contains(&key) => {
                    return Err(Error::invalid(format!("{key} is given twice")));
                }
                (Some(known), _) => options.push((*known, option.values)),
                _ if !StoreOptions::knows(&lower) => return Err(unknown(&lower)),
                // Only in this form is a secret found, to be hidden.
                (_, [value]) if option.is_assigned => store.set_store(&lower, value.clone())?,
                _ => return Err(Error::invalid(format!("write '{lower}' = 'value'"))),
            }
            seen.push(key);
        }
        Ok(Self(options))
    }

    fn take(&mut self, key: &str) -> Option<Vec<String>> {
        let at = self.0.iter().position(|(given, _)| *given == key)?;
        Some(self.0.remove(at).1)
    }

    /// Its one value, as `read` takes it.
    fn one<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.take(key).map(|values| {
            let only = values.first().filter(|_| values.len() == 1);
            (only.and_then(|value| read(value)))
                .ok_or_else(|| Error::invalid(format!("{key} must be {expected}")))
        });
        value.transpose()
    }

    fn word(&mut self, key: &str) -> Result<Option<String>> {
        self.one(key, "a name", |value| Some(value.to_lowercase()))
    }

    fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        if let Some((_, values)) = (self.0.iter_mut()).find(|it| it.0 == key && it.1.is_empty()) {
            values.push("true".to_owned());
        }
        self.one(key, "true or false", |value| {
            match value.to_lowercase().as_str() {
                "true" | "1" => Some(true),
                "false" | "0" => Some(false),
                _ => None,
            }
        })
    }

    fn character(&mut self, key: &str) -> Result<Option<u8>> {
        let expected = "one ASCII character that does not end a line";
        self.one(key, expected, |value| match value.as_bytes() {
            br"\t" => Some(b'\t'),
            [b'\n' | b'\r'] => None,
            [only] => Some(*only),
            _ => None,
        })
    }

    /// Fails if one of `keys` has not been taken.
    fn refuse(&self, keys: &[&str], reason: &str) -> Result<()> {
        match self.0.iter().find(|(key, _)| keys.contains(key)) {
            Some((key, _)) => Err(Error::invalid(format!("{key} {reason}"))),
            None => Ok(()),
        }
    }

    fn encoding(&mut self, path: &str) -> Result<Encoding> {
        let name = path.trim_end_matches('/').to_lowercase();
        let (name, packing) = match name.rsplit_once('.') {
            Some((name, "gz")) => (name, Some("gzip")),
            Some((name, "zst")) => (name, Some("zstd")),
            _ => (name.as_str(), None),
        };
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let format = self.word("FORMAT")?;
        let format = format.as_deref().unwrap_or(match extension {
            "parquet" | "arrow" | "json" | "jsonl" | "ndjson" => extension,
            _ => "csv",
        });
        let layout = match format {
            "parquet" => Layout::Parquet {
                group_rows: self.one("ROW_GROUP_SIZE", "a number of rows, at least 1", |rows| {
                    rows.parse().ok().filter(|rows| *rows > 0)
                })?,
            },
            "arrow" => Layout::Arrow,
            "csv" => Layout::Csv(self.csv(if extension == "tsv" { b'\t' } else { b',' })?),
            "json" | "jsonl" | "ndjson" => match self.flag("ARRAY")? {
                Some(true) => Layout::JsonArray,
                _ => Layout::JsonLines,
            },
            _ => return Err(Error::invalid("FORMAT must be parquet, csv, json or arrow")),
        };
        let of_formats = [
            "ARRAY",
            "DELIMITER",
            "HEADER",
            "NULLSTR",
            "QUOTE",
            "ROW_GROUP_SIZE",
        ];
        self.refuse(&of_formats, &format!("does not apply to FORMAT {format}"))?;
        let packing = packing.filter(|_| !matches!(format, "parquet" | "arrow"));
        let codec = self.word("COMPRESSION")?.filter(|codec| codec != "auto");
        let level = self.one("COMPRESSION_LEVEL", "a whole number", |it| it.parse().ok())?;
        Encoding::new(layout, codec.as_deref().or(packing), level)
    }

    fn csv(&mut self, delimiter: u8) -> Result<Csv> {
        let usual = Csv::with(delimiter);
        let csv = Csv {
            delimiter: self.character("DELIMITER")?.unwrap_or(usual.delimiter),
            quote: self.character("QUOTE")?.unwrap_or(usual.quote),
            has_header: self.flag("HEADER")?.unwrap_or(usual.has_header),
            null: (self.one("NULLSTR", "one text", |it| Some(it.to_owned()))?)
                .unwrap_or(usual.null),
        };
        if csv.delimiter == csv.quote {
            return Err(Error::invalid("DELIMITER and QUOTE must differ"));
        }
        match csv.null.bytes().any(|byte| csv.is_special(byte)) {
            true => Err(Error::invalid(
                "NULLSTR cannot hold the delimiter, the quote or the end of a line",
            )),
            false => Ok(csv),
        }
    }

    fn folder(&mut self, path: &str) -> Result<Option<FolderOptions>> {
        let overwrites = self.flag("OVERWRITE")? == Some(true);
        let partition_by = self.take("PARTITION_BY");
        if partition_by.is_none() {
            self.refuse(&["WRITE_PARTITION_COLUMNS"], "needs PARTITION_BY")?;
            if !path.ends_with('/') {
                let reason = "needs a folder: add PARTITION_BY, or end the path in '/'";
                return self.refuse(&OPTIONS, reason).map(|()| None);
            }
        }
        if partition_by.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("PARTITION_BY must name columns"));
        }
        let (if_occupied, usual) = match (overwrites, self.flag("APPEND")? == Some(true)) {
            (true, true) => return Err(Error::invalid("give OVERWRITE or APPEND, not both")),
            (true, false) => (IfOccupied::Overwrite, "data_{i}"),
            (false, true) => (IfOccupied::Append, "{uuid}"),
            (false, false) => (IfOccupied::Fail, "data_{i}"),
        };
        let expected = "a file's name that starts with neither '_' nor '.'";
        let pattern = self.one("FILENAME_PATTERN", expected, |pattern| {
            let is_hidden = pattern.starts_with(['_', '.']);
            let is_name = !pattern.contains(|c: char| c == '/' || c.is_control());
            (is_name && !is_hidden).then(|| pattern.replace("{uuidv4}", "{uuid}"))
        })?;
        let mut pattern = pattern.unwrap_or_else(|| usual.to_owned());
        if !pattern.contains("{uuid}") {
            if if_occupied == IfOccupied::Append {
                return Err(Error::invalid("APPEND needs {uuid} in FILENAME_PATTERN"));
            } else if !pattern.contains("{i}") {
                pattern += "{i}";
            }
        }
        Ok(Some(FolderOptions {
            if_occupied,
            partition_by: partition_by.unwrap_or_default(),
            writes_partition_columns: self.flag("WRITE_PARTITION_COLUMNS")? == Some(true),
            pattern,
        }))
    }
}

/// `key` is in lower case.
fn unknown(key: &str) -> Error {
    let ours = OPTIONS.map(str::to_lowercase);
    let of_stores: Vec<&str> = StoreOptions::keys().collect();
    let hint = match nearest(key, ours.iter().map(String::as_str).chain(of_stores)) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("its options are {}, and store options", OPTIONS.join(", ")),
    };
    Error::invalid(format!("COPY has no option '{}'; {hint}", shown_key(key)))
}
