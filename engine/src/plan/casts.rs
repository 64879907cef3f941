//! Casts as DuckDB does them. Arrow's truncate numbers, and know nothing of the session's zone.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::functions::regex::expr_fn::regexp_replace;
use datafusion::logical_expr::{Expr, cast, lit, try_cast};

use super::types::HUGEINT;
use crate::functions::Arithmetic;

/// Returns what Arrow's cast to `to` must be given in place of `expr`.
pub(super) fn prepare(expr: Expr, from: &DataType, to: &DataType, zone: &Arc<str>) -> Expr {
    use DataType::*;
    match (from, to) {
        (Float16 | Float32 | Float64, _) if to.is_integer() => {
            Arithmetic::RoundEven.call(vec![cast(expr, Float64)])
        }
        (Decimal32(_, 1..) | Decimal64(_, 1..) | Decimal128(_, 1..) | Decimal256(_, 1..), _)
            if to.is_integer() =>
        {
            cast(expr, HUGEINT)
        }
        (Timestamp(..), _) if to.is_string() => timestamp_text(in_zone(expr, from, zone)),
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

/// Arrow writes `2020-01-01T12:00:00.500+01:00` for DuckDB's `2020-01-01 12:00:00.5+01`.
fn timestamp_text(timestamp: Expr) -> Expr {
    let edits = [
        ("T", " "),
        ("Z", "+00"),
        (r"(\.\d*[1-9])0+\b", "${1}"),
        (r"([+-]\d\d):00$", "${1}"),
    ];
    edits.into_iter().fold(
        cast(timestamp, DataType::Utf8),
        |text, (pattern, replacement)| regexp_replace(text, lit(pattern), lit(replacement), None),
    )
}

/// As [`prepare`], where text that Arrow does not take for an integer would silently be NULL.
pub(super) fn prepare_try(expr: Expr, from: &DataType, to: &DataType, zone: &Arc<str>) -> Expr {
    if from.is_string() && to.is_integer() {
        let rounded = try_cast(try_cast(expr.clone(), HUGEINT), to.clone());
        return coalesce(vec![try_cast(expr, to.clone()), rounded]);
    }
    prepare(expr, from, to, zone)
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
