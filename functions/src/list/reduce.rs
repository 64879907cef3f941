//! An aggregate over the elements of each list.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate as stock;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, lit};

use crate::aggregate;
use crate::scalar::Param::{List, Optional, Text};
use crate::scalar::{
    Binding, Call, Definition, Returns, Session, convert, define, form, item_type,
};
use crate::text::spelt;

pub(crate) const REDUCTIONS: &[Definition] = &[
    define(
        "list_min list_max list_sum list_avg list_count list_product list_median list_mode list_histogram
         list_bool_and list_bool_or list_bit_and list_bit_or list_bit_xor list_stddev_samp list_stddev_pop
         list_var_samp list_var_pop list_string_agg array_sum array_product",
        &[form(&[List], Returns::Computed(|binding| result_type(binding, aggregate_of(binding.name))), |call| {
            reduce(call, aggregate_of(call.name))
        })],
    ),
    define("list_aggregate list_aggr array_aggregate array_aggr aggregate", &[form(
        &[List, Text, Optional, Text],
        Returns::Computed(|binding| result_type(binding, &binding.constant(1, "the aggregate's name")?.to_string())),
        |call| reduce(call, call.text(1).at(0)),
    )]),
];

fn aggregate_of(function: &str) -> &str {
    function.split_once('_').map_or(function, |(_, name)| name)
}

/// The aggregate over a column of `item`, and the type that the column must be cast to.
fn bind(
    session: &Session,
    name: &str,
    item: &DataType,
    separator: Option<&str>,
) -> Result<(AggregateFunctionExpr, DataType)> {
    let name = name.to_lowercase();
    let function = match name.as_str() {
        "sum" => session.sum.clone(),
        "avg" | "mean" => session.mean.clone(),
        "count" => stock::count::count_udaf(),
        "median" => stock::median::median_udaf(),
        "first" => stock::first_last::first_value_udaf(),
        "last" => stock::first_last::last_value_udaf(),
        "any_value" => stock::any_value::any_value_udaf(),
        "bool_and" => stock::bool_and_or::bool_and_udaf(),
        "bool_or" => stock::bool_and_or::bool_or_udaf(),
        "bit_and" => stock::bit_and_or_xor::bit_and_udaf(),
        "bit_or" => stock::bit_and_or_xor::bit_or_udaf(),
        "bit_xor" => stock::bit_and_or_xor::bit_xor_udaf(),
        "stddev" | "stddev_samp" => stock::stddev::stddev_udaf(),
        "stddev_pop" => stock::stddev::stddev_pop_udaf(),
        "variance" | "var_samp" => stock::variance::var_samp_udaf(),
        "var_pop" => stock::variance::var_pop_udaf(),
        "string_agg" => stock::string_agg::string_agg_udaf(),
        other if let Some(own) = aggregate::named(other) => own,
        _ => return plan_err!("'{name}' is not an aggregate that a list can be given to"),
    };
    let item = match function.name() {
        "median" if item.is_integer() => DataType::Float64,
        "string_agg" => DataType::LargeUtf8,
        _ => item.clone(),
    };
    let (mut args, mut column) = (
        vec![Arc::new(Column::new("item", 0)) as _],
        Arc::new(Field::new("item", item, true)),
    );
    match (function.name(), separator) {
        ("string_agg", _) => args.push(lit(ScalarValue::from(separator.unwrap_or(",")))),
        (_, Some(_)) => return plan_err!("{name} takes no further argument"),
        _ => column = fields_with_udf(&[column], function.as_ref())?.swap_remove(0),
    }
    let builder =
        AggregateExprBuilder::new(function, args).schema(Arc::new(Schema::new([column.clone()])));
    Ok((builder.alias(name).build()?, column.data_type().clone()))
}

fn result_type(binding: &Binding, name: &str) -> Result<DataType> {
    let item = item_type(&binding.types[0]).unwrap_or(&DataType::Null);
    if binding.types.len() == 3 {
        binding.constant(2, "the separator")?;
    }
    Ok(bind(binding.session, name, item, binding.text(2))?
        .0
        .field()
        .data_type()
        .clone())
}

fn reduce(call: &Call, name: &str) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let separator = call.optional_text(2).and_then(|it| it.get(0));
    let (aggregate, item) = bind(call.session, name, &lists.value_type(), separator)?;
    let empty = aggregate.default_value(call.return_type())?;

    // An accumulator may take it that every group has a value, so an empty list is given none.
    let (mut kept, mut groups, mut group_of_row, mut count) =
        (Vec::new(), Vec::new(), Vec::new(), 0);
    for (row, ends) in lists.offsets().windows(2).enumerate() {
        let has_items = lists.is_valid(row) && ends[0] < ends[1];
        group_of_row.push(has_items.then_some(count as u32));
        if has_items {
            kept.extend(ends[0] as u32..ends[1] as u32);
            groups.resize(kept.len(), count);
            count += 1;
        }
    }
    if count == 0 {
        return call.strict().mask(empty.to_array_of_size(call.rows)?);
    }
    let items = take(lists.values(), &UInt32Array::from(kept), None)?;
    let mut args = vec![convert(
        &if item.is_string() {
            spelt(&items)?
        } else {
            items
        },
        &item,
    )?];
    if aggregate.fun().name() == "string_agg" {
        args.push(ScalarValue::from(separator.unwrap_or(",")).to_array_of_size(groups.len())?);
    }
    let mut accumulator: Box<dyn GroupsAccumulator> = match aggregate.groups_accumulator_supported()
    {
        true => aggregate.create_groups_accumulator()?,
        false => Box::new(GroupsAccumulatorAdapter::new(move || {
            aggregate.create_accumulator()
        })),
    };
    accumulator.update_batch(&args, &groups, None, count)?;
    let has_items = BooleanArray::from_iter(group_of_row.iter().map(|group| Some(group.is_some())));
    let results = take(
        &accumulator.evaluate(EmitTo::All)?,
        &UInt32Array::from(group_of_row),
        None,
    )?;
    call.strict()
        .mask(zip(&has_items, &results, &empty.to_scalar()?)?)
}
