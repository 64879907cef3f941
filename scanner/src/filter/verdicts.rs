//! What a condition says of each value of a dictionary, applied to its keys.

use arrow::array::{AnyDictionaryArray, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, UInt8Type, UInt16Type, UInt32Type};

use super::bits::{is_set, test_each};
use super::range::ValueRange;

pub(crate) struct Verdicts {
    /// The dictionary that they are for.
    pub(super) values: ArrayRef,
    by_key: ByKey,
    keeps_null: bool,
}

enum ByKey {
    None,
    /// The keys in one range are kept, or those outside it.
    Range {
        range: ValueRange,
        is_inverted: bool,
    },
    /// A bit for each key.
    Table(Vec<u32>),
}

impl Verdicts {
    pub(super) fn new(values: ArrayRef, kept: &BooleanBuffer, keeps_null: bool) -> Self {
        let as_range = |bits: &BooleanBuffer, is_inverted| {
            let mut runs = bits.set_slices();
            let (start, end) = runs.next()?;
            let range = ValueRange::Whole(start as i128, end as i128 - 1);
            runs.next()
                .is_none()
                .then_some(ByKey::Range { range, is_inverted })
        };
        let by_key = match kept.count_set_bits() {
            0 => ByKey::None,
            _ => as_range(kept, false)
                .or_else(|| as_range(&!kept, true))
                .unwrap_or_else(|| {
                    let words = kept.bit_chunks();
                    ByKey::Table(
                        words
                            .iter_padded()
                            .flat_map(|word| [word as u32, (word >> 32) as u32])
                            .collect(),
                    )
                }),
        };
        Self {
            values,
            by_key,
            keeps_null,
        }
    }

    pub fn keep_nothing(&self) -> bool {
        matches!(self.by_key, ByKey::None) && !self.keeps_null
    }

    /// A bit for each row. `None` for keys of a signed type.
    pub(super) fn apply(&self, dictionary: &dyn AnyDictionaryArray) -> Option<BooleanBuffer> {
        let keys = dictionary.keys();
        let kept = match &self.by_key {
            ByKey::None => BooleanBuffer::new_unset(keys.len()),
            ByKey::Range {
                range,
                is_inverted: false,
            } => range.test(keys)?,
            ByKey::Range {
                range,
                is_inverted: true,
            } => !&range.test(keys)?,
            ByKey::Table(words) => match keys.data_type() {
                DataType::UInt8 => look_up(keys.as_primitive::<UInt8Type>().values(), words),
                DataType::UInt16 => look_up(keys.as_primitive::<UInt16Type>().values(), words),
                _ => look_up(keys.as_primitive_opt::<UInt32Type>()?.values(), words),
            },
        };
        Some(match keys.nulls() {
            Some(valid) if self.keeps_null => &kept | &!valid.inner(),
            Some(valid) => &kept & valid.inner(),
            None => kept,
        })
    }
}

fn look_up<K: Copy + Into<u32>>(keys: &[K], words: &[u32]) -> BooleanBuffer {
    test_each(keys, move |key| is_set(words, key.into()))
}
