//! What the log says of a file's values. Whatever is malformed or missing is unknown, and what
//! writers round or cut short is loosened until it is a bound again.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimestampMicrosecondType};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use trawl_scanner::format::Bounds;

use super::actions::DataFile;
use super::schema::Column;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Statistics<'a> {
    /// Deleted rows too.
    pub num_records: Option<usize>,
    #[serde(borrow)]
    min_values: Option<&'a RawValue>,
    #[serde(borrow)]
    max_values: Option<&'a RawValue>,
    #[serde(borrow)]
    null_count: Option<&'a RawValue>,
}

impl<'a> Statistics<'a> {
    pub fn of(file: &'a DataFile) -> Self {
        let parsed = file.stats.as_deref().map(serde_json::from_str);
        parsed.and_then(Result::ok).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

pub(super) fn bounds(files: &[Statistics], column: &Column) -> Option<Bounds> {
    let name = &column.physical_name;
    let side = |side| {
        let texts = files.iter().map(|file| match side {
            Side::Min => member(file.min_values?, name),
            Side::Max => member(file.max_values?, name),
        });
        typed(texts, &column.data_type, side)
    };
    // A float's shortest digits are another number as a double.
    if column.was_float || column.data_type.is_nested() || column.data_type.is_binary() {
        return None;
    }
    let nulls = (files.iter()).map(|file| member(file.null_count?, name)?.parse::<u64>().ok());
    Some(Bounds {
        min: side(Side::Min)?,
        max: side(Side::Max)?,
        nulls: nulls.collect(),
    })
}

fn typed<'a>(
    texts: impl Iterator<Item = Option<Cow<'a, str>>>,
    to: &DataType,
    side: Side,
) -> Option<ArrayRef> {
    let plain = |texts: StringArray| cast(&texts, to).ok();
    match (to, side) {
        (DataType::Utf8, Side::Max) => {
            // It may be only the start of the greatest, with or without a last mark that stands for the rest.
            let above = |text: Cow<str>| {
                let start = text.strip_suffix(['\u{7f}', char::REPLACEMENT_CHARACTER]);
                format!("{}{}{}", start.unwrap_or(&text), char::MAX, char::MAX)
            };
            plain(texts.map(|text| text.map(above)).collect())
        }
        (DataType::Timestamp(..), Side::Max) => {
            let millis = plain(texts.collect())?;
            let millis = millis.as_primitive::<TimestampMicrosecondType>();
            let ends = millis.unary::<_, TimestampMicrosecondType>(|it| it.saturating_add(999));
            Some(Arc::new(ends.with_data_type(to.clone())))
        }
        (DataType::Float32 | DataType::Float64, _) => {
            let stated = cast(&plain(texts.collect())?, &DataType::Float64).ok()?;
            let zero = if side == Side::Min { -0.0 } else { 0.0 };
            let bound = |it: f64| (!it.is_nan()).then_some(if it == 0.0 { zero } else { it });
            let stated = stated.as_primitive::<Float64Type>();
            cast(&stated.unary_opt::<_, Float64Type>(bound), to).ok()
        }
        (DataType::Decimal128(_, scale), _) => {
            let bounds = texts.map(|text| decimal(&text?, *scale, side));
            let bounds: Decimal128Array = bounds.collect();
            Some(Arc::new(bounds.with_data_type(to.clone())))
        }
        _ => plain(texts.collect()),
    }
}

/// `deltalake` writes a decimal by way of a double, and a whole one then as a 64-bit integer.
fn decimal(text: &str, scale: i8, side: Side) -> Option<i128> {
    if matches!(text.parse(), Ok(i64::MIN | i64::MAX)) {
        return None;
    }
    let scaled = text.parse::<f64>().ok()? * 10_f64.powi(scale.into());
    let slack = scaled.abs() * if side == Side::Min { -1e-13 } else { 1e-13 };
    scaled.is_finite().then(|| (scaled + slack).round() as i128)
}

/// One member of a JSON object: a string's contents, or else as it is written. `null` is none.
fn member<'a>(object: &'a RawValue, name: &str) -> Option<Cow<'a, str>> {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Member<'n>(&'n str);

    impl<'de> Visitor<'de> for Member<'_> {
        type Value = Option<&'de RawValue>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            let mut found = None;
            while let Some(Text(key)) = members.next_key()? {
                match key == self.0 {
                    true => found = members.next_value()?,
                    false => _ = members.next_value::<IgnoredAny>()?,
                }
            }
            Ok(found)
        }
    }

    let json = object.deserialize_map(Member(name)).ok()??.get();
    match json.starts_with('"') {
        true => serde_json::from_str(json).ok().map(|Text(text)| text),
        false => Some(json.into()),
    }
}
