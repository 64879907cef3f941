//! What Tab offers.

use clap::ValueEnum;
use trawl_output::{TextFormat, printable};

use super::command::COMMANDS;
use super::look_up::{LookUp, Question};
use super::words::{Typing, is_name_part, relations, typing};

/// Those that are worth a Tab; the parser knows a thousand more.
const KEYWORDS: &str = "all alter analyze and as asc between bigint boolean by case cast catalog \
    catalogs columns copy create cross current_date current_timestamp database databases date \
    decimal desc describe distinct double drop else end except exclude exists explain external \
    false fetch filter first following from full grant group having ilike in inner integer \
    intersect interval is join kill last left like limit location not null nulls offset on options \
    or order outer over partition preceding properties qualify recursive replace reset revoke right \
    rows select set show summarize table tables temporary then timestamp timestamptz true try_cast \
    unbounded union unnest use using values varchar view when where window with";

const TABLE_FUNCTIONS: [&str; 13] = [
    "generate_series(",
    "list_files(",
    "parquet_metadata(",
    "parquet_schema(",
    "range(",
    "read_csv(",
    "read_delta(",
    "read_files(",
    "read_iceberg(",
    "read_json(",
    "read_paimon(",
    "read_parquet(",
    "read_tsfile(",
];

/// Those that cannot name a column without quotes.
const RESERVED: [&str; 16] = [
    "all", "case", "distinct", "end", "false", "from", "group", "having", "limit", "not", "null",
    "order", "select", "true", "where", "with",
];

pub struct Completion {
    look_up: LookUp,
    functions: Vec<String>,
}

impl Completion {
    pub fn new(look_up: LookUp, functions: Vec<String>) -> Self {
        Self { look_up, functions }
    }

    pub fn forget(&self) {
        self.look_up.forget();
    }

    /// What may take the place of the text from the returned byte up to `cursor`.
    pub fn candidates(&self, text: &str, cursor: usize) -> (usize, Vec<String>) {
        let before = &text[..cursor];
        let (start, mut found) = match typing(before) {
            _ if before.starts_with('.') => self.of_command(before),
            Typing::Comment => (cursor, Vec::new()),
            Typing::Path { start } => {
                let closing = if text[cursor..].starts_with('\'') {
                    ""
                } else {
                    "'"
                };
                self.paths(before, start, Some(closing))
            }
            Typing::Table { start, within } => (start, self.tables(within, &before[start..])),
            Typing::Expression {
                start,
                is_qualified,
            } => {
                // An open quote would swallow the rest of the statement.
                let around = format!("{}_ {}", &text[..start], &text[cursor..]);
                let typed = &before[start..];
                let mut found = self.columns(&around, typed);
                if !is_qualified && !typed.is_empty() {
                    found.extend(self.language(typed));
                }
                (start, found)
            }
        };
        // A name from a file must not command the terminal.
        found.retain(|name| printable(name) == *name && !name.contains('\n'));
        found.sort();
        found.dedup();
        (start, found)
    }

    fn of_command(&self, before: &str) -> (usize, Vec<String>) {
        let Some((name, typed)) = before.split_once(' ') else {
            return (0, matching(COMMANDS.map(|command| command.0), before));
        };
        let start = name.len() + 1;
        let formats = TextFormat::value_variants().iter();
        let formats = formats.filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned()));
        match name {
            ".read" => self.paths(before, start, None),
            ".mode" => (start, matching(formats, typed)),
            ".timer" => (start, matching(["on", "off"], typed)),
            _ => (start, Vec::new()),
        }
    }

    /// `closing` follows the name of a file in SQL's quotes; without it, the path is a command's.
    fn paths(&self, before: &str, start: usize, closing: Option<&str>) -> (usize, Vec<String>) {
        let path = &before[start..];
        let (folder, typed) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
        let question = match closing {
            Some(_) => Question::Entries(folder.replace("''", "'")),
            None => Question::OnDisk(folder.to_owned()),
        };
        let written = |name: String| match closing {
            Some(_) if name.ends_with('/') => name.replace('\'', "''"),
            Some(closing) => name.replace('\'', "''") + closing,
            None => name,
        };
        let names = self.look_up.answers([question]).concat().into_iter();
        let is_wanted =
            |name: &String| name.starts_with(typed) && !(typed.is_empty() && name.starts_with('.'));
        let names = names.map(written).filter(is_wanted);
        (start + folder.len(), names.collect())
    }

    fn tables(&self, within: &str, typed: &str) -> Vec<String> {
        let (tables, above) = match within {
            "" => ("SHOW TABLES".to_owned(), "SHOW CATALOGS".to_owned()),
            _ => (
                format!("SHOW TABLES FROM {within}"),
                format!("SHOW DATABASES FROM {within}"),
            ),
        };
        let mut answers = self.look_up.answers([tables, above].map(Question::Values));
        let mut above = answers.pop().unwrap_or_default();
        let mut found = identifiers(answers.concat(), typed);
        if within.is_empty() {
            above.extend(["information_schema", "system"].map(str::to_owned));
            found.extend(matching(TABLE_FUNCTIONS, typed));
        }
        found.extend(identifiers(above, typed).into_iter().map(|name| name + "."));
        found
    }

    fn columns(&self, sql: &str, typed: &str) -> Vec<String> {
        // What is read from a device is gone, and `-` is the terminal.
        let is_file = |relation: &&str| !relation.contains("/dev/") && !relation.contains("'-'");
        let relations = relations(sql).into_iter().filter(is_file);
        let questions = relations.map(|relation| Question::Columns(relation.to_owned()));
        identifiers(self.look_up.answers(questions).concat(), typed)
    }

    /// Keywords and functions, in capitals if that is how `typed` is.
    fn language(&self, typed: &str) -> Vec<String> {
        let keywords = || KEYWORDS.split_whitespace();
        let functions = (self.functions.iter())
            .filter(|name| keywords().all(|keyword| keyword != *name))
            .map(|name| format!("{name}("));
        let mut found = matching(keywords(), typed);
        found.extend(matching(functions, typed));
        if !typed.contains(char::is_lowercase) {
            found
                .iter_mut()
                .for_each(|word| word.make_ascii_uppercase());
        }
        found
    }
}

fn matching(names: impl IntoIterator<Item = impl Into<String>>, typed: &str) -> Vec<String> {
    let typed = typed.to_lowercase();
    let names = names.into_iter().map(Into::<String>::into);
    (names.filter(|name| name.to_lowercase().starts_with(&typed))).collect()
}

/// Those of `names` that `typed` begins, in quotes if they need them or if it has one.
fn identifiers(names: Vec<String>, typed: &str) -> Vec<String> {
    let written = |name: String| {
        let is_plain = name.chars().all(is_name_part)
            && name.starts_with(|c: char| !c.is_numeric())
            && !RESERVED.contains(&name.to_lowercase().as_str());
        match is_plain && !typed.starts_with('"') {
            true => name,
            false => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    };
    let found = matching(names, typed.trim_matches('"'));
    found.into_iter().map(written).collect()
}
