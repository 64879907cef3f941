//! Which columns a terminal has room for, and how wide each may be.

use std::borrow::Cow;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

pub(super) const ELLIPSIS: &str = "…";
/// Text is narrowed to this before any column is left out.
const NARROWEST: usize = 12;

/// The widest header line and the widest value of a column.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub header: usize,
    pub values: usize,
    /// Half of a number or a date says nothing.
    pub may_narrow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Slot {
    /// `None` stands for those that are left out.
    pub column: Option<usize>,
    pub width: usize,
}

impl Measure {
    pub fn whole(&self) -> usize {
        self.header.max(self.values)
    }

    fn least(&self) -> usize {
        let narrowed = self.whole().min(NARROWEST);
        match self.may_narrow {
            true => narrowed,
            false => narrowed.max(self.values),
        }
    }
}

fn line_width(widths: impl Iterator<Item = usize>) -> usize {
    (widths.map(|width| width + 3).sum::<usize>()).saturating_sub(1)
}

/// As many of the first and last columns as `room` holds, and always the first.
pub(super) fn choose(measures: &[Measure], room: usize) -> Vec<Option<usize>> {
    let count = measures.len();
    if count < 2 || line_width(measures.iter().map(Measure::least)) <= room {
        return (0..count).map(Some).collect();
    }
    let (mut first, mut last) = (1, 0);
    let mut used = line_width([measures[0].least(), 1].into_iter());
    while first + last + 1 < count {
        let cost = |column: usize| measures[column].least() + 3;
        let (next, next_last) = (cost(first), cost(count - last - 1));
        let (has_room, has_room_last) = (used + next <= room, used + next_last <= room);
        if has_room_last && (last < first || !has_room) {
            (last, used) = (last + 1, used + next_last);
        } else if has_room {
            (first, used) = (first + 1, used + next);
        } else {
            break;
        }
    }
    let (first, last) = ((0..first).map(Some), (count - last..count).map(Some));
    first.chain([None]).chain(last).collect()
}

/// Narrows the widest of `chosen` until they fit: text first, and the rest only if it must.
pub(super) fn slots(measures: &[Measure], chosen: &[Option<usize>], room: usize) -> Vec<Slot> {
    let slot = |&column: &Option<usize>| Slot {
        column,
        width: column.map_or(1, |column| measures[column].whole().min(room)),
    };
    let mut slots: Vec<_> = chosen.iter().map(slot).collect();
    let least = |slot: &Slot| slot.column.map_or(1, |column| measures[column].least());
    for _ in room..line_width(slots.iter().map(|slot| slot.width)) {
        let narrowable = slots.iter_mut().filter(|slot| slot.width > 1);
        match narrowable.max_by_key(|slot| (slot.width > least(slot), slot.width)) {
            Some(widest) => widest.width -= 1,
            None => break,
        }
    }
    slots
}

/// The longest start of `text` that is at most `width` wide, and splits no character or emoji.
fn start(text: &str, width: usize) -> &str {
    let mut used = 0;
    let mut graphemes = text.grapheme_indices(true);
    let beyond = graphemes.find(|(_, grapheme)| {
        used += grapheme.width();
        used > width
    });
    beyond.map_or(text, |(end, _)| &text[..end])
}

/// One line of `text` within `width` cells of a terminal, ending in `…` if that is not all of it.
pub fn cut(text: &str, width: usize) -> Cow<'_, str> {
    match text.width() <= width {
        true => text.into(),
        false => format!("{}{ELLIPSIS}", start(text, width.saturating_sub(1))).into(),
    }
}

/// One line as several of at most `width`, which end after a space where one is near.
pub(super) fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    loop {
        let line = match start(text, width) {
            "" => text.graphemes(true).next().unwrap_or_default(),
            line if line.len() == text.len() => line,
            line => match line.rfind(' ') {
                Some(space) if space > line.len() / 2 => &line[..=space],
                _ => line,
            },
        };
        lines.push(line);
        text = &text[line.len()..];
        if text.is_empty() {
            return lines;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measures(widths: &[(usize, bool)]) -> Vec<Measure> {
        let measure = |&(values, may_narrow): &(usize, bool)| Measure {
            header: 1,
            values,
            may_narrow,
        };
        widths.iter().map(measure).collect()
    }

    #[test]
    fn the_widest_text_is_narrowed_and_numbers_stay_whole() {
        let measures = measures(&[(20, false), (500, true), (15, true)]);
        let widths = |room| {
            let slots = slots(&measures, &choose(&measures, room), room);
            slots.iter().map(|slot| slot.width).collect::<Vec<_>>()
        };
        assert_eq!(widths(80), [20, 37, 15]);
        assert_eq!(widths(52), [20, 12, 12]);
        assert_eq!(widths(51), [20, 1, 15]);
    }

    #[test]
    fn any_room_is_kept_to() {
        let measures = measures(&[(40, false), (3, true), (90, true), (10, false), (0, true)]);
        for room in 7..200 {
            let slots = slots(&measures, &choose(&measures, room), room);
            assert!(line_width(slots.iter().map(|slot| slot.width)) <= room);
            assert_eq!(slots[0].column, Some(0));
        }
    }

    #[test]
    fn no_wide_character_or_emoji_is_split() {
        assert_eq!(cut("東京都渋谷区", 6), "東京…");
        assert_eq!(cut("👨‍👩‍👧👨‍👩‍👧👨‍👩‍👧", 5), "👨‍👩‍👧👨‍👩‍👧…");
        assert_eq!(cut("e\u{301}e\u{301}", 2), "e\u{301}e\u{301}");
        assert_eq!(wrap("a東京都", 4), ["a東", "京都"]);
        assert_eq!(wrap("one two three", 10), ["one two ", "three"]);
        assert_eq!(wrap("東京", 1), ["東", "京"]);
    }
}
