//! Numbers the groups of rows whose keys are dictionaries, hashing each distinct key only once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use crate::packed::unpacked;

/// With more combinations of keys than this, rows are hashed one by one.
const MAX_COMBINATIONS: usize = 1 << 17;
const UNSEEN: u32 = u32::MAX;

pub(super) struct Grouping {
    groups: Box<dyn GroupValues>,
    /// The dictionaries that `by_combination` is for.
    dictionaries: Vec<ArrayRef>,
    /// The group of each combination of their keys. NULL is the key after a dictionary's last.
    by_combination: Vec<u32>,
}

impl Grouping {
    pub fn new(keys: SchemaRef) -> Result<Self> {
        Ok(Self {
            groups: new_group_values(keys, &GroupOrdering::None)?,
            dictionaries: Vec::new(),
            by_combination: Vec::new(),
        })
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.groups.size() + 4 * self.by_combination.capacity()
    }

    /// The keys of all groups so far, which are then forgotten.
    pub fn take(&mut self) -> Result<Vec<ArrayRef>> {
        self.dictionaries.clear();
        let keys = self.groups.emit(EmitTo::All)?;
        self.groups.clear_shrink(0);
        Ok(keys)
    }

    /// Fills `numbers` with each row's group. `keys` are dictionaries with 32-bit keys.
    pub fn number(&mut self, keys: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        let Some(combinations) = self.combinations(keys) else {
            return self.hash(keys, numbers);
        };
        let (combinations, known) = (combinations.values(), self.by_combination.as_slice());
        let mut all_seen = true;
        numbers.clear();
        numbers.extend(combinations.iter().map(|combination| {
            let group = known[*combination as usize];
            all_seen &= group != UNSEEN;
            group as usize
        }));
        if all_seen {
            return Ok(());
        }

        let mut first_rows = Vec::new();
        for (row, combination) in (0..).zip(combinations) {
            let group = &mut self.by_combination[*combination as usize];
            if *group == UNSEEN {
                *group = 0;
                first_rows.push(row);
            }
        }
        let first_rows = UInt32Array::from(first_rows);
        let unseen = keys
            .iter()
            .map(|key| take(key, &first_rows, None))
            .collect::<Result<Vec<_>, _>>()?;
        self.hash(&unseen, numbers)?;
        for (row, group) in first_rows.values().iter().zip(numbers.drain(..)) {
            self.by_combination[combinations[*row as usize] as usize] = group as u32;
        }
        numbers.extend(
            combinations
                .iter()
                .map(|combination| self.by_combination[*combination as usize] as usize),
        );
        Ok(())
    }

    fn hash(&mut self, keys: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        self.groups.intern(
            &keys.iter().map(unpacked).collect::<Result<Vec<_>, _>>()?,
            numbers,
        )
    }

    /// Each row's place in `by_combination`, which is reset if the dictionaries are new.
    fn combinations(&mut self, keys: &[ArrayRef]) -> Option<UInt32Array> {
        let keys: Vec<_> = keys
            .iter()
            .map(|key| key.as_dictionary_opt::<UInt32Type>())
            .collect::<Option<_>>()?;
        let count = keys.iter().try_fold(1usize, |count, key| {
            count.checked_mul(key.values().len() + 1)
        });
        let count = count.filter(|count| *count <= MAX_COMBINATIONS)?;
        let dictionaries = keys.iter().map(|key| key.values());
        if self.dictionaries.is_empty()
            || !dictionaries
                .clone()
                .zip(&self.dictionaries)
                .all(|(a, b)| Arc::ptr_eq(a, b))
        {
            self.dictionaries = dictionaries.cloned().collect();
            self.by_combination.clear();
            self.by_combination.resize(count, UNSEEN);
        }
        let mut combinations: Option<UInt32Array> = None;
        for key in keys {
            let null = key.values().len() as u32;
            let digits = match key.keys().null_count() {
                0 => key.keys().clone(),
                _ => {
                    UInt32Array::from_iter_values(key.keys().iter().map(|key| key.unwrap_or(null)))
                }
            };
            combinations = Some(match combinations {
                Some(so_far) => so_far
                    .values()
                    .iter()
                    .zip(digits.values())
                    .map(|(high, low)| high * (null + 1) + low)
                    .collect::<Vec<_>>()
                    .into(),
                None => digits,
            });
        }
        combinations
    }
}
