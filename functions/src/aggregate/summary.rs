//! Quantiles, the mode and the histogram of each of a batch of lists.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, ListArray, MapArray,
    StructArray, UInt32Array, make_comparator,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, sort_to_indices, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Fields, Float64Type, Int64Type};
use datafusion::common::Result;

use crate::order::sort_key;
use crate::scalar::convert;

#[derive(Debug)]
pub(super) enum Summary {
    Quantiles {
        /// Each with whether it counts from the greatest value.
        fractions: Vec<(f64, bool)>,
        is_list: bool,
        interpolates: bool,
    },
    /// Of values that are equally frequent, the least.
    Mode,
    Histogram,
}

fn entry_fields(key: &DataType) -> Fields {
    vec![
        Field::new("key", key.clone(), false),
        Field::new("value", DataType::Int64, true),
    ]
    .into()
}

pub(super) fn entry_field(key: &DataType) -> FieldRef {
    Arc::new(Field::new_struct("entries", entry_fields(key), false))
}

/// Where a quantile lies among a group's sorted values: between two, and how near to the second.
fn position(
    count: usize,
    (fraction, is_descending): (f64, bool),
    interpolates: bool,
) -> ([usize; 2], f64) {
    let exact = match interpolates {
        true => (count - 1) as f64 * fraction,
        // The product of 100 and 0.07 is a little over 7.
        false => {
            (count as f64 * fraction * (1.0 - 4.0 * f64::EPSILON))
                .ceil()
                .max(1.0)
                - 1.0
        }
    };
    let ranks = [exact.floor(), exact.ceil()].map(|rank| (rank as usize).min(count - 1));
    (
        ranks.map(|rank| {
            if is_descending {
                count - 1 - rank
            } else {
                rank
            }
        }),
        exact.fract(),
    )
}

/// A group's values, as indices among those of all groups.
struct Group<'a> {
    /// Those of all groups.
    keys: &'a ArrayRef,
    members: Vec<u32>,
    is_sorted: bool,
}

impl Group<'_> {
    fn sorted(&mut self) -> Result<&[u32]> {
        if !self.is_sorted {
            let values = take(self.keys, &UInt32Array::from(self.members.clone()), None)?;
            let order = sort_to_indices(&values, None, None)?;
            self.members = order
                .values()
                .iter()
                .map(|&at| self.members[at as usize])
                .collect();
            self.is_sorted = true;
        }
        Ok(&self.members)
    }

    /// Numbers need not be sorted to find one of them.
    fn nth(&mut self, rank: usize) -> Result<u32> {
        let values = self.keys;
        Ok(
            if let Some(doubles) = values.as_primitive_opt::<Float64Type>() {
                let doubles = doubles.values();
                *self
                    .members
                    .select_nth_unstable_by(rank, |a, b| {
                        doubles[*a as usize].total_cmp(&doubles[*b as usize])
                    })
                    .1
            } else if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
                let integers = integers.values();
                *self
                    .members
                    .select_nth_unstable_by_key(rank, |at| integers[*at as usize])
                    .1
            } else {
                self.sorted()?[rank]
            },
        )
    }
}

impl Summary {
    pub fn of(&self, lists: &ListArray) -> Result<ArrayRef> {
        let (values, nulls) = (lists.values(), lists.values().logical_nulls());
        let ranks = &sort_key(values)?;
        let groups = lists.offsets().windows(2).enumerate().map(|(row, ends)| {
            let is_member = |at: &u32| {
                lists.is_valid(row) && nulls.as_ref().is_none_or(|it| it.is_valid(*at as usize))
            };
            Group {
                keys: ranks,
                members: (ends[0] as u32..ends[1] as u32).filter(is_member).collect(),
                is_sorted: false,
            }
        });
        match self {
            Self::Quantiles {
                fractions,
                is_list,
                interpolates,
            } => {
                let (mut bounds, mut weights, mut valid) =
                    ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
                for mut group in groups {
                    let count = group.members.len();
                    valid.push(count > 0);
                    for fraction in fractions {
                        let found = (count > 0).then(|| position(count, *fraction, *interpolates));
                        for (side, bounds) in bounds.iter_mut().enumerate() {
                            bounds
                                .push(found.map(|(ranks, _)| group.nth(ranks[side])).transpose()?);
                        }
                        weights.push(found.map_or(0.0, |(_, weight)| weight));
                    }
                }
                let [low, high] =
                    bounds.map(|bounds| take(values, &UInt32Array::from(bounds), None));
                let results = if *interpolates {
                    interpolate(&low?, &high?, &weights)?
                } else {
                    low?
                };
                if !is_list {
                    return Ok(results);
                }
                let item = Arc::new(Field::new_list_field(results.data_type().clone(), true));
                let ends = OffsetBuffer::from_lengths(valid.iter().map(|_| fractions.len()));
                Ok(Arc::new(ListArray::try_new(
                    item,
                    ends,
                    results,
                    Some(valid.into()),
                )?))
            }
            Self::Mode | Self::Histogram => {
                let compare = make_comparator(ranks, ranks, SortOptions::default())?;
                let (mut modes, mut keys, mut counts, mut sizes) =
                    (Vec::new(), Vec::new(), Vec::new(), Vec::new());
                for mut group in groups {
                    let runs = group
                        .sorted()?
                        .chunk_by(|a, b| compare(*a as usize, *b as usize).is_eq());
                    if matches!(self, Self::Mode) {
                        modes.push(runs.rev().max_by_key(|run| run.len()).map(|run| run[0]));
                        continue;
                    }
                    let before = keys.len();
                    for run in runs {
                        keys.push(run[0]);
                        counts.push(run.len() as i64);
                    }
                    sizes.push(keys.len() - before);
                }
                if matches!(self, Self::Mode) {
                    return Ok(take(values, &UInt32Array::from(modes), None)?);
                }
                let columns = vec![
                    take(values, &UInt32Array::from(keys), None)?,
                    Arc::new(Int64Array::from(counts)),
                ];
                let entries =
                    StructArray::try_new(entry_fields(values.data_type()), columns, None)?;
                let valid = NullBuffer::from_iter(sizes.iter().map(|size| *size > 0));
                let ends = OffsetBuffer::from_lengths(sizes);
                Ok(Arc::new(MapArray::try_new(
                    entry_field(values.data_type()),
                    ends,
                    entries,
                    Some(valid),
                    false,
                )?))
            }
        }
    }
}

/// Decimals are cut towards zero, and times are rounded.
fn interpolate(low: &ArrayRef, high: &ArrayRef, weights: &[f64]) -> Result<ArrayRef> {
    let (data_type, nulls) = (low.data_type(), low.nulls().cloned());
    let as_type = |wide: DataType| {
        Ok::<_, datafusion::common::DataFusionError>((convert(low, &wide)?, convert(high, &wide)?))
    };
    let results: ArrayRef = if data_type.is_floating() {
        let (low, high) = as_type(DataType::Float64)?;
        let pairs = low
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .zip(high.as_primitive::<Float64Type>().values());
        let between = |((low, high), weight): ((&f64, &f64), &f64)| {
            if low == high {
                *low
            } else {
                low * (1.0 - weight) + high * weight
            }
        };
        Arc::new(Float64Array::new(
            pairs.zip(weights).map(between).collect(),
            nulls,
        ))
    } else if data_type.is_decimal() {
        let pairs = low
            .as_primitive::<Decimal128Type>()
            .values()
            .iter()
            .zip(high.as_primitive::<Decimal128Type>().values());
        let between =
            |((low, high), weight): ((&i128, &i128), &f64)| match low.abs().max(high.abs())
                < 1 << f64::MANTISSA_DIGITS
            {
                true => (*low as f64 + (high - low) as f64 * weight) as i128,
                false => low.saturating_add(((*high as f64 - *low as f64) * weight) as i128),
            };
        Arc::new(
            Decimal128Array::new(pairs.zip(weights).map(between).collect(), nulls)
                .with_data_type(data_type.clone()),
        )
    } else {
        let (low, high) = as_type(DataType::Int64)?;
        let pairs = low
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .zip(high.as_primitive::<Int64Type>().values());
        let between = |((low, high), weight): ((&i64, &i64), &f64)| {
            low.saturating_add((high.saturating_sub(*low) as f64 * weight).round() as i64)
        };
        let ticks = Int64Array::new(pairs.zip(weights).map(between).collect(), nulls);
        // A cast would take the ticks of an instant for a time on the wall clock.
        arrow::array::make_array(
            ticks
                .into_data()
                .into_builder()
                .data_type(data_type.clone())
                .build()?,
        )
    };
    convert(&results, data_type)
}
