//! Searching, joining and sorting lists. Most differ from DataFusion's only in what NULL does.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt32Array, make_comparator,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, sort_to_indices, take};
use arrow::datatypes::{DataType, Field, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_nested::array_has::{
    array_has_all_udf, array_has_any_udf, array_has_udf,
};
use datafusion::functions_nested::concat::{array_concat_udf, array_prepend_udf};
use datafusion::functions_nested::extract::array_element_udf;
use datafusion::functions_nested::length::array_length_udf;
use datafusion::functions_nested::range::{gen_series_udf, range_udf};
use datafusion::functions_nested::resize::array_resize_udf;
use datafusion::functions_nested::set_ops::{array_distinct_udf, array_intersect_udf};
use datafusion::functions_nested::sort::array_sort_udf;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, cast, lit};

use crate::order::{canonical, holds, is_misordered, sort_key};
use crate::scalar::Param::*;
use crate::scalar::{
    Binding, Call, Definition, ITEM_BYTES, Returns, as_floats, check_sizes, convert, define, form,
    item_type, list_of,
};
use crate::text::spelt;

const ELEMENT: Returns = Returns::Computed(|binding| {
    Ok(item_type(&binding.types[0])
        .cloned()
        .unwrap_or(DataType::Null))
});

pub(crate) const FUNCTIONS: &[Definition] = &[
    define(
        "list_contains array_contains list_has array_has",
        &[form(&[Items, Item], Returns::Boolean, list_contains)],
    ),
    // `x = ANY(list)`
    define(
        "#equals_any",
        &[form(&[Items, Item], Returns::Boolean, equals_any)],
    )
    .rewritten(as_in_list),
    define(
        "list_resize array_resize",
        &[form(
            &[Items, Int, Optional, Item],
            Returns::SameAs(0),
            resize,
        )],
    ),
    define(
        "list_has_all array_has_all",
        &[form(&[Items, Items], Returns::Boolean, |call| {
            call.strict().mask(on_values(call, &array_has_all_udf())?)
        })],
    ),
    define(
        "list_has_any array_has_any",
        &[form(&[Items, Items], Returns::Boolean, |call| {
            call.strict().mask(on_values(call, &array_has_any_udf())?)
        })],
    ),
    define(
        "list_intersect array_intersect",
        &[form(&[Items, Items], Returns::SameAs(0), |call| {
            call.strict_in(1)
                .mask(on_values(call, &array_intersect_udf())?)
        })],
    ),
    define(
        "list_distinct array_distinct",
        &[form(&[List], Returns::SameAs(0), |call| {
            call.strict().mask(on_values(call, &array_distinct_udf())?)
        })],
    ),
    define(
        "array_length list_length",
        &[
            form(&[List], Returns::Bigint, |call| {
                Ok(lengths(&call.array(0)?))
            }),
            form(&[List, Int], Returns::Bigint, |call| {
                Ok(arrow::compute::cast(
                    &call.forward(&array_length_udf())?,
                    &DataType::Int64,
                )?)
            }),
        ],
    ),
    define(
        "list_unique array_unique",
        &[form(
            &[List],
            Returns::Computed(|_| Ok(DataType::UInt64)),
            |call| {
                let counts = lengths(&on_values(call, &array_distinct_udf())?);
                call.strict().mask(convert(&counts, call.return_type())?)
            },
        )],
    ),
    define(
        "list_concat list_cat array_concat array_cat",
        &[form(&[Items, Repeated, Items], Returns::SameAs(0), concat)],
    ),
    // The operator `||`.
    define(
        "list_concat_strict",
        &[form(&[Items, Items], Returns::SameAs(0), |call| {
            call.strict().mask(concat(call)?)
        })],
    ),
    define(
        "array_push_front",
        &[form(&[Items, Item], Returns::SameAs(0), |call| {
            call.delegate(&array_prepend_udf(), vec![call.value(1)?, call.value(0)?])
        })],
    ),
    define(
        "list_sort array_sort",
        &[form(
            &[List, Optional, Text, Text],
            Returns::SameAs(0),
            |call| {
                let order = if call.arity() > 1 {
                    call.value(1)?
                } else {
                    word("ASC")
                };
                sort(call, order, 2)
            },
        )],
    ),
    define(
        "list_reverse_sort array_reverse_sort",
        &[form(&[List, Optional, Text], Returns::SameAs(0), |call| {
            sort(call, word("DESC"), 1)
        })],
    ),
    define(
        "list_first",
        &[form(&[List], ELEMENT, |call| element(call, 1))],
    ),
    define(
        "list_last",
        &[form(&[List], ELEMENT, |call| element(call, -1))],
    ),
    define(
        "array_to_string list_to_string array_join list_join",
        &[form(&[List, Text], Returns::Text, join)],
    ),
    define(
        "range generate_series",
        &[
            form(
                &[Int, Optional, Int, Int],
                Returns::Computed(|_| Ok(list_of(DataType::Int64))),
                series,
            ),
            form(
                &[Moment, Moment, Interval],
                Returns::Computed(|binding| {
                    let ends_on_instant =
                        matches!(binding.types[1], DataType::Timestamp(_, Some(_)));
                    let like = Returns::MomentLike(ends_on_instant.into());
                    like.data_type(binding).map(list_of)
                }),
                series,
            ),
        ],
    ),
    define(
        "map_extract element_at",
        &[form(
            &[Map, Any],
            Returns::Computed(map_values),
            map_extract,
        )],
    ),
    define(
        "map_contains",
        &[form(&[Map, Any], Returns::Boolean, |call| {
            let found = lengths(&map_extract(call)?);
            call.strict()
                .booleans(|row| Ok(found.as_primitive::<Int64Type>().value(row) > 0))
        })],
    ),
];

fn word(text: &str) -> ColumnarValue {
    ScalarValue::from(text).into()
}

pub(crate) fn lengths(lists: &ArrayRef) -> ArrayRef {
    let lengths = lists
        .as_list::<i32>()
        .offsets()
        .lengths()
        .map(|length| length as i64);
    Arc::new(Int64Array::new(lengths.collect(), lists.nulls().cloned()))
}

/// Lists of the `items` between `ends` that `keeps`, given the row and the item, is true of.
fn select(
    ends: &OffsetBuffer<i32>,
    items: &ArrayRef,
    keeps: impl Fn(usize, usize) -> bool,
) -> Result<ArrayRef> {
    let (mut kept, mut new_ends) = (Vec::new(), vec![0]);
    for (row, ends) in ends.windows(2).enumerate() {
        kept.extend((ends[0] as u32..ends[1] as u32).filter(|&item| keeps(row, item as usize)));
        new_ends.push(kept.len() as i32);
    }
    Ok(Arc::new(ListArray::try_new(
        Arc::new(Field::new_list_field(items.data_type().clone(), true)),
        OffsetBuffer::new(new_ends.into()),
        take(items, &UInt32Array::from(kept), None)?,
        None,
    )?))
}

/// Makes each NULL list an empty one, and drops NULL elements unless they are to be kept.
fn tidy(lists: &ArrayRef, keeps_nulls: bool) -> Result<ArrayRef> {
    let typed = lists.as_list::<i32>();
    let dropped = typed
        .values()
        .logical_nulls()
        .filter(|nulls| !keeps_nulls && nulls.null_count() > 0);
    if typed.null_count() == 0 && dropped.is_none() {
        return Ok(lists.clone());
    }
    select(typed.offsets(), typed.values(), |row, item| {
        typed.is_valid(row) && dropped.as_ref().is_none_or(|nulls| nulls.is_valid(item))
    })
}

/// Runs `function` on the lists without their NULLs.
fn on_values(call: &Call, function: &ScalarUDF) -> Result<ArrayRef> {
    // DataFusion's know that the two zeros are equal, but not inside a list or a struct.
    let values = |lists: &ArrayRef| match holds(lists.data_type(), DataType::is_floating) {
        true => canonical(&tidy(lists, false)?),
        false => tidy(lists, false),
    };
    let args = (0..call.arity()).map(|position| call.changed(position, values));
    call.delegate(function, args.collect::<Result<_>>()?)
}

pub(crate) fn contains(call: &Call) -> Result<ArrayRef> {
    call.strict().mask(call.forward(&array_has_udf())?)
}

/// An empty list lacks even a NULL.
fn list_contains(call: &Call) -> Result<ArrayRef> {
    let found = contains(call)?;
    if found.null_count() == 0 {
        return Ok(found);
    }
    let lists = call.array(0)?;
    let (lists, found) = (lists.as_list::<i32>(), found.as_boolean());
    call.strict_in(1).optional::<BooleanArray, _>(|row| {
        Ok(match lists.value_length(row) {
            0 => Some(false),
            _ => found.is_valid(row).then(|| found.value(row)),
        })
    })
}

/// As `IN`, to which a NULL list is an empty one.
fn equals_any(call: &Call) -> Result<ArrayRef> {
    let (lists, found) = (call.array(0)?, contains(call)?);
    let (lists, found) = (lists.as_list::<i32>(), found.as_boolean());
    call.strict_in(0).optional::<BooleanArray, _>(|row| {
        if lists.is_null(row) || lists.value_length(row) == 0 {
            return Ok(Some(false));
        }
        let is_known =
            found.is_valid(row) && (found.value(row) || lists.value(row).logical_null_count() == 0);
        Ok(is_known.then(|| found.value(row)))
    })
}

/// A scan can prune on `IN`.
fn as_in_list(args: &[Expr], given: &[DataType], wanted: &[DataType]) -> Option<Expr> {
    let list = convert(&args[0].as_literal()?.to_array().ok()?, &wanted[0]).ok()?;
    let items = list.as_list::<i32>().iter().next()??;
    let items = (0..items.len()).map(|at| ScalarValue::try_from_array(&items, at).ok().map(lit));
    let items = items.collect::<Option<Vec<_>>>()?;
    let value = match given[1] == wanted[1] {
        true => args[1].clone(),
        false => cast(args[1].clone(), wanted[1].clone()),
    };
    (!items.is_empty() && !wanted[1].is_nested()).then(|| value.in_list(items, false))
}

/// A NULL size is zero.
fn resize(call: &Call) -> Result<ArrayRef> {
    let counts = as_floats(&call.array(1)?)?;
    if counts.iter().any(|count| *count < 0.0) {
        return Err(call.error("the size is negative"));
    }
    check_sizes(call.name, counts.iter().map(|count| count * ITEM_BYTES))?;
    let mut args = call.values()?;
    args[1] = call.changed(1, |sizes| {
        let sizes = sizes.as_primitive::<Int64Type>().iter();
        let sizes = sizes.map(Option::unwrap_or_default);
        Ok(Arc::new(Int64Array::from_iter_values(sizes)))
    })?;
    call.strict_in(1)
        .mask(call.delegate(&array_resize_udf(), args)?)
}

pub(crate) fn concat(call: &Call) -> Result<ArrayRef> {
    let args = (0..call.arity()).map(|position| call.changed(position, |lists| tidy(lists, true)));
    call.delegate(&array_concat_udf(), args.collect::<Result<_>>()?)
}

fn sort(call: &Call, order: ColumnarValue, nulls_position: usize) -> Result<ArrayRef> {
    if !(1..call.arity()).all(|position| call.is_constant_at(position)) {
        return Err(call.error("the order must be a constant"));
    }
    let nulls = if call.arity() > nulls_position {
        call.value(nulls_position)?
    } else {
        word("NULLS LAST")
    };
    let sorted = |lists| call.delegate(&array_sort_udf(), vec![lists, order, nulls]);
    let lists = call.array(0)?;
    let (field, ends, items, valid) = lists.as_list::<i32>().clone().into_parts();
    if !is_misordered(items.data_type()) {
        return sorted(call.value(0)?);
    }
    // Each item stands in as its place in the order of them all.
    let in_order = sort_to_indices(&sort_key(&items)?, None, None)?;
    let mut places = vec![0; items.len()];
    for (place, item) in in_order.values().iter().enumerate() {
        places[*item as usize] = place as u32;
    }
    let places = Arc::new(UInt32Array::new(places.into(), items.logical_nulls()));
    let place = Arc::new(Field::new_list_field(DataType::UInt32, true));
    let places: ArrayRef = Arc::new(ListArray::try_new(place, ends, places, valid)?);
    let (_, ends, places, valid) = sorted(places.into())?.as_list::<i32>().clone().into_parts();
    let items = take(&items, &take(&in_order, &places, None)?, None)?;
    Ok(Arc::new(ListArray::try_new(field, ends, items, valid)?))
}

fn element(call: &Call, position: i64) -> Result<ArrayRef> {
    call.delegate(
        &array_element_udf(),
        vec![call.value(0)?, ScalarValue::from(position).into()],
    )
}

/// NULL elements are skipped, and a list of nothing else gives NULL. A NULL separator is a comma.
fn join(call: &Call) -> Result<ArrayRef> {
    let (lists, separator) = (call.array(0)?, call.text(1));
    let (ends, items) = (
        lists.as_list::<i32>().offsets(),
        spelt(lists.as_list::<i32>().values())?,
    );
    let items = items.as_string_view();
    call.strict_in(1).optional_texts(|row, out| {
        let (separator, mut count) = (separator.get(row).unwrap_or(","), 0);
        for item in
            (ends[row] as usize..ends[row + 1] as usize).filter(|&item| items.is_valid(item))
        {
            out.extend([if count == 0 { "" } else { separator }, items.value(item)]);
            count += 1;
        }
        Ok(count > 0 || ends[row] == ends[row + 1])
    })
}

/// A series of dates is one of timestamps.
fn series(call: &Call) -> Result<ArrayRef> {
    check_series(call)?;
    let item = item_type(call.return_type()).unwrap_or(&DataType::Int64);
    match (item, call.name == "range") {
        (DataType::Timestamp(..), is_open) => crate::time::series(call, item, !is_open),
        (_, true) => call.delegate(&range_udf(), call.values()?),
        (_, false) => call.delegate(&gen_series_udf(), call.values()?),
    }
}

fn check_series(call: &Call) -> Result<()> {
    // Moments and intervals are in microseconds, with months of their mean length.
    let numbers = |position: usize| -> Result<Vec<f64>> {
        let array = call.array(position)?;
        if let Some(steps) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
            let steps = steps.iter().map(Option::unwrap_or_default);
            let micros = steps.map(|step| {
                let days = f64::from(step.months) * 30.44 + f64::from(step.days);
                days * 864e8 + step.nanoseconds as f64 / 1e3
            });
            return Ok(micros.collect());
        }
        let array = match array.data_type() {
            DataType::Date32 | DataType::Timestamp(..) => {
                convert(&array, &DataType::Timestamp(TimeUnit::Microsecond, None))?
            }
            _ => array,
        };
        as_floats(&convert(&array, &DataType::Int64)?)
    };
    let given: Vec<_> = (0..call.arity()).map(numbers).collect::<Result<_>>()?;
    let count = |row: usize| match &given[..] {
        [stops] => stops[row],
        [starts, stops] => stops[row] - starts[row],
        [starts, stops, steps] if steps[row] != 0.0 => (stops[row] - starts[row]) / steps[row],
        _ => 0.0,
    };
    check_sizes(call.name, (0..call.rows).map(|row| count(row) * ITEM_BYTES))
}

fn map_values(binding: &Binding) -> Result<DataType> {
    match &binding.types[0] {
        DataType::Map(entries, _) if let DataType::Struct(parts) = entries.data_type() => {
            Ok(list_of(parts[1].data_type().clone()))
        }
        _ => plan_err!("{} needs a map", binding.name),
    }
}

/// A list of the key's value, which is empty if the map lacks the key.
fn map_extract(call: &Call) -> Result<ArrayRef> {
    let (maps, wanted) = (call.array(0)?, call.array(1)?);
    let (maps, key_type) = (maps.as_map(), maps.as_map().key_type());
    let common =
        datafusion::logical_expr::binary::comparison_coercion(key_type, wanted.data_type());
    let common = common.ok_or_else(|| call.error("the key is not of the map's type"))?;
    let (keys, wanted) = (convert(maps.keys(), &common)?, convert(&wanted, &common)?);
    let compare = make_comparator(
        &canonical(&keys)?,
        &canonical(&wanted)?,
        SortOptions::default(),
    )?;
    call.strict_in(1)
        .mask(select(maps.offsets(), maps.values(), |row, entry| {
            compare(entry, row).is_eq()
        })?)
}
