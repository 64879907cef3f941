//! Regular expressions.

use std::rc::Rc;

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use regex::{CaptureLocations, Regex};

use super::re2::{self, Options};
use crate::scalar::Param::*;
use crate::scalar::{Call, Compiled, Definition, Returns, define, form};

pub(crate) const PATTERNS: &[Definition] = &[
    define(
        "regexp_matches regexp_full_match",
        &[form(
            &[Text, Text, Optional, Text],
            Returns::Boolean,
            |call| {
                let (text, mut patterns) = (call.text(0), Patterns::new(call, 2)?);
                call.strict()
                    .booleans(|row| Ok(patterns.at(row)?.regex.is_match(text.at(row))))
            },
        )],
    ),
    define(
        "regexp_extract",
        &[
            form(&[Text, Text, Optional, Int, Text], Returns::Text, |call| {
                let group = call.optional_int(2);
                extract(call, 3, |row| group.as_ref().map_or(0, |it| it.at(row)))
            }),
            form(&[Text, Text, Text], Returns::Text, |call| {
                extract(call, 2, |_| 0)
            }),
        ],
    ),
    define(
        "regexp_extract_all",
        &[form(
            &[Text, Text, Optional, Int, Text],
            Returns::Texts,
            extract_all,
        )],
    ),
    define(
        "regexp_replace",
        &[form(
            &[Text, Text, Text, Optional, Text],
            Returns::Text,
            replace,
        )],
    ),
    define(
        "regexp_split_to_array string_split_regex str_split_regex",
        &[form(&[Text, Text, Optional, Text], Returns::Texts, split)],
    ),
    define(
        "regexp_escape",
        &[form(&[Text], Returns::Text, |call| {
            let text = call.text(0);
            call.strict().texts(|row, out| {
                for character in text.at(row).chars() {
                    if character.is_ascii()
                        && !character.is_ascii_alphanumeric()
                        && character != '_'
                    {
                        out.push('\\');
                    }
                    out.push(character);
                }
                Ok(())
            })
        })],
    ),
];

struct Pattern {
    regex: Rc<Regex>,
    groups: CaptureLocations,
    /// RE2 would find an empty match between the bytes of one character.
    splits_characters: bool,
}

impl Pattern {
    /// Where the first match at or after `from` lies. Its groups are found only if they are needed.
    fn find(&mut self, text: &str, from: usize, needs_groups: bool) -> Option<(usize, usize)> {
        let found = match needs_groups {
            true => self.regex.captures_read_at(&mut self.groups, text, from),
            false => self.regex.find_at(text, from),
        };
        found.map(|found| (found.start(), found.end()))
    }

    fn group<'t>(&self, text: &'t str, whole: (usize, usize), group: usize) -> Option<&'t str> {
        let (start, end) = if group == 0 {
            whole
        } else {
            self.groups.get(group)?
        };
        text.get(start..end)
    }
}

/// A call's second argument, compiled.
struct Patterns<'a> {
    call: &'a Call<'a>,
    options: Options,
    compiled: Compiled<'a, Pattern>,
}

impl<'a> Patterns<'a> {
    fn new(call: &'a Call<'a>, options_position: usize) -> Result<Self> {
        let letters = match call.optional_text(options_position) {
            None => "",
            Some(letters) => (call
                .is_constant_at(options_position)
                .then(|| letters.get(0))
                .flatten())
            .ok_or_else(|| call.error("the options must be a constant, and not NULL"))?,
        };
        let options = Options::parse(letters).map_err(|cause| call.error(cause))?;
        if options.is_global && call.name != "regexp_replace" {
            return Err(call.error("only regexp_replace takes the option 'g'"));
        }
        Ok(Self {
            call,
            options,
            compiled: Compiled::new(),
        })
    }

    fn at(&mut self, row: usize) -> Result<&mut Pattern> {
        let (call, options) = (self.call, self.options);
        let pattern = self.compiled.get(call.text(1).at(row), |pattern| {
            let has_non_boundary = pattern.contains(r"\B");
            let pattern = match call.name {
                "regexp_full_match" => format!(r"\A(?:{})\z", options.apply(pattern)),
                _ => options.apply(pattern),
            };
            let regex = re2::compile(pattern).map_err(|cause| call.error(cause))?;
            Ok(Pattern {
                groups: regex.capture_locations(),
                splits_characters: has_non_boundary && regex.is_match(""),
                regex,
            })
        })?;
        if pattern.splits_characters && row < call.rows && !call.text(0).at(row).is_ascii() {
            return Err(call.error(
                r"in text that is not ASCII, \B needs a character to match beside it, as in \B\w",
            ));
        }
        Ok(pattern)
    }
}

/// Where to look next, after an empty match at `position`.
fn past(text: &str, position: usize) -> usize {
    position + text[position..].chars().next().map_or(1, char::len_utf8)
}

fn extract(call: &Call, options_position: usize, group: impl Fn(usize) -> i64) -> Result<ArrayRef> {
    let (text, mut patterns) = (call.text(0), Patterns::new(call, options_position)?);
    let has_group = call.nulls_of(call.arity());
    call.strict_in(2).slices(|row| {
        if has_group.as_ref().is_some_and(|valid| valid.is_null(row)) {
            return Ok("");
        }
        let group @ 0..=9 = group(row) else {
            return Err(call.error("the group must be between 0 and 9"));
        };
        let (text, pattern) = (text.at(row), patterns.at(row)?);
        let found = pattern.find(text, 0, group > 0);
        Ok(found
            .and_then(|whole| pattern.group(text, whole, group as usize))
            .unwrap_or(""))
    })
}

fn extract_all(call: &Call) -> Result<ArrayRef> {
    let (text, group, mut patterns) = (call.text(0), call.optional_int(2), Patterns::new(call, 3)?);
    call.strict().text_lists(|row, items| {
        let (text, pattern) = (text.at(row), patterns.at(row)?);
        let Ok(group) = usize::try_from(group.as_ref().map_or(0, |it| it.at(row))) else {
            return Ok(true);
        };
        let mut from = 0;
        while from <= text.len()
            && let Some((start, end)) = pattern.find(text, from, group > 0)
        {
            if group >= pattern.groups.len() {
                return Err(call.error(format_args!("the pattern has no group {group}")));
            }
            items.append_option(pattern.group(text, (start, end), group));
            from = if end == from { past(text, end) } else { end };
        }
        Ok(true)
    })
}

fn split(call: &Call) -> Result<ArrayRef> {
    let (text, mut patterns) = (call.text(0), Patterns::new(call, 2)?);
    call.strict_in(1).text_lists(|row, items| {
        let (text, mut from) = (text.at(row), 0);
        if call.text(1).get(row).is_some() {
            let pattern = patterns.at(row)?;
            while from < text.len()
                && let Some((start, end)) = pattern.find(text, from, false)
            {
                let (start, end) = if end == from {
                    (past(text, from), past(text, from))
                } else {
                    (start, end)
                };
                if start == text.len() {
                    break;
                }
                items.append_value(&text[from..start]);
                from = end;
            }
        }
        items.append_value(&text[from..]);
        Ok(true)
    })
}

/// Text, then the group that follows it.
type Replacement<'a> = Vec<(&'a str, Option<usize>)>;

fn parse_replacement(mut text: &str) -> Option<Replacement<'_>> {
    let mut pieces = Vec::new();
    while let Some(at) = text.find('\\') {
        pieces.push(match text.as_bytes().get(at + 1)? {
            b'\\' => (&text[..=at], None),
            digit @ b'0'..=b'9' => (&text[..at], Some(usize::from(digit - b'0'))),
            _ => return None,
        });
        text = &text[at + 2..];
    }
    pieces.push((text, None));
    Some(pieces)
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let (text, replacement, mut patterns) = (call.text(0), call.text(2), Patterns::new(call, 3)?);
    // DataFusion's stops matching early where a pattern only picks a group from the start.
    if call.arity() == 3
        && call.is_constant_at(1)
        && call.is_constant_at(2)
        && replacement.get(0) == Some(r"\1")
        && let Some(pattern) = call
            .text(1)
            .get(0)
            .filter(|it| it.starts_with('^') && it.ends_with(".*$"))
        && patterns.at(0)?.groups.len() == 2
    {
        let pattern = ScalarValue::Utf8View(Some(patterns.options.apply(pattern)));
        let args = vec![
            call.value(0)?,
            ColumnarValue::Scalar(pattern),
            call.value(2)?,
        ];
        return call.delegate(&datafusion::functions::regex::regexp_replace(), args);
    }
    let (is_global, mut parsed) = (patterns.options.is_global, Compiled::new());
    call.strict().texts(|row, out| {
        let (text, pattern) = (text.at(row), patterns.at(row)?);
        let pieces = parsed.get(replacement.at(row), |text| {
            parse_replacement(text).ok_or_else(|| {
                call.error(r"in a replacement, \ must come before a digit or another \")
            })
        })?;
        let last_group = pieces
            .iter()
            .filter_map(|(_, group)| *group)
            .max()
            .unwrap_or(0);
        if last_group >= pattern.groups.len() {
            return Err(call.error(format_args!("the pattern has no group {last_group}")));
        }
        let (mut from, mut last_end) = (0, None);
        while from <= text.len()
            && let Some((start, end)) = pattern.find(text, from, last_group > 0)
        {
            from = if start == end { past(text, end) } else { end };
            if last_end == Some(end) {
                continue;
            }
            out.push_str(&text[last_end.unwrap_or(0)..start]);
            for (literal, group) in pieces.iter() {
                out.push_str(literal);
                out.extend(group.and_then(|group| pattern.group(text, (start, end), group)));
            }
            last_end = Some(end);
            if !is_global {
                break;
            }
        }
        out.push_str(&text[last_end.unwrap_or(0)..]);
        Ok(())
    })
}
