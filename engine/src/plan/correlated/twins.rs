//! Outer values that are equal may give different results: the two zeros, or a month and 30 days.
//! So a column that can hold such twins has a second key, which tells them apart.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::functions::math::expr_fn::abs;
use datafusion::logical_expr::{Expr, cast, when};
use trawl_functions::{Planner as Functions, has_twins};

pub(super) struct Outer {
    pub column: Column,
    data_type: DataType,
}

impl Outer {
    pub fn new(column: Column, schema: &DFSchema) -> Result<Self> {
        let data_type = schema.data_type(&column)?.clone();
        Ok(Self { column, data_type })
    }

    /// The keys of `value`, which stands for the column.
    pub fn keys(&self, value: Expr, functions: &Functions) -> Result<Vec<Expr>> {
        let second = match &self.data_type {
            own if own.is_floating() => functions.call("signbit", vec![value.clone()])?,
            own if has_twins(own) => cast(value.clone(), DataType::Utf8View),
            _ => return Ok(vec![value]),
        };
        Ok(vec![value, second])
    }

    /// The value that the next of `keys` stand for. Grouping by a float makes its zero positive.
    pub fn value(&self, keys: &mut impl Iterator<Item = Expr>) -> Result<Expr> {
        let value = keys.next().unwrap_or_default();
        match has_twins(&self.data_type).then(|| keys.next()).flatten() {
            Some(is_negative) if self.data_type.is_floating() => {
                when(is_negative, -abs(value.clone())).otherwise(value)
            }
            _ => Ok(value),
        }
    }
}
