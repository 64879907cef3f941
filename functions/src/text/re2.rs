//! Patterns in RE2's syntax, which is DuckDB's, compiled by the `regex` crate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::Regex;

/// What a thread keeps compiled between batches.
const CACHED_PATTERNS: usize = 16;

thread_local! {
    /// A pattern that threads shared would make them contend for its scratch space.
    static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

/// The letters that follow a pattern.
#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    ignore_case: bool,
    is_literal: bool,
    dot_matches_newline: bool,
    pub is_global: bool,
}

impl Options {
    pub fn parse(letters: &str) -> Result<Self, String> {
        let mut options = Self::default();
        for letter in letters.chars() {
            match letter {
                'c' | 'i' => options.ignore_case = letter == 'i',
                'l' => options.is_literal = true,
                'm' | 'n' | 'p' | 's' => options.dot_matches_newline = letter == 's',
                'g' => options.is_global = true,
                ' ' | '\t' | '\n' => {}
                _ => {
                    return Err(format!(
                        "unknown option '{letter}'; the options are c, i, l, m, n, p, s and g"
                    ));
                }
            }
        }
        Ok(options)
    }

    /// `pattern` in the `regex` crate's syntax, with these options in it.
    pub fn apply(self, pattern: &str) -> String {
        let flags = match (self.ignore_case, self.dot_matches_newline) {
            (true, true) => "(?is)",
            (true, false) => "(?i)",
            (false, true) => "(?s)",
            (false, false) => "",
        };
        flags.to_owned()
            + &if self.is_literal {
                regex::escape(pattern)
            } else {
                translate(pattern)
            }
    }
}

pub(super) fn compile(pattern: String) -> Result<Rc<Regex>, regex::Error> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(&pattern) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(Regex::new(&pattern)?);
        if cache.len() == CACHED_PATTERNS {
            cache.clear();
        }
        cache.insert(pattern, regex.clone());
        Ok(regex)
    })
}

/// In RE2, `\d`, `\s`, `\w` and `\b` know only ASCII, classes do not nest or combine, and a brace
/// that starts no repetition stands for itself.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    // Where the members of the open class start in `out`.
    let mut class: Option<usize> = None;
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match (first, class) {
            ('\\', _) => rest = escape(rest, class.is_some(), &mut out),
            ('[', None) => {
                out.push('[');
                if let Some(after) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = after;
                }
                class = Some(out.len());
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class = None;
            }
            ('[', Some(_))
                if rest.starts_with(':')
                    && let Some((name, after)) = rest.split_once(":]") =>
            {
                out.extend(["[", name, ":]"]);
                rest = after;
            }
            ('-', Some(start))
                if out.len() == start
                    || out.ends_with('-') && !out.ends_with(r"\-")
                    || out.ends_with(']') && !out.ends_with(r"\]") =>
            {
                out.push_str(r"\-")
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', first]),
            ('{', None) if !starts_repetition(rest) => out.push_str(r"\{"),
            _ => out.push(first),
        }
    }
    out
}

fn starts_repetition(after_brace: &str) -> bool {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    after_brace.split_once('}').is_some_and(|(inside, _)| {
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        !least.is_empty() && is_number(least) && is_number(most)
    })
}

/// Translates what follows a backslash, and returns the rest.
fn escape<'a>(text: &'a str, in_class: bool, out: &mut String) -> &'a str {
    let Some(letter) = text.chars().next() else {
        out.push('\\');
        return text;
    };
    let rest = &text[letter.len_utf8()..];
    match letter {
        'd' => out.push_str("[0-9]"),
        'D' => out.push_str("[^0-9]"),
        's' => out.push_str(r"[\t\n\f\r ]"),
        'S' => out.push_str(r"[^\t\n\f\r ]"),
        'w' => out.push_str("[0-9A-Za-z_]"),
        'W' => out.push_str("[^0-9A-Za-z_]"),
        'b' if !in_class => out.push_str(r"(?-u:\b)"),
        'B' if !in_class => out.push_str(r"(?-u:\B)"),
        '<' | '>' => out.push(letter),
        'Q' => {
            let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            out.push_str(&regex::escape(quoted));
            return rest;
        }
        'p' | 'P' | 'x'
            if rest.starts_with('{')
                && let Some((inside, rest)) = rest.split_once('}') =>
        {
            out.extend(['\\', letter]);
            out.extend([inside, "}"]);
            return rest;
        }
        _ => out.extend(['\\', letter]),
    }
    rest
}
