//! Paths into a document: JSONPath (`$.a[0]`), a JSON pointer (`/a/0`), or one key or index.

use datafusion::common::{Result, exec_err};
use jiter::{Jiter, JiterResult, Peek};

/// Each step is a level of recursion.
const MAX_STEPS: usize = 100;

enum Step {
    Key(String),
    /// From the end if it is negative.
    Index(i64),
    /// A pointer's step, which suits an object and may suit an array.
    Either(String, Option<i64>),
    EveryMember,
    EveryElement,
}

pub(super) struct Path(Vec<Step>);

pub(super) fn reader(json: &str) -> Jiter<'_> {
    Jiter::new(json.as_bytes()).with_allow_inf_nan()
}

impl Path {
    pub fn root() -> Self {
        Self(Vec::new())
    }

    pub fn index(index: i64) -> Self {
        Self(vec![Step::Index(index)])
    }

    pub fn parse(text: &str) -> Result<Self> {
        let steps = if let Some(steps) = text.strip_prefix('$') {
            json_path(steps)
        } else if text.is_empty() || text.starts_with('/') {
            Some(text.split('/').skip(1).map(pointer_step).collect())
        } else {
            Some(vec![Step::Key(text.to_owned())])
        };
        match steps {
            Some(steps) if steps.len() <= MAX_STEPS => Ok(Self(steps)),
            Some(_) => exec_err!("a JSON path has more than {MAX_STEPS} steps"),
            None => exec_err!(
                "the JSON path '{text}' is malformed or unsupported; write one such as '$.a[0].\"b c\"' or '$.a[*]'"
            ),
        }
    }

    pub fn has_wildcard(&self) -> bool {
        self.0
            .iter()
            .any(|step| matches!(step, Step::EveryMember | Step::EveryElement))
    }

    /// Sets `found` to the text of each value that the path leads to. All of `json` is checked.
    pub fn find<'j>(&self, json: &'j str, found: &mut Vec<&'j str>) -> JiterResult<()> {
        found.clear();
        let mut reader = reader(json);
        let next = reader.peek()?;
        descend(json, &mut reader, next, &self.0, found)?;
        reader.finish()
    }
}

fn pointer_step(text: &str) -> Step {
    let index = text
        .parse()
        .ok()
        .filter(|index: &i64| *index >= 0 && index.to_string() == text);
    Step::Either(text.replace("~1", "/").replace("~0", "~"), index)
}

fn json_path(mut text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !text.is_empty() {
        let (step, rest) = if let Some(quoted) = text.strip_prefix(".\"") {
            let (key, rest) = quoted
                .split_once('"')
                .filter(|(key, _)| !key.contains('\\'))?;
            (Step::Key(key.to_owned()), rest)
        } else if let Some(key) = text.strip_prefix('.') {
            match key.split_at(key.find(['.', '[']).unwrap_or(key.len())) {
                ("" | "**", _) => return None,
                ("*", rest) => (Step::EveryMember, rest),
                (key, rest) => (Step::Key(key.to_owned()), rest),
            }
        } else {
            match text.strip_prefix('[')?.split_once(']')? {
                ("*", rest) => (Step::EveryElement, rest),
                ("#", rest) => (Step::Index(i64::MAX), rest),
                (index, rest) if index.starts_with("#-") => {
                    (Step::Index(index[1..].parse().ok()?), rest)
                }
                (index, rest) => (Step::Index(index.parse().ok()?), rest),
            }
        };
        steps.push(step);
        text = rest;
    }
    Some(steps)
}

/// Reads the whole of the value that starts with `next`.
fn descend<'j>(
    json: &'j str,
    reader: &mut Jiter<'j>,
    next: Peek,
    steps: &[Step],
    found: &mut Vec<&'j str>,
) -> JiterResult<()> {
    let Some((step, rest)) = steps.split_first() else {
        let start = reader.current_index();
        reader.known_skip(next)?;
        found.push(&json[start..reader.current_index()]);
        return Ok(());
    };
    match (next, step) {
        (Peek::Object, Step::Key(_) | Step::Either(..) | Step::EveryMember) => {
            // Of two members with one name, the first counts.
            let mut is_taken = false;
            let mut is_wanted = |key: &str| match step {
                Step::Key(name) | Step::Either(name, _) => {
                    key == name && !std::mem::replace(&mut is_taken, true)
                }
                _ => true,
            };
            let mut member = reader.known_object()?.map(&mut is_wanted);
            while let Some(wanted) = member {
                let next = reader.peek()?;
                match wanted {
                    true => descend(json, reader, next, rest, found)?,
                    false => reader.known_skip(next)?,
                }
                member = reader.next_key()?.map(&mut is_wanted);
            }
        }
        (Peek::Array, Step::Index(from_end @ ..0)) => {
            let mut elements = Vec::new();
            descend(json, reader, next, &[Step::EveryElement], &mut elements)?;
            if let Some(&element) = elements.iter().rev().nth((-1 - from_end) as usize) {
                let mut reader = self::reader(element);
                let next = reader.peek()?;
                descend(element, &mut reader, next, rest, found)?;
            }
        }
        (Peek::Array, Step::Index(_) | Step::Either(_, Some(_)) | Step::EveryElement) => {
            let (mut element, mut position) = (reader.known_array()?, 0);
            while let Some(next) = element {
                match step {
                    Step::Index(index) | Step::Either(_, Some(index)) if *index != position => {
                        reader.known_skip(next)?
                    }
                    _ => descend(json, reader, next, rest, found)?,
                }
                (element, position) = (reader.array_step()?, position + 1);
            }
        }
        _ => reader.known_skip(next)?,
    }
    Ok(())
}
