//! DataFusion's messages in a user's words, with SQL's names for types.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use regex::Regex;

use crate::plan::types::sql_name;

pub(crate) const UNSUPPORTED_SUBQUERY: &str =
    "this use of the outer query's columns in a subquery is not supported; write it as a join";

/// The first pattern that matches gives the message. Groups called `types` are respelt.
const REWORDINGS: &[(&str, &str)] = &[
    (
        r"(?s)Function '(\w+)' expects (\d+) arguments but received (\d+)\. No function",
        "$1 needs $2 argument(s), not $3",
    ),
    (
        r"(?s)No function matches the given name and argument types '(?<name>\w+)(?<types>\(.*\))'\. You",
        "$name cannot take the arguments $types",
    ),
    (
        r"(?s)Function '(\w+)' failed to match any signature",
        "$1 cannot take these arguments",
    ),
    (
        r"Cannot (?:coerce arithmetic expression|get result type for \w+ operation|infer common \w+ type for [\w ]+ operation) (?<types>.*?)(?: to valid types|: |$)",
        "there is no operator for $types; cast one side",
    ),
    (
        r"Unsupported CAST from (?<types>.*)",
        "there is no cast from $types",
    ),
    (
        r"Cannot automatically convert (?<types>.*)",
        "there is no cast from $types",
    ),
    (
        r"(?s)Cannot cast string (?<text>'.*') to value of (?<types>.*) type",
        "cannot cast $text to $types",
    ),
    (
        r#"Column in ([A-Z ]+) must be in GROUP BY.*? column "(.*?)" must appear"#,
        "column $2 in $1 must be in GROUP BY, or inside an aggregate function",
    ),
    (
        r"Order by column out of bounds, specified: (\d+), max: (\d+)",
        "ORDER BY $1 is not among the result's $2 column(s)",
    ),
    (
        r"Cannot create filter with non-boolean predicate .* returning (?<types>.*)",
        "a condition must be a BOOLEAN, not $types",
    ),
    (
        r"Incompatible inputs for Union: Previous inputs were of (?<types>.*) on column",
        "the sides of a UNION disagree: the first has $types",
    ),
    (
        r"Failed to coerce (?<types>then .* and else .*) to common types",
        "the results of a CASE have no common type: $types",
    ),
    (
        r"Cannot access field at argument \d+: type (?<types>.*) is not Struct",
        "a value of type $types has no fields",
    ),
    (
        r"^Field (.*) not found in struct",
        "the struct has no field $1",
    ),
    (
        r"expression \((?:ScalarSubquery|InSubquery|Exists|OuterReferenceColumn)\)",
        UNSUPPORTED_SUBQUERY,
    ),
    (
        r"^Multiple recursive references to the same CTE",
        "a recursive CTE can read itself only once, and a subquery can use its columns only in a filter or an aggregate of equal rows",
    ),
    (
        r"expression \(WindowFunction\)",
        "a window function cannot stand here; to filter on one, write QUALIFY",
    ),
    (
        r"`retract_batch` is not implemented: (\w+)",
        "$1 over a frame whose start moves is not supported",
    ),
    (
        r"There is only support Literal types for field at idx",
        "this argument of a window function must be a constant",
    ),
    (
        r"^Invalid window frame: start bound .* cannot be larger",
        "a window's frame cannot start after its end",
    ),
    (
        r"^QUALIFY clause requires window functions",
        "QUALIFY must test a window function, or an alias of one that is no column's name",
    ),
    (
        r"Unsupported LIMIT expression",
        "LIMIT and OFFSET take a constant",
    ),
    (
        r"^Can't cast value (?<value>\S+) to type (?<types>.*)",
        "cannot cast $value to $types",
    ),
    (
        r"^#complement takes \(BIGINT\), not \((.*)\)",
        "~ takes an integer of at most 64 bits, not $1",
    ),
    (
        r"^In an aggregate with DISTINCT, ORDER BY",
        "an aggregate with DISTINCT can be ordered only by its argument",
    ),
    (
        r"(?s)^Plan: .* does not satisfy (\w+) requirements",
        "internal error: the optimizer lost the $1 of the rows",
    ),
];

pub(super) fn reword(message: String) -> String {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile = |(pattern, text)| Some((Regex::new(pattern).ok()?, text));
        REWORDINGS.iter().copied().filter_map(compile).collect()
    });
    let reworded = PATTERNS.iter().find_map(|(pattern, text)| {
        let found = pattern.captures(&message)?;
        let types = found.name("types").map(|types| in_sql(types.as_str()));
        let text = text.replace("$types", &types.unwrap_or_default().replace('$', "$$"));
        let mut reworded = String::new();
        found.expand(&text, &mut reworded);
        Some(reworded)
    });
    reworded.unwrap_or(message)
}

/// `text` with each of Arrow's types, such as `List(Int32)`, as SQL writes it.
fn in_sql(mut text: &str) -> String {
    let mut respelt = String::new();
    while let Some(start) = text.find(|c: char| c.is_ascii_uppercase()) {
        respelt += &text[..start];
        text = &text[start..];
        let mut open = 0;
        let ends = |c: char| {
            let is_outside = open == 0;
            open += i32::from(c == '(') - i32::from(c == ')');
            is_outside && c != '(' && !c.is_ascii_alphanumeric()
        };
        let (name, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
        respelt += &(name.parse::<DataType>()).map_or(name.to_owned(), |found| sql_name(&found));
        text = rest;
    }
    respelt + text
}
