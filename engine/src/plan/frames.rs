//! The offsets of a RANGE frame. DataFusion reads each in the type of the key: a number over dates as
//! months, and one that is finer than the key as the nearest, which takes in rows that are too far.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::casts::has_changing_clocks;
use super::types::sql_name;
use super::values::read_interval;

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Rounds each offset, which is still text, to the steps of `key` so that the frame keeps its rows.
pub(super) fn fit(frame: &mut WindowFrame, key: &DataType, zone: &str) -> Result<()> {
    if frame.units != WindowFrameUnits::Range {
        return Ok(());
    }
    for (bound, is_start) in [
        (&mut frame.start_bound, true),
        (&mut frame.end_bound, false),
    ] {
        let (offset, rounds_up) = match bound {
            WindowFrameBound::Preceding(offset) => (offset, !is_start),
            WindowFrameBound::Following(offset) => (offset, is_start),
            WindowFrameBound::CurrentRow => continue,
        };
        if let ScalarValue::Utf8(Some(text)) = offset {
            *offset = fitted(text, key, rounds_up)?;
        }
        // DataFusion takes a bound that the clocks skip or repeat for no bound.
        if let ScalarValue::IntervalMonthDayNano(Some(interval)) = offset
            && (interval.months != 0 || interval.days != 0)
            && has_changing_clocks(key, zone)
        {
            return not_impl_err!(
                "RANGE in days or months over a TIMESTAMPTZ in the zone {zone}; write hours, or cast the key to TIMESTAMP"
            );
        }
    }
    Ok(())
}

fn fitted(text: &str, key: &DataType, rounds_up: bool) -> Result<ScalarValue> {
    use DataType::*;
    let step_nanos = match key {
        Date32 | Date64 => NANOS_PER_DAY,
        Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        Timestamp(..) => 1,
        _ if key.is_numeric() => return number(text, key, rounds_up),
        Dictionary(_, values) => return fitted(text, values, rounds_up),
        Null => return Ok(text.into()),
        _ => return not_impl_err!("RANGE with an offset over {}", sql_name(key)),
    };
    let interval = match text.parse::<i32>() {
        Ok(days) if step_nanos == NANOS_PER_DAY => Some(IntervalMonthDayNano::new(0, days, 0)),
        _ if text.contains(' ') => read_interval(text),
        _ => None,
    };
    let Some(mut interval) = interval else {
        let key = sql_name(key);
        return plan_err!("RANGE over {key} takes an interval, such as INTERVAL 1 DAY, not {text}");
    };
    let rest = interval.nanoseconds.rem_euclid(step_nanos);
    interval.nanoseconds += if rounds_up && rest > 0 {
        step_nanos - rest
    } else {
        -rest
    };
    if step_nanos == NANOS_PER_DAY {
        let days = std::mem::take(&mut interval.nanoseconds) / NANOS_PER_DAY;
        interval.days = interval.days.saturating_add(days as i32);
    }
    Ok(ScalarValue::IntervalMonthDayNano(Some(interval)))
}

fn number(text: &str, key: &DataType, rounds_up: bool) -> Result<ScalarValue> {
    if text.contains(' ') {
        return plan_err!(
            "RANGE over {} takes a number, not an interval",
            sql_name(key)
        );
    }
    let scale = match key {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => (*scale).max(0) as usize,
        _ if key.is_floating() => return Ok(text.into()),
        _ => 0,
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (kept, dropped) = fraction.split_at(scale.min(fraction.len()));
    let Ok(steps) = format!("{whole}{kept:0<scale$}").parse::<u128>() else {
        return plan_err!("RANGE over {} cannot take the offset {text}", sql_name(key));
    };
    let steps = steps.saturating_add((rounds_up && dropped.bytes().any(|it| it != b'0')).into());
    // DataFusion takes one that the type cannot hold for unbounded, though two keys may be further apart.
    if let (true, Some(bytes)) = (key.is_signed_integer(), key.primitive_width())
        && steps >> (8 * bytes - 1) == 1
    {
        return plan_err!(
            "the offset {text} does not fit {}; cast the key",
            sql_name(key)
        );
    }
    let mut digits = format!("0{steps:0scale$}");
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    Ok(digits.into())
}
