//! Casts as DuckDB does them. Arrow's truncate numbers, and know nothing of the session's zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::{Expr, cast};

use super::values;
use crate::functions::Arithmetic;

/// Returns what Arrow's cast to `to` must be given in place of `expr`.
pub(super) fn prepare(expr: Expr, from: &DataType, to: &DataType, zone: &Arc<str>) -> Expr {
    use DataType::*;
    match (from, to) {
        _ if is_ours(from, to) => convert(expr, from, to, zone, false),
        (Float16 | Float32 | Float64, _) if to.is_integer() => {
            Arithmetic::RoundEven.call(vec![cast(expr, Float64)])
        }
        (Timestamp(_, Some(_)), Timestamp(_, Some(_))) => expr,
        (Timestamp(_, Some(_)), Timestamp(_, None)) => {
            to_local_time(vec![in_zone(expr, from, zone)])
        }
        (Timestamp(_, Some(_)), _) => in_zone(expr, from, zone),
        (Date32 | Date64, Timestamp(unit, Some(_))) => cast(
            cast(expr, Timestamp(*unit, None)),
            Timestamp(*unit, Some(zone.clone())),
        ),
        (_, Timestamp(unit, Some(target))) if target != zone => {
            cast(expr, Timestamp(*unit, Some(zone.clone())))
        }
        _ => expr,
    }
}

/// Whether Arrow would spell, read or round such a cast differently or slowly, or lacks it.
fn is_ours(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to || from.is_null() => false,
        (Dictionary(_, values), _) => is_ours(values, to),
        _ if from.is_string() => !to.is_string() && !matches!(to, Dictionary(..)),
        (Boolean, _) if to.is_string() => false,
        _ if to.is_string() => !from.is_integer(),
        (
            Timestamp(finer, None),
            Timestamp(unit @ (TimeUnit::Second | TimeUnit::Millisecond), None),
        ) => unit < finer,
        // The optimizer would compare the value itself in place of what it is rounded to.
        _ if scale(to).is_some_and(|kept| scale(from) > Some(kept)) => true,
        (Duration(_), Interval(_)) => true,
        (Boolean, other) | (other, Boolean) => other.is_decimal(),
        (List(_) | LargeList(_) | FixedSizeList(..), List(_)) | (Struct(_), Struct(_)) => true,
        _ => false,
    }
}

/// How many digits an exact number has after its point.
fn scale(data_type: &DataType) -> Option<i8> {
    use DataType::*;
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(*scale)
        }
        other => other.is_integer().then_some(0),
    }
}

fn convert(expr: Expr, from: &DataType, to: &DataType, zone: &Arc<str>, tries: bool) -> Expr {
    let to = match to {
        DataType::Timestamp(unit, Some(_)) => &DataType::Timestamp(*unit, Some(zone.clone())),
        other => other,
    };
    values::convert(in_zone(expr, from, zone), to, tries)
}

/// As [`prepare`], for TRY_CAST.
pub(super) fn prepare_try(expr: Expr, from: &DataType, to: &DataType, zone: &Arc<str>) -> Expr {
    use DataType::{Date32, Timestamp};
    let is_to_instant = matches!(
        (from, to),
        (Date32 | Timestamp(_, None), Timestamp(_, Some(_)))
    );
    // The optimizer would compare the value itself, even where it does not fit.
    match is_ours(from, to) || is_to_instant || (scale(from).is_some() && scale(to).is_some()) {
        true => convert(expr, from, to, zone, true),
        false => prepare(expr, from, to, zone),
    }
}

/// An instant's days and hours are those of the session's zone, whatever zone its file gave it.
pub(super) fn in_zone(expr: Expr, data_type: &DataType, zone: &Arc<str>) -> Expr {
    match data_type {
        DataType::Timestamp(unit, Some(own)) if own != zone => {
            cast(expr, DataType::Timestamp(*unit, Some(zone.clone())))
        }
        _ => expr,
    }
}

/// Whether it is an instant on clocks that may skip or repeat a time.
pub(super) fn has_changing_clocks(data_type: &DataType, zone: &str) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
        && zone != "UTC"
        && !zone.starts_with(['+', '-'])
}
