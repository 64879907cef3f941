//! Makes an array from values written as text, and refuses a value that it would change.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Date32Array, Decimal128Array, Float64Array,
    Int64Array, StringBuilder, StringViewBuilder, UInt64Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Offset, TimeZone};

use super::moment::{Moment, time_of_day};
use super::number::Numeral;
use super::{Spelling, boolean, plain};
use crate::Options;

/// One array, of any flat type.
pub struct Builder<'a> {
    values: Values,
    /// The rows that are NULL, unless the values are text.
    nulls: Vec<usize>,
    data_type: DataType,
    rules: Rules<'a>,
}

enum Values {
    Boolean(Vec<bool>),
    Integer(Vec<i64>, RangeInclusive<i64>),
    Double(Vec<f64>),
    /// With its scale.
    Decimal(Vec<i128>, i8, RangeInclusive<i128>),
    Date(Vec<i32>),
    Time(Vec<i64>),
    /// With the nanoseconds of its unit.
    Timestamp(Vec<i64>, i128, Option<Tz>),
    View(StringViewBuilder),
    Text(StringBuilder),
}

struct Rules<'a> {
    spelling: Spelling,
    is_declared: bool,
    options: &'a Options,
}

impl<'a> Builder<'a> {
    /// A type that has no parser here is built as `Utf8View`, for the caller to convert.
    pub fn new(
        data_type: &DataType,
        spelling: Spelling,
        is_declared: bool,
        options: &'a Options,
        rows: usize,
    ) -> Self {
        let integers = |range| Values::Integer(Vec::with_capacity(rows), range);
        let decimals = |scale, range| Values::Decimal(Vec::with_capacity(rows), scale, range);
        let values = match data_type {
            DataType::Boolean => Values::Boolean(Vec::with_capacity(rows)),
            DataType::Int8 => integers(i8::MIN.into()..=i8::MAX.into()),
            DataType::Int16 => integers(i16::MIN.into()..=i16::MAX.into()),
            DataType::Int32 => integers(i32::MIN.into()..=i32::MAX.into()),
            DataType::Int64 => integers(i64::MIN..=i64::MAX),
            DataType::UInt8 => integers(0..=u8::MAX.into()),
            DataType::UInt16 => integers(0..=u16::MAX.into()),
            DataType::UInt32 => integers(0..=u32::MAX.into()),
            DataType::UInt64 => decimals(0, 0..=u64::MAX.into()),
            DataType::Float32 | DataType::Float64 => Values::Double(Vec::with_capacity(rows)),
            DataType::Decimal128(digits @ ..=38, scale) => {
                let most = 10i128.pow((*digits).into()) - 1;
                decimals(*scale, -most..=most)
            }
            DataType::Date32 => Values::Date(Vec::with_capacity(rows)),
            DataType::Time64(_) => Values::Time(Vec::with_capacity(rows)),
            DataType::Timestamp(unit, zone) => {
                let nanos = match unit {
                    TimeUnit::Second => 1_000_000_000,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1000,
                    TimeUnit::Nanosecond => 1,
                };
                let zone = zone.as_deref().and_then(|zone| zone.parse().ok());
                Values::Timestamp(Vec::with_capacity(rows), nanos, zone)
            }
            DataType::Utf8 => Values::Text(StringBuilder::with_capacity(rows, 0)),
            _ => Values::View(StringViewBuilder::with_capacity(rows)),
        };
        Self {
            values,
            nulls: Vec::new(),
            data_type: data_type.clone(),
            rules: Rules {
                spelling,
                is_declared,
                options,
            },
        }
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.values, Values::View(_) | Values::Text(_))
    }

    /// False, adding nothing, if `text` is not a value of the type.
    #[must_use]
    pub fn push(&mut self, text: &str) -> bool {
        fn add<T>(values: &mut Vec<T>, value: Option<T>) -> bool {
            value.map(|value| values.push(value)).is_some()
        }
        let rules = &self.rules;
        match &mut self.values {
            Values::Boolean(values) => add(values, rules.boolean(text)),
            Values::Integer(values, range) => {
                add(values, rules.integer(text).filter(|it| range.contains(it)))
            }
            Values::Double(values) => {
                let is_single = self.data_type == DataType::Float32;
                let fits = |it: &f64| !is_single || (*it as f32).is_finite() == it.is_finite();
                add(values, rules.double(text).filter(fits))
            }
            Values::Decimal(values, scale, range) => {
                let value = (rules.numeral(text)).and_then(|it| it.scaled((*scale).into()));
                add(values, value.filter(|value| range.contains(value)))
            }
            Values::Date(values) => add(values, rules.date(text)),
            Values::Time(values) => add(values, time_of_day(text)),
            Values::Timestamp(values, unit, zone) => {
                let nanos = (rules.instant(text, zone.as_ref())).filter(|it| it % *unit == 0);
                add(values, nanos.and_then(|it| (it / *unit).try_into().ok()))
            }
            Values::View(values) => {
                values.append_value(text);
                true
            }
            Values::Text(values) => {
                values.append_value(text);
                true
            }
        }
    }

    pub fn push_null(&mut self) {
        fn add<T: Default>(values: &mut Vec<T>) -> usize {
            values.push(T::default());
            values.len() - 1
        }
        let row = match &mut self.values {
            Values::Boolean(values) => add(values),
            Values::Integer(values, _) | Values::Time(values) | Values::Timestamp(values, ..) => {
                add(values)
            }
            Values::Double(values) => add(values),
            Values::Decimal(values, ..) => add(values),
            Values::Date(values) => add(values),
            Values::View(values) => return values.append_null(),
            Values::Text(values) => return values.append_null(),
        };
        self.nulls.push(row);
    }

    /// Adds spans of `text` for as long as they are plainly spelt and not empty, and says how many.
    #[inline(always)]
    pub(crate) fn push_plain(
        &mut self,
        text: &str,
        spans: impl Iterator<Item = (usize, usize)>,
    ) -> usize {
        self.push_plain_or_null(text, spans.take_while(|(start, end)| start < end))
    }

    /// As [`Self::push_plain`], but an empty span is a NULL. One that ends before it starts is not plain.
    #[inline(always)]
    pub(crate) fn push_plain_or_null(
        &mut self,
        text: &str,
        spans: impl Iterator<Item = (usize, usize)>,
    ) -> usize {
        #[inline(always)]
        fn add<T: Default>(
            (values, nulls): (&mut Vec<T>, &mut Vec<usize>),
            spans: impl Iterator<Item = (usize, usize)>,
            parse: impl Fn(usize, usize) -> Option<T>,
        ) -> usize {
            let before = values.len();
            for (start, end) in spans {
                if start == end {
                    nulls.push(values.len());
                    values.push(T::default());
                } else if let Some(value) = parse(start, end) {
                    values.push(value);
                } else {
                    break;
                }
            }
            values.len() - before
        }
        let (bytes, options, nulls) = (text.as_bytes(), self.rules.options, &mut self.nulls);
        let is_iso = options.date_format.is_none() && options.timestamp_format.is_none();
        match &mut self.values {
            Values::Integer(values, range) => add((values, nulls), spans, |start, end| {
                plain::integer(bytes, start, end).filter(|it| range.contains(it))
            }),
            Values::Double(values) => {
                let mark = self.rules.mark();
                add((values, nulls), spans, |start, end| {
                    plain::double(bytes, start, end, mark)
                })
            }
            Values::Boolean(values) => add((values, nulls), spans, |start, end| {
                plain::boolean(bytes, start, end)
            }),
            Values::Date(values) if is_iso => add((values, nulls), spans, |start, end| {
                plain::date(bytes, start).filter(|_| end == start + 10)
            }),
            Values::Timestamp(values, 1000, zone) if is_iso => {
                add((values, nulls), spans, |start, end| {
                    plain::timestamp(bytes, start, end, zone.is_some())
                })
            }
            Values::View(values) => {
                let texts = spans.map_while(|(start, end)| text.get(start..end));
                let add = |text: &str| match text.len() {
                    0 => values.append_null(),
                    _ => values.append_value(text),
                };
                texts.map(add).count()
            }
            _ => 0,
        }
    }

    pub fn finish(self) -> ArrayRef {
        let nulls = |rows: usize| {
            let mut valid = (!self.nulls.is_empty()).then(|| BooleanBufferBuilder::new(rows))?;
            valid.append_n(rows, true);
            self.nulls.iter().for_each(|row| valid.set_bit(*row, false));
            Some(NullBuffer::new(valid.finish()))
        };
        let to = |array: ArrayRef, data_type: &DataType| {
            cast(&array, data_type).expect("every value was found to fit")
        };
        let longs = |values: Vec<i64>| {
            let nulls = nulls(values.len());
            Arc::new(Int64Array::new(values.into(), nulls)) as ArrayRef
        };
        let array: ArrayRef = match self.values {
            Values::View(mut values) => return Arc::new(values.finish()),
            Values::Text(mut values) => return Arc::new(values.finish()),
            Values::Boolean(values) => {
                let nulls = nulls(values.len());
                Arc::new(BooleanArray::new(values.into(), nulls))
            }
            Values::Integer(values, _) | Values::Timestamp(values, ..) => longs(values),
            Values::Time(values) => to(longs(values), &DataType::Time64(TimeUnit::Microsecond)),
            Values::Double(values) => {
                let nulls = nulls(values.len());
                Arc::new(Float64Array::new(values.into(), nulls))
            }
            Values::Decimal(values, ..) if self.data_type == DataType::UInt64 => {
                let nulls = nulls(values.len());
                Arc::new(UInt64Array::new(
                    values.iter().map(|it| *it as u64).collect(),
                    nulls,
                ))
            }
            Values::Decimal(values, ..) => {
                let nulls = nulls(values.len());
                let array = Decimal128Array::new(values.into(), nulls);
                Arc::new(array.with_data_type(self.data_type.clone()))
            }
            Values::Date(values) => {
                let nulls = nulls(values.len());
                Arc::new(Date32Array::new(values.into(), nulls))
            }
        };
        match *array.data_type() == self.data_type {
            true => array,
            false => to(array, &self.data_type),
        }
    }
}

impl Rules<'_> {
    fn mark(&self) -> u8 {
        let found = if self.spelling.has_decimal_comma {
            b','
        } else {
            b'.'
        };
        self.options.decimal_mark.unwrap_or(found)
    }

    fn boolean(&self, text: &str) -> Option<bool> {
        let is_among = |words: [&str; 4]| words.iter().any(|it| text.eq_ignore_ascii_case(it));
        boolean(text).or_else(|| {
            let is_true = is_among(["1", "t", "y", "yes"]);
            (self.is_declared && (is_true || is_among(["0", "f", "n", "no"]))).then_some(is_true)
        })
    }

    fn numeral<'t>(&self, text: &'t str) -> Option<Numeral<'t>> {
        let numeral = Numeral::parse(text, self.mark(), self.options.thousands.as_deref())?;
        // Where no value has shown which mark is the decimal one, `1,234` is not guessed at.
        let is_marked = self.spelling.is_mark_known || self.options.decimal_mark.is_some();
        let is_doubtful =
            matches!(numeral.grouper, Some('.' | ',')) && !numeral.has_mark && !is_marked;
        (!is_doubtful && (self.is_declared || !numeral.is_code)).then_some(numeral)
    }

    fn integer(&self, text: &str) -> Option<i64> {
        let numeral = self.numeral(text)?;
        let is_whole = self.is_declared || !numeral.has_mark && !numeral.is_float;
        numeral.scaled(0).filter(|_| is_whole)?.try_into().ok()
    }

    fn double(&self, text: &str) -> Option<f64> {
        match self.is_declared {
            true => self.numeral(text)?.double(),
            false => self.numeral(text)?.faithful_double(),
        }
    }

    fn date(&self, text: &str) -> Option<i32> {
        let moment = Moment::parse(text, self.options, true)?;
        let is_date = moment.time.is_none_or(|time| {
            self.is_declared && time.nanos == 0 && time.offset_seconds.is_none_or(|it| it == 0)
        });
        moment.days_in(self.spelling.order).filter(|_| is_date)
    }

    /// In nanoseconds. If the user chose the type, a local time is in `zone`, and an instant with no
    /// `zone` to go to is in UTC.
    fn instant(&self, text: &str, zone: Option<&Tz>) -> Option<i128> {
        let moment = Moment::parse(text, self.options, true)?;
        let nanos = moment.nanos(moment.days_in(self.spelling.order)?);
        let is_zoned = moment.time.is_some_and(|it| it.offset_seconds.is_some());
        match zone {
            _ if is_zoned != zone.is_some() && !self.is_declared => None,
            Some(zone) if !is_zoned => {
                let local = DateTime::from_timestamp(nanos.div_euclid(1_000_000_000) as i64, 0)?;
                let offset = zone
                    .offset_from_local_datetime(&local.naive_utc())
                    .latest()?;
                Some(nanos - i128::from(offset.fix().local_minus_utc()) * 1_000_000_000)
            }
            _ => Some(nanos),
        }
    }
}
