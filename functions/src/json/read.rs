//! Reading values out of JSON text.

use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use jiter::{Jiter, JiterError, JiterResult, Peek};
use regex::{Captures, Regex};
use serde::de::IgnoredAny;

use super::path::{Path, reader};
use super::write::{push_double, push_quoted};
use crate::scalar::Param::{Int, List, Optional, Text};
use crate::scalar::{
    Binding, Call, Compiled, Definition, Form, Returns, convert, define, form, list_of,
};

macro_rules! forms {
    ($returns:path, $write:expr) => {{
        const FORMS: &[Form] = &[
            form(&[Text, Optional, Text], $returns(text_or_texts), |call| {
                extract(call, $write)
            }),
            form(&[Text, Int], $returns(text_or_texts), |call| {
                extract(call, $write)
            }),
            form(&[Text, List], Returns::Texts, |call| {
                extract_each(call, $write)
            }),
        ];
        FORMS
    }};
}

pub(crate) const READERS: &[Definition] = &[
    define(
        "json_extract json_extract_path json",
        forms!(Returns::Json, write_json),
    ),
    define(
        "json_extract_string json_extract_path_text",
        forms!(Returns::Computed, write_text),
    ),
    define("json_value", forms!(Returns::Computed, write_scalar)),
    define("json_type", forms!(Returns::Computed, write_type)),
    define(
        "json_valid",
        &[form(&[Text], Returns::Boolean, |call| {
            let json = call.text(0);
            call.strict().booleans(|row| Ok(is_json(json.at(row))))
        })],
    ),
    define(
        "#json_scalar",
        &[form(&[Text, Text], Returns::Text, scalar)],
    ),
    define(
        "json_exists",
        &[form(&[Text, Text], Returns::Boolean, |call| {
            let mut finder = Finder::new(call);
            call.strict()
                .optional::<BooleanArray, _>(|row| Ok(Some(finder.one(row)?.is_some())))
        })],
    ),
    define(
        "json_array_length",
        &[form(&[Text, Optional, Text], Returns::Bigint, |call| {
            let (mut finder, elements, mut found) =
                (Finder::new(call), Path::parse("$[*]")?, Vec::new());
            call.strict().optional::<Int64Array, _>(|row| {
                let Some(value) = finder.one(row)? else {
                    return Ok(None);
                };
                elements.find(value, &mut found).map_err(malformed)?;
                Ok(Some(found.len() as i64))
            })
        })],
    ),
    define(
        "json_keys",
        &[form(&[Text, Optional, Text], Returns::Texts, |call| {
            let mut finder = Finder::new(call);
            call.strict().text_lists(|row, keys| {
                let value = finder.one(row)?;
                if let Some(object) = value.filter(|value| value.starts_with('{')) {
                    for_each_key(object, |key| keys.append_value(key)).map_err(malformed)?;
                }
                Ok(value.is_some())
            })
        })],
    ),
];

/// Whether DuckDB takes `text` for JSON. It allows a trailing comma, `nan` and `inf`.
pub fn is_json(text: &str) -> bool {
    static LENIENCIES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u:-?\b(?:nan|infinity|inf)\b)|"(?:[^"\\]|\\.)*"|[\[{]\s*,|,\s*[\]}]"#)
            .expect("the pattern is valid")
    });
    let is_strict = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let tighten = |found: &Captures| match found[0].as_bytes()[0] {
        b'"' | b'[' | b'{' => found[0].to_owned(),
        b',' => found[0][1..].to_owned(),
        _ => "null".to_owned(),
    };
    is_strict(text) || is_strict(&LENIENCIES.replace_all(text, tighten))
}

/// The text that a cast reads in place of JSON. The second argument is the kind of type cast to.
/// A string that DuckDB would not take, such as "1.5" for an integer, keeps its quotes and so fails.
fn scalar(call: &Call) -> Result<ArrayRef> {
    let (json, kind, mut found) = (call.text(0), call.text(1), Vec::new());
    call.strict().optional_texts(|row, out| {
        (Path::root().find(json.at(row), &mut found)).map_err(malformed)?;
        let Some(&value) = found.first() else {
            return Ok(false);
        };
        let has_fraction = value.contains(['.', 'e', 'E']);
        match (kind.at(row), value) {
            ("integer" | "number", "true") => out.push('1'),
            ("integer" | "number", "false") => out.push('0'),
            ("boolean", _) if let Ok(number) = value.parse::<f64>() => {
                out.push(if number == 0.0 { '0' } else { '1' });
            }
            ("boolean", r#""1""# | r#""0""# | r#""y""# | r#""n""# | r#""Y""# | r#""N""#) => {
                out.push_str(value);
            }
            ("integer", _) if has_fraction => match value.parse::<f64>() {
                Ok(number) => out.push_str(&number.round_ties_even().to_string()),
                Err(_) => out.push_str(value),
            },
            _ => return write_text(value, out).map_err(malformed),
        }
        Ok(true)
    })
}

/// Writes a whole document as `json(…)` gives it.
pub(super) fn push_minified(json: &str, out: &mut String) -> Result<()> {
    let mut found = Vec::new();
    Path::root().find(json, &mut found).map_err(malformed)?;
    (found.iter()).try_for_each(|value| write_json(value, out).map(drop).map_err(malformed))
}

/// Writes the result for a value's JSON text, or returns false for NULL.
type Write = fn(&str, &mut String) -> JiterResult<bool>;

fn malformed(error: JiterError) -> DataFusionError {
    DataFusionError::Execution(format!(
        "malformed JSON: {error}; json_valid tells which values are JSON"
    ))
}

/// A path with a wildcard gives a list.
fn text_or_texts(binding: &Binding) -> Result<DataType> {
    Ok(match binding.text(1).map(Path::parse).transpose()? {
        Some(path) if path.has_wildcard() => list_of(DataType::Utf8View),
        _ => DataType::Utf8View,
    })
}

/// Follows a call's path, if it has one, in its first argument.
struct Finder<'a> {
    call: &'a Call<'a>,
    path: Compiled<'a, Path>,
    found: Vec<&'a str>,
}

impl<'a> Finder<'a> {
    fn new(call: &'a Call<'a>) -> Self {
        Self {
            call,
            path: Compiled::new(),
            found: Vec::new(),
        }
    }

    fn all(&mut self, row: usize, allows_wildcard: bool) -> Result<&[&'a str]> {
        let (call, json) = (self.call, self.call.text(0).at(row));
        let parse = |text| match Path::parse(text)? {
            path if path.has_wildcard() && !allows_wildcard => {
                Err(call.error("this path cannot have a wildcard"))
            }
            path => Ok(path),
        };
        match (call.arity() > 1).then(|| call.data_type(1)) {
            None => Path::root().find(json, &mut self.found),
            Some(DataType::Int64) => Path::index(call.int(1).at(row)).find(json, &mut self.found),
            Some(_) => self
                .path
                .get(call.text(1).at(row), parse)?
                .find(json, &mut self.found),
        }
        .map_err(malformed)?;
        Ok(&self.found)
    }

    fn one(&mut self, row: usize) -> Result<Option<&'a str>> {
        Ok(self.all(row, false)?.first().copied())
    }
}

fn extract(call: &Call, write: Write) -> Result<ArrayRef> {
    let (mut finder, mut text) = (Finder::new(call), String::new());
    if !call.return_type().is_list() {
        return call
            .strict()
            .optional_texts(|row, out| match finder.one(row)? {
                Some(value) => write(value, out).map_err(malformed),
                None => Ok(false),
            });
    }
    call.strict().text_lists(|row, items| {
        for value in finder.all(row, true)? {
            text.clear();
            items.append_option(write(value, &mut text).map_err(malformed)?.then_some(&text));
        }
        Ok(true)
    })
}

fn extract_each(call: &Call, write: Write) -> Result<ArrayRef> {
    let lists = convert(&call.value(1)?.to_array(1)?, &list_of(DataType::Utf8View))?;
    let refusal = || call.error("a list of paths must be a constant, with no NULL and no wildcard");
    let paths = call
        .is_constant_at(1)
        .then(|| lists.as_list::<i32>().value(0))
        .ok_or_else(refusal)?;
    let parse = |path: Option<&str>| {
        path.map(Path::parse)
            .transpose()?
            .filter(|path| !path.has_wildcard())
            .ok_or_else(refusal)
    };
    let paths = paths
        .as_string_view()
        .iter()
        .map(parse)
        .collect::<Result<Vec<_>>>()?;
    let (json, mut found, mut text) = (call.text(0), Vec::new(), String::new());
    call.strict().text_lists(|row, items| {
        for path in &paths {
            text.clear();
            path.find(json.at(row), &mut found).map_err(malformed)?;
            let is_valid = found
                .first()
                .map_or(Ok(false), |value| write(value, &mut text));
            items.append_option(is_valid.map_err(malformed)?.then_some(&text));
        }
        Ok(true)
    })
}

fn for_each_key(object: &str, mut each: impl FnMut(&str)) -> JiterResult<()> {
    let mut reader = reader(object);
    let mut has_member = reader.next_object()?.map(&mut each).is_some();
    while has_member {
        reader.next_skip()?;
        has_member = reader.next_key()?.map(&mut each).is_some();
    }
    Ok(())
}

fn write_json(value: &str, out: &mut String) -> JiterResult<bool> {
    let mut reader = reader(value);
    let next = reader.peek()?;
    minify(value, &mut reader, next, out).map(|()| true)
}

fn write_text(value: &str, out: &mut String) -> JiterResult<bool> {
    match value.as_bytes()[0] {
        b'n' => return Ok(false),
        b'"' if !value.contains('\\') => out.push_str(&value[1..value.len() - 1]),
        b'"' => out.push_str(reader(value).next_str()?),
        _ => return write_json(value, out),
    }
    Ok(true)
}

fn write_scalar(value: &str, out: &mut String) -> JiterResult<bool> {
    Ok(!value.starts_with(['n', '[', '{']) && write_json(value, out)?)
}

fn write_type(value: &str, out: &mut String) -> JiterResult<bool> {
    out.push_str(match value.as_bytes()[0] {
        b'{' => "OBJECT",
        b'[' => "ARRAY",
        b'"' => "VARCHAR",
        b't' | b'f' => "BOOLEAN",
        b'n' => "NULL",
        _ if value.parse::<u64>().is_ok() => "UBIGINT",
        _ if value.parse::<i64>().is_ok() => "BIGINT",
        _ => "DOUBLE",
    });
    Ok(true)
}

/// Writes a value with no spaces, and each string and number in its usual spelling. Finding the
/// value has already refused one that is nested too deeply to recurse into.
fn minify(json: &str, reader: &mut Jiter, next: Peek, out: &mut String) -> JiterResult<()> {
    match next {
        Peek::String => push_quoted(reader.known_str()?, out),
        Peek::Array => {
            out.push('[');
            let mut element = reader.known_array()?;
            while let Some(next) = element {
                minify(json, reader, next, out)?;
                element = reader.array_step()?.inspect(|_| out.push(','));
            }
            out.push(']');
        }
        Peek::Object => {
            out.push('{');
            let mut has_member = reader
                .known_object()?
                .inspect(|key| push_quoted(key, out))
                .is_some();
            while has_member {
                out.push(':');
                let next = reader.peek()?;
                minify(json, reader, next, out)?;
                has_member = reader
                    .next_key()?
                    .inspect(|_| out.push(','))
                    .inspect(|key| push_quoted(key, out))
                    .is_some();
            }
            out.push('}');
        }
        _ => {
            let start = reader.current_index();
            reader.known_skip(next)?;
            let text = &json[start..reader.current_index()];
            match text.contains(['.', 'e', 'E']).then(|| text.parse::<f64>()) {
                Some(Ok(value)) if value.is_finite() => push_double(value, out),
                _ => out.push_str(if text == "-0" { "0" } else { text }),
            }
        }
    }
    Ok(())
}
