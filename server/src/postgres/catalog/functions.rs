//! PostgreSQL's functions whose value depends on the row. Those named `pg_class_…` and
//! `pg_like_pattern` are ours: casts and `ESCAPE` are rewritten to them.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType::{self, Boolean, Int32, Int64, Utf8};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::context::SessionContext;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pg_catalog::pg_catalog::{array_bounds_udf, quote_ident_udf};
use pgwire::api::Type;

use super::objects::Objects;
use super::tree::unqualified;
use crate::postgres::settings;

/// Every built-in type's id is below this.
const TYPE_IDS: u32 = 10_000;

const SQL_NAMES: [(&str, &str); 11] = [
    ("bool", "boolean"),
    ("int2", "smallint"),
    ("int4", "integer"),
    ("int8", "bigint"),
    ("float4", "real"),
    ("float8", "double precision"),
    ("bpchar", "character"),
    ("varchar", "character varying"),
    ("time", "time without time zone"),
    ("timestamp", "timestamp without time zone"),
    ("timestamptz", "timestamp with time zone"),
];

/// Its first argument is not NULL.
type Body = fn(&Objects, &[ScalarValue]) -> Result<ScalarValue>;

pub(super) fn register(context: &SessionContext, objects: Objects) {
    context.register_udf(array_bounds_udf::create_array_upper_udf());
    context.register_udf(array_bounds_udf::create_array_lower_udf());
    context.register_udf(quote_ident_udf::create_quote_ident_udf());
    let objects = Arc::new(objects);
    let add = |name: &str, takes: &[DataType], gives: DataType, body: Body| {
        let (objects, result) = (objects.clone(), gives.clone());
        let call = move |arguments: &[ColumnarValue]| by_row(&objects, arguments, &result, body);
        let function = create_udf(
            name,
            takes.to_vec(),
            gives,
            Volatility::Stable,
            Arc::new(call),
        );
        context.register_udf(function);
    };
    add(
        "current_setting",
        &[Utf8],
        Utf8,
        |all, row| match settings::find(text(&row[0])).and_then(|name| all.at.settings.get(name)) {
            Some(value) => Ok(value.as_str().into()),
            None => match all.at.session.setting(text(&row[0])) {
                Ok(value) => Ok(value.into()),
                Err(error) => exec_err!("{error}"),
            },
        },
    );
    add("format_type", &[Int64, Int64], Utf8, |_, row| {
        let kind = u32::try_from(int(&row[0])).ok().and_then(Type::from_oid);
        let name = kind.map(|kind| type_name(&kind, int(&row[1])));
        Ok(name.unwrap_or_else(|| "???".to_owned()).into())
    });
    add("to_regtype", &[Utf8], Int32, |_, row| {
        let name = text(&row[0]).to_lowercase();
        let is_it = |it: &Type| it.name() == unqualified(&name) || type_name(it, -1) == name;
        let found = (0..TYPE_IDS).filter_map(Type::from_oid).find(is_it);
        Ok(found.map(|kind| kind.oid() as i32).into())
    });
    add("to_regclass", &[Utf8], Int32, |all, row| {
        Ok(all.id_of(text(&row[0])).into())
    });
    add("pg_class_id", &[Utf8], Int32, |all, row| {
        match all.id_of(text(&row[0])) {
            Some(id) => Ok(id.into()),
            None => exec_err!("table {} does not exist", row[0]),
        }
    });
    add("pg_class_name", &[Int64], Utf8, |all, row| {
        Ok(ScalarValue::from(match all.table(int(&row[0])) {
            Some(table) if all.is_visible(table) => table.name.clone(),
            Some(table) => format!("{}.{}", table.schema, table.name),
            None => row[0].to_string(),
        }))
    });
    add("pg_table_is_visible", &[Int64], Boolean, |all, row| {
        Ok(all.table(int(&row[0])).map(|it| all.is_visible(it)).into())
    });
    add("pg_get_viewdef", &[Int64], Utf8, |all, row| {
        let view = all.table(int(&row[0]));
        Ok(ScalarValue::Utf8(view.and_then(|it| it.definition.clone())))
    });
    add("pg_like_pattern", &[Utf8, Utf8], Utf8, |_, row| {
        Ok(with_backslashes(text(&row[0]), text(&row[1]).chars().next()).into())
    });
}

fn by_row(
    objects: &Objects,
    arguments: &[ColumnarValue],
    result: &DataType,
    body: Body,
) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let values = (0..arrays.first().map_or(0, |it| it.len())).map(|at| {
        let row = arrays.iter().map(|it| ScalarValue::try_from_array(it, at));
        let row = row.collect::<Result<Vec<_>>>()?;
        match row[0].is_null() {
            true => ScalarValue::try_from(result),
            false => body(objects, &row),
        }
    });
    let mut values = values.collect::<Result<Vec<_>>>()?;
    let is_constant = (arguments.iter()).all(|it| matches!(it, ColumnarValue::Scalar(_)));
    Ok(match values.len() {
        0 => ColumnarValue::Array(new_empty_array(result)),
        _ if is_constant => ColumnarValue::Scalar(values.remove(0)),
        _ => ColumnarValue::Array(ScalarValue::iter_to_array(values)?),
    })
}

fn text(value: &ScalarValue) -> &str {
    value.try_as_str().flatten().unwrap_or_default()
}

/// NULL is -1, which is no id and no modifier.
fn int(value: &ScalarValue) -> i64 {
    match value {
        ScalarValue::Int64(Some(value)) => *value,
        _ => -1,
    }
}

fn type_name(kind: &Type, modifier: i64) -> String {
    let item = kind.name().strip_prefix('_');
    let (name, brackets) = item.map_or((kind.name(), ""), |item| (item, "[]"));
    let sql_name = SQL_NAMES.iter().find(|(short, _)| *short == name);
    match (name, modifier.saturating_sub(4)) {
        ("numeric", packed @ 0..) => {
            format!("numeric({},{}){brackets}", packed >> 16, packed & 0xffff)
        }
        _ => format!("{}{brackets}", sql_name.map_or(name, |(_, long)| long)),
    }
}

/// The same `LIKE` pattern, escaped by backslashes instead.
fn with_backslashes(pattern: &str, escape: Option<char>) -> String {
    let (mut changed, mut rest) = (String::new(), pattern.chars());
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => changed.extend(['\\'].into_iter().chain(rest.next())),
            '\\' => changed.push_str("\\\\"),
            _ => changed.push(next),
        }
    }
    changed
}
