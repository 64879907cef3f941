//! Random documents, whole and damaged, beside `serde_json`.

use rand::prelude::*;
use serde_json::{Value, json};

use super::{File, Sizes};
use crate::Request;

const KEYS: [&str; 6] = [
    "a",
    "A",
    "",
    "é\"",
    "b}\n{",
    "a key that is longer than two vectors",
];
const PIECES: [&str; 10] = [
    "x",
    "é",
    "😀",
    "\"",
    "\\",
    "\n",
    "},{",
    "]",
    " ",
    "sixteen letters.",
];

/// Values at one place are mostly of one kind, which `kind` picks.
fn value(rng: &mut StdRng, kind: u64, depth: usize) -> Value {
    let own = if rng.random_bool(0.03) {
        rng.random()
    } else {
        kind
    };
    let below = |branch: usize| StdRng::seed_from_u64(kind ^ branch as u64).random();
    match own % if depth < 4 { 7 } else { 4 } {
        _ if rng.random_bool(0.1) => Value::Null,
        0 => rng.random_bool(0.5).into(),
        1 => (rng.random::<i64>() >> rng.random_range(0..64)).into(),
        2 => (f64::from(rng.random::<i16>()) / 8.0).into(),
        3 => {
            let pieces = (0..rng.random_range(0..8)).map(|_| *PIECES.choose(rng).unwrap());
            pieces.collect::<String>().into()
        }
        4 => ((0..rng.random_range(0..4)).map(|_| value(rng, below(9), depth + 1))).collect(),
        _ => object(rng, kind, depth),
    }
}

fn object(rng: &mut StdRng, kind: u64, depth: usize) -> Value {
    let members = KEYS.iter().enumerate().filter_map(|(at, key)| {
        let kind = StdRng::seed_from_u64(kind ^ at as u64).random();
        (rng.random_bool(0.6)).then(|| (*key, value(rng, kind, depth + 1)))
    });
    members.collect()
}

fn document(rng: &mut StdRng) -> String {
    let (kind, is_pretty) = (rng.random(), rng.random_bool(0.3));
    let records: Vec<_> = (0..rng.random_range(1..12))
        .map(|_| match object(rng, kind, 0) {
            record if is_pretty => format!("{record:#}"),
            record => record.to_string(),
        })
        .collect();
    let text = match *[",", " ,\n", "\n", "\n", "\r\n\r\n", ""]
        .choose(rng)
        .unwrap()
    {
        comma if comma.contains(',') => format!("[{}]\n", records.join(comma)),
        space => records.join(space),
    };
    match rng.random_bool(0.3) {
        true => text.replace('😀', "\\ud83d\\uDE00").replace('é', "\\u00e9"),
        false => text,
    }
}

fn expected(text: &str) -> Option<Vec<Value>> {
    if let Ok(Value::Array(items)) = serde_json::from_str(text) {
        return Some(items);
    }
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values.collect::<Result<_, _>>().ok()
}

/// A missing key is NULL, and a number is the same in any type.
fn same(read: &Value, written: &Value) -> bool {
    match (read, written) {
        (Value::Object(ours), Value::Object(theirs)) => {
            (ours.keys().chain(theirs.keys())).all(|key| same(&read[key], &written[key]))
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| same(a, b))
        }
        (Value::String(decimal), Value::Number(number)) => match number.as_i64() {
            Some(whole) => decimal.split('.').next() == Some(&whole.to_string()),
            None => decimal.parse().ok() == number.as_f64(),
        },
        (Value::Number(ours), Value::Number(theirs)) if ours.is_f64() => {
            ours.as_f64() == theirs.as_f64()
        }
        _ => read == written,
    }
}

fn sizes(rng: &mut StdRng) -> Sizes {
    let mut bytes = || 1 + (rng.random_range(0..8000) >> rng.random_range(0..8));
    Sizes {
        block_bytes: bytes(),
        part_bytes: bytes(),
    }
}

#[test]
fn random_documents_read_as_serde_json_reads_them_in_pieces_of_any_size() {
    for seed in 0..300 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let text = document(rng);
        let threshold = [("map_inference_threshold", ["3", "200"][seed as usize % 2])];
        let file = File::open(&text, &threshold, sizes(rng)).unwrap();
        let (mut request, mut written) = (file.request().unwrap(), expected(&text).unwrap());
        for column in request.columns.extract_if(.., |_| rng.random_bool(0.2)) {
            written
                .iter_mut()
                .for_each(|it| it[&column.name] = Value::Null);
        }
        let (read, written) = (json!(file.rows(&request).unwrap()), json!(written));
        assert!(same(&read, &written), "seed {seed}:\n{read}\n{written}");
    }
}

#[test]
fn a_damaged_document_is_refused_if_serde_json_refuses_it() {
    let mut refused = 0;
    for seed in 0..1000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let whole = document(rng);
        let at = whole.floor_char_boundary(rng.random_range(0..whole.len()));
        let end = whole.ceil_char_boundary(at + rng.random_range(0..3));
        let put = [
            "", "", "\"", "\\", "{", "}", "[", "]", ",", ":", "\n", "-", ".", "\0",
        ];
        let text = [&whole[..at], put.choose(rng).unwrap(), &whole[end..]].concat();
        let mut request = File::open(&whole, &[], sizes(rng))
            .unwrap()
            .request()
            .unwrap();
        request.known = None;
        request.columns.retain(|_| rng.random_bool(0.3));
        let file = File::open(&text, &[], sizes(rng));
        let count = |request: &Request| match &file {
            Ok(file) => file.rows(request).map(|rows| rows.len()),
            Err(fault) => Err(fault.clone()),
        };
        let some = count(&request);
        request.columns.clear();
        let none = count(&request);
        // Half a character is text to no one, but it is JSON.
        let checked = text.replace("\\ud8", "\\u00").replace("\\uD", "\\u0");
        match expected(&checked) {
            None => {
                assert!(some.is_err() && none.is_err(), "seed {seed}: {text}");
                refused += 1;
            }
            Some(rows) if rows.iter().all(Value::is_object) => {
                assert_eq!(none, Ok(rows.len()), "seed {seed}: {text}");
            }
            Some(_) => {}
        }
    }
    assert!(refused > 300);
}
