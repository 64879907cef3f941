//! Measuring, cutting, joining and changing the case of text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::{string, unicode};
use datafusion::logical_expr::ColumnarValue;
use memchr::memmem::Finder;
use unicode_segmentation::UnicodeSegmentation;

use crate::scalar::Param::*;
use crate::scalar::{Call, Compiled, Definition, Returns, convert, define, form};
use crate::{as_text, list};

pub(crate) const FUNCTIONS: &[Definition] = &[
    define(
        "len length",
        &[
            form(&[Text], Returns::Bigint, |call| {
                call.forward(&unicode::character_length())
            }),
            form(&[List], Returns::Bigint, |call| {
                Ok(list::lengths(&call.array(0)?))
            }),
        ],
    ),
    define(
        "strlen octet_length",
        &[form(&[Blob], Returns::Bigint, |call| {
            let values = call.array(0)?;
            let views = values.as_binary_view().views();
            // A view's first four bytes are the length.
            call.strict()
                .primitives::<Int64Type>(|row| Ok(i64::from(views[row] as u32)))
        })],
    ),
    define(
        "unicode ord",
        &[form(&[Text], Returns::Bigint, |call| {
            let text = call.text(0);
            let first = |row| {
                text.at(row)
                    .chars()
                    .next()
                    .map_or(-1, |first| i64::from(u32::from(first)))
            };
            call.strict().primitives::<Int64Type>(|row| Ok(first(row)))
        })],
    ),
    define(
        "upper ucase",
        &[form(&[Text], Returns::Text, |call| {
            change_case(call, str::make_ascii_uppercase, upper)
        })],
    ),
    define(
        "lower lcase",
        &[form(&[Text], Returns::Text, |call| {
            change_case(call, str::make_ascii_lowercase, |it| {
                it.to_lowercase().next().unwrap_or(it)
            })
        })],
    ),
    define(
        "reverse",
        &[form(&[Text], Returns::Text, |call| {
            let text = call.text(0);
            call.strict().texts(|row, out| {
                match text.at(row) {
                    ascii if ascii.is_ascii() => out.extend(ascii.chars().rev()),
                    other => out.extend(other.graphemes(true).rev()),
                }
                Ok(())
            })
        })],
    ),
    define(
        "trim btrim ltrim rtrim",
        &[form(&[Text, Optional, Text], Returns::Text, trim)],
    ),
    define(
        "substring substr",
        &[form(&[Text, Int, Optional, Int], Returns::Text, substring)],
    ),
    define(
        "split_part",
        &[form(&[Text, Text, Int], Returns::Text, split_part)],
    ),
    define(
        "string_split str_split split string_to_array",
        &[form(&[Text, Text], Returns::Texts, split)],
    ),
    define(
        "contains",
        &[
            form(&[Text, Text], Returns::Boolean, |call| {
                call.forward(&string::contains())
            }),
            form(&[Items, Item], Returns::Boolean, list::contains),
        ],
    ),
    define(
        "concat",
        &[
            form(&[Single, Repeated, Single], Returns::Text, |call| {
                call.delegate(&string::concat(), all_spelt(call)?)
            }),
            form(&[Items, Repeated, Items], Returns::SameAs(0), list::concat),
        ],
    ),
    define(
        "concat_ws",
        &[form(
            &[Text, Single, Repeated, Single],
            Returns::Text,
            |call| call.delegate(&string::concat_ws(), all_spelt(call)?),
        )],
    ),
    define(
        "to_text",
        &[form(&[Any], Returns::Text, |call| spelt(&call.array(0)?))],
    )
    .rewritten(|args, given, _| (given[0] == DataType::Utf8View).then(|| args[0].clone())),
];

/// Each value as `::VARCHAR` gives it, as `Utf8View`.
pub(crate) fn spelt(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        plain if plain.is_string() || plain.is_integer() || plain.is_null() => {
            convert(values, &DataType::Utf8View)
        }
        _ => convert(
            &(Arc::new(as_text(values)?) as ArrayRef),
            &DataType::Utf8View,
        ),
    }
}

fn all_spelt(call: &Call) -> Result<Vec<ColumnarValue>> {
    (0..call.arity())
        .map(|position| call.changed(position, spelt))
        .collect()
}

/// One character always becomes one, whatever stands beside it.
fn change_case(call: &Call, ascii: fn(&mut str), other: fn(char) -> char) -> Result<ArrayRef> {
    let text = call.text(0);
    call.strict().texts(|row, out| {
        let text = text.at(row);
        if text.is_ascii() {
            out.push_str(text);
            ascii(out);
        } else {
            out.extend(text.chars().map(other));
        }
        Ok(())
    })
}

fn upper(letter: char) -> char {
    let mut capitals = letter.to_uppercase();
    let shifted = |by: u32| char::from_u32(u32::from(letter) + by);
    let capital = match u32::from(letter) {
        _ if capitals.len() == 1 => capitals.next(),
        0xDF => Some('ẞ'),
        // Greek letters with a iota beneath.
        0x1F80..=0x1F87 | 0x1F90..=0x1F97 | 0x1FA0..=0x1FA7 => shifted(8),
        0x1FB3 | 0x1FC3 | 0x1FF3 => shifted(9),
        _ => None,
    };
    capital.unwrap_or(letter)
}

/// Unicode's space separators, which do not include tabs or ends of lines.
fn is_space(character: char) -> bool {
    character.is_whitespace()
        && !character.is_control()
        && !matches!(character, '\u{2028}' | '\u{2029}')
}

fn trim(call: &Call) -> Result<ArrayRef> {
    let (text, characters) = (call.text(0), call.optional_text(1));
    let (from_start, from_end) = (call.name != "rtrim", call.name != "ltrim");
    call.strict().slices(|row| {
        let characters = characters.as_ref().map(|it| it.at(row));
        let is_trimmed = |it: char| characters.map_or_else(|| is_space(it), |all| all.contains(it));
        let text = text.at(row);
        let text = if from_start {
            text.trim_start_matches(is_trimmed)
        } else {
            text
        };
        Ok(if from_end {
            text.trim_end_matches(is_trimmed)
        } else {
            text
        })
    })
}

/// A negative start counts from the end, and a negative length takes what lies before the start.
fn substring(call: &Call) -> Result<ArrayRef> {
    let is_usual = |arg: &ColumnarValue| {
        matches!(
            arg,
            ColumnarValue::Scalar(ScalarValue::Int64(Some(0..0x7FFF_FFFF)))
        )
    };
    if call.values()?[1..].iter().all(is_usual) {
        // DataFusion's copies nothing.
        return call.forward(&unicode::substr());
    }
    let (text, start, length) = (call.text(0), call.int(1), call.optional_int(2));
    call.strict().slices(|row| {
        let text = text.at(row);
        let start = match start.at(row) {
            from_end @ ..0 => text.chars().count() as i64 + from_end,
            start => start - 1,
        };
        let end = length
            .as_ref()
            .map_or(i64::MAX, |it| start.saturating_add(it.at(row)));
        let offset = |position: i64| {
            let character = text.char_indices().nth(position.max(0) as usize);
            character.map_or(text.len(), |(offset, _)| offset)
        };
        Ok(&text[offset(start.min(end))..offset(start.max(end))])
    })
}

/// The pieces between separators. An empty separator lies between every two characters.
fn for_each_piece<'a>(text: &'a str, separator: &Finder, mut each: impl FnMut(&'a str) -> bool) {
    let width = separator.needle().len();
    if width == 0 {
        text.split_inclusive(|_| true).all(each);
        return;
    }
    let mut rest = text;
    while let Some(at) = separator.find(rest.as_bytes()) {
        if !each(&rest[..at]) {
            return;
        }
        rest = &rest[at + width..];
    }
    each(rest);
}

fn split(call: &Call) -> Result<ArrayRef> {
    let (text, separator, mut finder) = (call.text(0), call.text(1), Compiled::new());
    call.strict_in(1).text_lists(|row, items| {
        match separator.get(row) {
            Some(separator) => {
                let finder = finder.get(separator, |it| Ok(Finder::new(it)))?;
                for_each_piece(text.at(row), finder, |piece| {
                    items.append_value(piece);
                    true
                });
            }
            None => items.append_value(text.at(row)),
        }
        Ok(true)
    })
}

fn split_part(call: &Call) -> Result<ArrayRef> {
    let (text, separator, position) = (call.text(0), call.text(1), call.int(2));
    let (mut finder, mut pieces) = (Compiled::new(), Vec::new());
    call.strict().slices(|row| {
        let finder = finder.get(separator.at(row), |it| Ok(Finder::new(it)))?;
        let position = position.at(row);
        pieces.clear();
        for_each_piece(text.at(row), finder, |piece| {
            pieces.push(piece);
            pieces.len() as i64 != position
        });
        let index = if position < 0 {
            pieces.len() as i64 + position
        } else {
            position - 1
        };
        Ok(usize::try_from(index)
            .ok()
            .and_then(|index| pieces.get(index).copied())
            .unwrap_or(""))
    })
}
