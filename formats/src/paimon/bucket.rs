//! The bucket that a writer gives a key, where buckets are fixed in number.

use datafusion::common::ScalarValue;
use trawl_scanner::format::Predicate;

use super::binary_row::{INLINE, WORD, header_bytes};
use super::schema::Schema;
use crate::murmur::murmur3;

const SEED: u32 = 42;
const MOST_KEYS: usize = 1024;

/// The hashes of all the bucket keys that `predicate` allows in files written under `written`, if it
/// allows few.
pub(super) fn hashes(table: &Schema, written: &Schema, predicate: &Predicate) -> Option<Vec<i32>> {
    written
        .option("bucket")?
        .parse::<std::num::NonZeroU32>()
        .ok()?;
    (written.choice("bucket-function.type", &[("default", ())])).ok()?;
    let listed = written.listed("bucket-key").ok()?;
    let columns = if listed.is_empty() {
        written.keys().ok()?
    } else {
        listed
    };
    let mut keys = vec![Vec::new()];
    for column in Some(&columns).filter(|it| !it.is_empty())? {
        let today = table
            .column_of_id(column.id)
            .filter(|it| it.kind == column.kind)?;
        let (values, data_type) = (predicate.one_of(&today.name)?, column.kind.arrow().ok()?);
        if keys.len() * values.len() > MOST_KEYS
            || values.iter().any(|it| it.data_type() != data_type)
        {
            return None;
        }
        let longer = |key| values.iter().map(move |value| [key, &[value][..]].concat());
        keys = keys.iter().map(Vec::as_slice).flat_map(longer).collect();
    }
    keys.iter()
        .map(|key| Some(murmur3(&row(key)?, SEED) as i32))
        .collect()
}

pub(super) fn bucket(hash: i32, buckets: i64) -> i64 {
    (i64::from(hash) % buckets).abs()
}

/// The key as a binary row, for the types that every writer lays out alike.
fn row(key: &[&ScalarValue]) -> Option<Vec<u8>> {
    let header = header_bytes(key.len());
    let mut row = vec![0; header + key.len() * WORD];
    for (at, value) in key.iter().enumerate() {
        let word = match value {
            ScalarValue::Int32(Some(value)) | ScalarValue::Date32(Some(value)) => {
                u64::from(*value as u32).to_le_bytes()
            }
            ScalarValue::Int64(Some(value)) => value.to_le_bytes(),
            ScalarValue::Utf8View(Some(text)) if text.len() < WORD => {
                let mut word = [0; WORD];
                word[..text.len()].copy_from_slice(text.as_bytes());
                word[WORD - 1] = INLINE | text.len() as u8;
                word
            }
            ScalarValue::Utf8View(Some(text)) => {
                let word = (row.len() as u64) << 32 | text.len() as u64;
                row.extend(text.as_bytes());
                row.resize(row.len().next_multiple_of(WORD), 0);
                word.to_le_bytes()
            }
            _ => return None,
        };
        row[header + at * WORD..][..WORD].copy_from_slice(&word);
    }
    Some(row)
}
