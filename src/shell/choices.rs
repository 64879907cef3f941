//! What is shown below the entry when Tab has several candidates.
//!
//! The line editor can list them itself, but then erases its list if the entry has several lines.

use trawl_output::cut;
use unicode_width::UnicodeWidthStr;

const MOST_LINES: usize = 8;
const GAP: usize = 2;

/// The start that all `candidates` share, whatever its case, as the first spells it.
pub fn shared_start(candidates: &[String]) -> &str {
    let Some((first, others)) = candidates.split_first() else {
        return "";
    };
    others.iter().fold(first.as_str(), |shared, other| {
        let mut other = other.chars();
        let differs = |c: char| other.next().is_none_or(|it| !it.eq_ignore_ascii_case(&c));
        &shared[..shared.find(differs).unwrap_or(shared.len())]
    })
}

/// Lines narrower than `width`, each after a line feed.
pub fn listed(candidates: &[String], width: usize) -> String {
    let room = width.saturating_sub(GAP).max(1);
    let names = candidates.iter();
    let names: Vec<_> = (names.map(|it| cut(it.trim_end_matches(['\'', '(']), room))).collect();
    let cell = names.iter().map(|it| it.width()).max().unwrap_or(0) + GAP;
    let across = (width / cell).max(1);
    let mut list = String::new();
    for line in names.chunks(across).take(MOST_LINES) {
        let padded = |name: &str| name.to_owned() + &" ".repeat(cell - name.width());
        let line: String = line.iter().map(|name| padded(name)).collect();
        list.extend(["\n", line.trim_end()]);
    }
    if let more @ 1.. = names.len().saturating_sub(across * MOST_LINES) {
        list += &format!("\n… and {more} more");
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_start_ignores_case_and_splits_no_character() {
        let shared = |names: [&str; 2]| shared_start(&names.map(str::to_owned)).to_owned();
        assert_eq!(shared(["TripId", "trip_end"]), "Trip");
        assert_eq!(shared(["東京", "東亰"]), "東");
        assert_eq!(shared(["dates", "date"]), "date");
    }

    #[test]
    fn a_long_list_says_how_much_it_leaves_out() {
        let names: Vec<_> = (10..30).map(|n| format!("f{n}(")).collect();
        let list = listed(&names, 12);
        assert!(list.starts_with("\nf10  f11\nf12  f13\n"), "{list}");
        assert!(list.ends_with("\nf24  f25\n… and 4 more"), "{list}");
    }
}
