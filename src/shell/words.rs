//! Half-typed SQL, which a parser would refuse: what is at the cursor, and which tables it names.

/// Words after which a table is named.
const BEFORE_TABLE: [&str; 7] = [
    "from",
    "join",
    "describe",
    "summarize",
    "table",
    "view",
    "use",
];
/// Words that end a list of tables.
const AFTER_TABLES: [&str; 8] = [
    "select", "where", "group", "order", "having", "qualify", "limit", "window",
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Name,
    /// In single quotes.
    Text,
    Comment,
    Sign,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    kind: Kind,
    start: usize,
    text: &'a str,
    is_open: bool,
}

impl Word<'_> {
    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|it| it.eq_ignore_ascii_case(self.text))
    }
}

pub fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of the quoted word that `text` starts with; `None` if it is not closed.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut end = 0;
    while text[end..].starts_with(quote) {
        end += text[end + 1..].find(quote)? + 2;
    }
    Some(end)
}

fn words(sql: &str) -> Vec<Word<'_>> {
    let (mut words, mut rest) = (Vec::new(), sql.trim_start());
    while let Some(first) = rest.chars().next() {
        let (kind, length) = match first {
            '\'' => (Kind::Text, quoted_length(rest, first)),
            '"' => (Kind::Name, quoted_length(rest, first)),
            '-' if rest.starts_with("--") => (Kind::Comment, rest.find('\n')),
            '/' if rest.starts_with("/*") => (Kind::Comment, rest.find("*/").map(|end| end + 2)),
            _ if is_name_part(first) => {
                let after = rest.trim_start_matches(is_name_part);
                (Kind::Name, Some(rest.len() - after.len()))
            }
            _ => (Kind::Sign, Some(first.len_utf8())),
        };
        let text = &rest[..length.unwrap_or(rest.len())];
        words.push(Word {
            kind,
            start: sql.len() - rest.len(),
            text,
            is_open: length.is_none(),
        });
        rest = rest[text.len()..].trim_start();
    }
    words
}

/// What is being typed. It starts at byte `start`, and ends at the cursor.
#[derive(Debug, PartialEq)]
pub enum Typing<'a> {
    Path {
        start: usize,
    },
    /// `within` is what comes before its last dot.
    Table {
        start: usize,
        within: &'a str,
    },
    Expression {
        start: usize,
        is_qualified: bool,
    },
    Comment,
}

/// Of the text before the cursor.
pub fn typing(before: &str) -> Typing<'_> {
    let mut words = words(before);
    let start = match words.last().copied() {
        Some(last) if last.is_open && last.kind == Kind::Comment => return Typing::Comment,
        Some(last) if last.is_open && last.kind == Kind::Text => {
            let start = last.start + 1;
            return Typing::Path { start };
        }
        Some(last) if last.kind == Kind::Name && last.end() == before.len() => {
            words.pop();
            last.start
        }
        _ => before.len(),
    };
    words.retain(|word| word.kind != Kind::Comment);
    let (mut earlier, mut first) = (&words[..], start);
    while let [rest @ .., name, dot] = earlier
        && dot.text == "."
    {
        (earlier, first) = (rest, name.start);
    }
    match table_positions(earlier).last() == Some(&earlier.len()) {
        true => Typing::Table {
            within: before[first..start].trim_end().trim_end_matches('.'),
            start,
        },
        false => Typing::Expression {
            is_qualified: first < start,
            start,
        },
    }
}

/// Where in `words` a table is due.
fn table_positions(words: &[Word]) -> Vec<usize> {
    // For each open bracket, whether a list of tables is under way in it.
    let (mut lists, mut positions) = (vec![false], Vec::new());
    for (at, word) in words.iter().enumerate() {
        let depth = lists.len() - 1;
        match word.text {
            "(" | "[" | "{" => lists.push(false),
            ")" | "]" | "}" if depth > 0 => lists.truncate(depth),
            ";" => lists = vec![false],
            "," if lists[depth] => positions.push(at + 1),
            _ if word.is_any(&BEFORE_TABLE) => {
                lists[depth] = true;
                positions.push(at + 1);
            }
            _ if word.is_any(&AFTER_TABLES) => lists[depth] = false,
            _ => {}
        }
    }
    positions
}

/// The text of each table, path and table function in `sql`.
pub fn relations(sql: &str) -> Vec<&str> {
    let mut words = words(sql);
    words.retain(|word| word.kind != Kind::Comment && !word.is_open);
    let relation = |at: usize| {
        let words = &words[at..];
        Some(&sql[words.first()?.start..words[relation_length(words)? - 1].end()])
    };
    (table_positions(&words).into_iter().filter_map(relation)).collect()
}

fn relation_length(words: &[Word]) -> Option<usize> {
    match words {
        [first, ..] if first.kind == Kind::Text => Some(1),
        [first, ..] if first.kind != Kind::Name || first.is_any(&AFTER_TABLES) => None,
        [_, dot, rest @ ..] if dot.text == "." => Some(2 + relation_length(rest)?),
        [_, open, ..] if open.text == "(" => {
            let mut depth = 0;
            let closes = |word: &Word| {
                depth += i32::from(word.text == "(") - i32::from(word.text == ")");
                word.text == ")" && depth == 0
            };
            words.iter().position(closes).map(|last| last + 1)
        }
        [] => None,
        _ => Some(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_typed_is_told_from_the_words_before_it() {
        let table = |start, within| Typing::Table { start, within };
        let expression = |start, is_qualified| Typing::Expression {
            start,
            is_qualified,
        };
        for (before, expected) in [
            ("", expression(0, false)),
            ("select 'it''s', 名", expression(16, false)),
            ("select t.\"Trip d", expression(9, true)),
            ("from a where x in (1, ", expression(22, false)),
            ("from a wh", expression(7, false)),
            ("from ", table(5, "")),
            ("from a, f(1, 2), lake.db.t", table(25, "lake.db")),
            ("from a JOIN /* x */ lake.", table(25, "lake")),
            ("from read_files('it''s/a", Typing::Path { start: 17 }),
            ("select -- it's", Typing::Comment),
        ] {
            assert_eq!(typing(before), expected, "{before}");
        }
    }

    #[test]
    fn relations_are_found_in_sql_that_does_not_parse() {
        let sql = "select a, from 'a b' x, (select 1, 2 from lake.\"D b\".t) \
            join read_files(['p'], n => (1)) on where y, z from f( from 'open";
        assert_eq!(
            relations(sql),
            ["'a b'", "lake.\"D b\".t", "read_files(['p'], n => (1))"]
        );
    }
}
