//! The integer keys of a join's build side, as a bitmap. Its dynamic filter would otherwise look
//! each row up in the join's hash table, which takes many times as long.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type,
    UInt32Type,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use parking_lot::Mutex;
use trawl_resources::{Reservation, Share};

use super::bits::{is_set, test_each};

/// Clearing a sparser bitmap would cost more than building the hash table, and a larger one would
/// miss the processor's caches as often.
const MAX_BITS_PER_KEY: u64 = 1 << 10;
const MAX_BYTES: u64 = 16 << 20;

/// A bit for each integer from the least key to the greatest.
pub struct KeyBitmap {
    least: i64,
    /// The last is zero, and answers for every value out of range.
    words: Vec<u32>,
    memory: Reservation,
}

impl KeyBitmap {
    /// Whether keys of this type can be held.
    pub fn takes(data_type: &DataType) -> bool {
        data_type.is_integer() && *data_type != DataType::UInt64
    }

    /// Of the values that are not NULL. `None` if there are none, if they lie too far apart, or if
    /// `memory` is short.
    pub fn of(keys: &[ArrayRef], memory: &Share) -> Option<Self> {
        let (mut least, mut greatest, mut count) = (i64::MAX, i64::MIN, 0);
        for keys in keys {
            let keys = widened(keys)?;
            least = least.min(min(&keys).unwrap_or(i64::MAX));
            greatest = greatest.max(max(&keys).unwrap_or(i64::MIN));
            count += (keys.len() - keys.null_count()) as u64;
        }
        let last_bit = greatest.abs_diff(least);
        let words = last_bit / 32 + 2;
        if last_bit >= count * MAX_BITS_PER_KEY
            || 4 * words > MAX_BYTES.min(memory.limit_bytes() / 64)
        {
            return None;
        }
        let memory = memory.try_reserve(4 * words).ok()?;
        let mut words = vec![0; words as usize];
        for keys in keys {
            for key in widened(keys)?.iter().flatten() {
                let bit = key.abs_diff(least) as usize;
                words[bit / 32] |= 1 << (bit % 32);
            }
        }
        Some(Self {
            least,
            words,
            memory,
        })
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.memory.bytes()
    }

    /// A bit for each value, whether or not it is NULL. `None` for a type that has no fast test.
    pub(super) fn test(&self, array: &dyn Array) -> Option<BooleanBuffer> {
        Some(match array.data_type() {
            DataType::Int8 => self.test_as::<Int8Type>(array),
            DataType::Int16 => self.test_as::<Int16Type>(array),
            DataType::Int32 => self.test_as::<Int32Type>(array),
            DataType::Int64 => self.test_as::<Int64Type>(array),
            DataType::UInt8 => self.test_as::<UInt8Type>(array),
            DataType::UInt16 => self.test_as::<UInt16Type>(array),
            DataType::UInt32 => self.test_as::<UInt32Type>(array),
            _ => return None,
        })
    }

    fn test_as<T: ArrowPrimitiveType<Native: Into<i64>>>(
        &self,
        array: &dyn Array,
    ) -> BooleanBuffer {
        let (least, words) = (self.least, &self.words[..]);
        test_each(array.as_primitive::<T>().values(), move |value| {
            let bit = value.into().wrapping_sub(least) as u64;
            is_set(words, bit.min(u32::MAX.into()) as u32)
        })
    }
}

fn widened(keys: &ArrayRef) -> Option<Int64Array> {
    let keys = KeyBitmap::takes(keys.data_type()).then(|| cast(keys, &DataType::Int64))?;
    Some(keys.ok()?.as_primitive().clone())
}

/// Where the joins above a scan leave their keys for it, by the id of their dynamic filter.
#[derive(Clone, Default)]
pub struct JoinKeys(Arc<Mutex<HashMap<u64, Arc<KeyBitmap>>>>);

impl JoinKeys {
    /// Says that `filter_id` may drop every row whose key is NULL or not among `keys`. It counts
    /// from when that filter next changes.
    pub fn offer(&self, filter_id: u64, keys: Arc<KeyBitmap>) {
        self.0.lock().insert(filter_id, keys);
    }

    /// Those of `filter`, if the key that it tests is a column's own value.
    pub(super) fn of(&self, filter: &dyn PhysicalExpr) -> Option<Arc<KeyBitmap>> {
        let [key] = filter.children()[..] else {
            return None;
        };
        // A cast that could change a value may also fail, and such a filter is never tested.
        let column = key.downcast_ref().map_or(key, CastExpr::expr);
        let keys = self.0.lock().get(&filter.expression_id()?).cloned();
        keys.filter(|_| column.is::<Column>())
    }
}

impl std::fmt::Debug for JoinKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_set().entries(self.0.lock().keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use arrow::array::UInt64Array;
    use rand::prelude::*;
    use trawl_resources::Budget;

    use super::*;

    fn share(bytes: u64) -> Share {
        Budget::new(bytes).share(bytes)
    }

    fn array(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
        Arc::new(Int64Array::from_iter(values))
    }

    #[test]
    fn it_holds_exactly_its_keys_in_every_type_and_at_every_end() {
        use DataType::*;
        let memory = share(1 << 30);
        let ends = [i64::MIN, i32::MIN.into(), -128, 0, 255, 1 << 32, i64::MAX];
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let (middle, reach) = (ends[seed as usize % 7], random.random_range(1..200));
            let mut near = |middle: i64| middle.saturating_add(random.random_range(-reach..reach));
            let keys: Vec<_> = (0..40).map(|at| (at != 7).then(|| near(middle))).collect();
            let parts = [&keys[..9], &[None], &keys[9..]].map(|part| array(part.to_vec()));
            let bitmap = KeyBitmap::of(&parts, &memory).unwrap();

            let keys: HashSet<_> = keys.into_iter().flatten().collect();
            let aliases = [0, 1 << 32, -1 << 32, i64::MIN].map(|by| middle.wrapping_add(by));
            let places = ends.iter().chain(&aliases).cycle().take(1000);
            let probes = array(places.map(|place| Some(near(*place))));
            for data_type in [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32] {
                let probes = cast(&probes, &data_type).unwrap();
                let found = bitmap.test(&probes).unwrap();
                for (probe, found) in widened(&probes).unwrap().iter().zip(&found) {
                    let is_right = probe.is_none_or(|probe| keys.contains(&probe) == found);
                    assert!(is_right, "seed {seed}: {probe:?} as {data_type}");
                }
            }
        }
        assert_eq!(memory.reserved_bytes(), 0);
    }

    #[test]
    fn there_is_none_without_keys_for_scattered_ones_or_without_memory() {
        let made = |keys: ArrayRef, bytes| KeyBitmap::of(&[keys], &share(bytes)).is_some();
        let spaced = |step: i64| array((0..1000).map(|at| Some(at * step)));
        assert!(made(spaced(1000), 1 << 30));
        assert!(!made(spaced(2000), 1 << 30));
        assert!(!made(spaced(1000), 1 << 20));
        assert!(!made(array([None]), 1 << 30));
        assert!(!made(array([Some(i64::MIN), Some(i64::MAX)]), 1 << 30));
        assert!(!made(
            Arc::new(UInt64Array::from(vec![1, u64::MAX])),
            1 << 30
        ));
    }
}
