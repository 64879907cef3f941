//! Partition transforms: which values of a column give a partition's value.

use chrono::NaiveDate;
use serde::Deserialize;

use super::datum::{Datum, SECONDS_A_DAY, per_second};
use super::types::Type;
use crate::murmur::murmur3;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(from = "String")]
pub(super) enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    /// Its values tell partitions apart, and nothing else.
    Unknown,
}

impl From<String> for Transform {
    fn from(name: String) -> Self {
        let name = name.to_lowercase();
        let (name, rest) = name.split_once('[').unwrap_or((&name, ""));
        let number = rest.strip_suffix(']').and_then(|it| it.parse().ok());
        match (name, number.filter(|it| *it > 0)) {
            ("identity", _) => Self::Identity,
            ("bucket", Some(buckets)) => Self::Bucket(buckets),
            ("truncate", Some(width)) => Self::Truncate(width),
            ("year", _) => Self::Year,
            ("month", _) => Self::Month,
            ("day", _) => Self::Day,
            ("hour", _) => Self::Hour,
            ("void", _) => Self::Void,
            _ => Self::Unknown,
        }
    }
}

impl Transform {
    /// Whether it gives NULL for NULL, and for nothing else.
    pub fn keeps_nulls(self) -> bool {
        !matches!(self, Self::Void | Self::Unknown)
    }

    pub fn result_type(self, source: &Type) -> &Type {
        match self {
            Self::Identity | Self::Truncate(_) => source,
            _ => &Type::Int,
        }
    }

    /// Bounds on the values of `source` that it takes to `least` up to `greatest`.
    pub fn source_range(
        self,
        source: &Type,
        least: &Datum,
        greatest: &Datum,
    ) -> Option<[Datum; 2]> {
        match (self, source) {
            (Self::Identity, _) => Some([least.clone(), greatest.clone()]),
            (Self::Truncate(_), Type::Text | Type::Bytes) => {
                Some([least.clone(), past_prefix(greatest.as_bytes()?, source)])
            }
            (Self::Truncate(width), _) => {
                let last = greatest
                    .as_whole::<i128>()?
                    .checked_add(i128::from(width) - 1)?;
                // The least integers wrap round to a partition that reaches past the greatest.
                let reaches_past =
                    |most: i64| (0..i128::from(width)).contains(&(last - 1 - i128::from(most)));
                let may_wrap = !matches!(source, Type::Decimal(..))
                    && (reaches_past(i32::MAX.into()) || reaches_past(i64::MAX));
                (!may_wrap).then(|| [least.clone(), Datum::Whole(last)])
            }
            _ => {
                let (least, greatest): (i32, i32) = (least.as_whole()?, greatest.as_whole()?);
                // Before 1970, old writers were one too high.
                let least = least.checked_sub(i32::from(least <= 0))?;
                let start = self.start(least, source)?;
                let end = self.start(greatest.checked_add(1)?, source)?;
                Some([start, end - 1].map(Datum::Whole))
            }
        }
    }

    /// The first value of a year, month, day or hour, which are counted from 1970.
    fn start(self, ordinal: i32, source: &Type) -> Option<i128> {
        let of_month = |months: i32| {
            let (year, month) = (1970 + months.div_euclid(12), months.rem_euclid(12) as u32);
            let day = NaiveDate::from_ymd_opt(year, month + 1, 1)?;
            Some(i128::from(day.to_epoch_days()) * SECONDS_A_DAY)
        };
        let seconds = match self {
            Self::Year => of_month(ordinal.checked_mul(12)?)?,
            Self::Month => of_month(ordinal)?,
            Self::Day => i128::from(ordinal) * SECONDS_A_DAY,
            Self::Hour => i128::from(ordinal) * 3600,
            _ => return None,
        };
        match source {
            Type::Date if self != Self::Hour => Some(seconds / SECONDS_A_DAY),
            Type::Timestamp { unit, .. } => Some(seconds * per_second(*unit)),
            _ => None,
        }
    }
}

/// A value above all that start with `prefix`.
fn past_prefix(prefix: &[u8], kind: &Type) -> Datum {
    let past = match kind {
        Type::Text => str::from_utf8(prefix).ok().and_then(|text| {
            let raised = |(at, last): (usize, char)| {
                let next = char::from_u32(u32::from(last) + 1)?;
                Some(format!("{}{next}", &text[..at]).into_bytes())
            };
            text.char_indices().rev().find_map(raised)
        }),
        _ => (prefix.iter().rposition(|byte| *byte < u8::MAX))
            .map(|at| [&prefix[..at], &[prefix[at] + 1]].concat()),
    };
    past.map_or(Datum::Null, Datum::Bytes)
}

/// What the bucket transform takes the remainder of.
pub(super) fn bucket_hash(value: &Datum, kind: &Type) -> Option<u32> {
    let long = |value: i64| value.to_le_bytes().to_vec();
    let bytes = match kind {
        Type::Int | Type::Long | Type::Date | Type::Time => long(value.as_whole()?),
        Type::Timestamp { unit, .. } => {
            let per_micro = (per_second(*unit) / 1_000_000) as i64;
            long(value.as_whole::<i64>()?.div_euclid(per_micro))
        }
        Type::Decimal(..) => {
            let unscaled: i128 = value.as_whole()?;
            let spare_bits = unscaled.leading_zeros().max(unscaled.leading_ones()) - 1;
            unscaled.to_be_bytes()[spare_bits as usize / 8..].to_vec()
        }
        Type::Text | Type::Bytes => value.as_bytes()?.to_vec(),
        Type::Uuid => value.as_uuid()?.into_bytes().to_vec(),
        _ => return None,
    };
    Some(murmur3(&bytes, 0) & i32::MAX as u32)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    fn bytes(text: &str) -> Datum {
        Datum::Bytes(text.into())
    }

    #[test]
    fn hashes_are_those_of_the_specification() {
        let stamp = |unit| Type::Timestamp {
            unit,
            is_instant: false,
        };
        let uuid = bytes("f79c3e09-677c-4bbd-a479-3f349cb785e7");
        let (micros, nanos) = (1_510_871_468_000_001, 1_510_871_468_000_001_001);
        for (value, kind, expected) in [
            (Datum::Whole(34), Type::Int, 2_017_239_379),
            (Datum::Whole(1420), Type::Decimal(4, 2), -500_754_589),
            (Datum::Whole(17_486), Type::Date, -653_330_422),
            (Datum::Whole(81_068_000_000), Type::Time, -662_762_989),
            (
                Datum::Whole(micros),
                stamp(TimeUnit::Microsecond),
                -1_207_196_810,
            ),
            (
                Datum::Whole(nanos),
                stamp(TimeUnit::Nanosecond),
                -1_207_196_810,
            ),
            (bytes("iceberg"), Type::Text, 1_210_000_089),
            (uuid, Type::Uuid, 1_488_055_340),
            (Datum::Bytes(vec![0, 1, 2, 3]), Type::Bytes, -188_683_207),
        ] {
            assert_eq!(
                bucket_hash(&value, &kind),
                Some((expected & i32::MAX) as u32)
            );
        }
    }

    #[test]
    fn a_partition_bounds_its_source_unless_it_may_have_wrapped_round() {
        use Transform::*;
        let range =
            |transform: Transform, kind, value| transform.source_range(&kind, &value, &value);
        let wholes = |least, greatest| Some([least, greatest].map(Datum::Whole));
        assert_eq!(range(Month, Type::Date, Datum::Whole(1)), wholes(31, 58));
        assert_eq!(range(Year, Type::Date, Datum::Whole(0)), wholes(-365, 364));
        assert_eq!(
            range(Truncate(10), Type::Int, Datum::Whole(-10)),
            wholes(-10, -1)
        );
        let wrapped = Datum::Whole(i32::MIN.wrapping_sub(2).into());
        assert_eq!(range(Truncate(10), Type::Long, wrapped), None);
        let prefixed = range(Truncate(2), Type::Text, bytes("a\u{10ffff}"));
        assert_eq!(prefixed, Some([bytes("a\u{10ffff}"), bytes("b")]));
    }
}
