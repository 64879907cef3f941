//! The line of SQL that an error is in, with carets under the place.

use trawl_engine::{Place, redact};
use trawl_output::{cut, printable};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Narrower than this, a window would show nothing.
const LEAST_ROOM: usize = 16;

/// Two lines of at most `width` cells, without the secrets of `sql`. `None` if it has no such line.
pub fn excerpt(sql: &str, place: Place, width: usize) -> Option<String> {
    // Redacted text keeps every line and column.
    let sql = redact(sql);
    let line = sql.split('\n').nth(place.line.checked_sub(1)? as usize)?;
    let (before, rest) = after_characters(line.trim_end(), place.column.saturating_sub(1));
    let fault = shown(after_characters(rest, place.length).0);
    let (before, rest) = (shown(before), shown(rest));

    let number = place.line.to_string();
    let room = (width.saturating_sub(number.len() + 5)).max(LEAST_ROOM);
    let before = end(&before, room - rest.width().clamp(1, room / 2));
    let room = room.saturating_sub(before.width());
    Some(format!(
        " {number} | {before}{}\n {} | {}{}",
        cut(&rest, room),
        " ".repeat(number.len()),
        " ".repeat(before.width()),
        "^".repeat(fault.width().min(room).max(1)),
    ))
}

/// A place in the text that follows `before`, as a place in the whole.
pub fn following(before: &str, place: Place) -> Place {
    let mut lines = before.rsplit('\n');
    let indent = lines.next().filter(|_| place.line == 1).unwrap_or_default();
    Place {
        line: place.line.saturating_add(lines.count() as u32),
        column: place.column.saturating_add(indent.chars().count() as u32),
        length: place.length,
    }
}

fn after_characters(text: &str, count: u32) -> (&str, &str) {
    let next = text.char_indices().nth(count as usize);
    text.split_at(next.map_or(text.len(), |(at, _)| at))
}

fn shown(text: &str) -> String {
    printable(&text.replace('\t', " "))
}

/// As [`cut`], but it keeps the end.
fn end(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let kept = text.grapheme_indices(true).rev().take_while(|(_, it)| {
        used += it.width();
        used <= width
    });
    format!("…{}", kept.last().map_or("", |(at, _)| &text[at..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(line: u32, column: u32, length: u32) -> Place {
        Place {
            line,
            column,
            length,
        }
    }

    #[test]
    fn carets_line_up_under_wide_characters_and_escapes() {
        let shown = excerpt("select\r\n\t'東京\u{1b}', 名前\r\n", place(2, 9, 2), 80).unwrap();
        assert_eq!(shown, " 2 |  '東京\\u{1b}', 名前\n   |                ^^^^");
    }

    #[test]
    fn a_long_line_is_shown_around_the_place() {
        let sql = format!("select {0}bad, {0}1", "1, ".repeat(100));
        assert_eq!(
            excerpt(&sql, place(1, 308, 3), 26).unwrap(),
            " 1 | …1, 1, 1, bad, 1, 1…\n   |           ^^^"
        );
    }

    #[test]
    fn a_place_beyond_the_text_is_harmless() {
        assert_eq!(
            excerpt("select", place(1, u32::MAX, u32::MAX), 0).unwrap(),
            " 1 | select\n   |       ^"
        );
        assert_eq!(excerpt("select", place(2, 1, 1), 80), None);
        assert_eq!(excerpt("select", place(0, 0, 0), 80), None);
    }

    #[test]
    fn a_statements_place_is_moved_into_its_script() {
        assert_eq!(following("a;\né; ", place(1, 2, 5)), place(2, 5, 5));
        assert_eq!(following("a;\né; ", place(3, 2, 5)), place(4, 2, 5));
    }
}
