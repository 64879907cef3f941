//! Paimon's aggregate functions, each folding one column of a window.
//!
//! Most only choose among the versions' values, so they fold row numbers, and serve any type.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, ListArray, MapArray, PrimitiveArray,
    StringViewArray, UInt32Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type,
};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use trawl_resources::{Error, Result};

use super::windows::comparator;
use crate::paimon::bad_values;
use crate::paimon::schema::Schema;
use crate::paimon::types::Column;

/// What one version does to a column. Older ones are behind their sequence group's newest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Skip,
    Add,
    AddOlder,
    Retract,
    RetractOlder,
}

#[derive(Clone, Copy)]
pub(super) struct Versions<'a> {
    /// The rows of each key, oldest first.
    pub keys: &'a [&'a [u32]],
    /// By row: whether its value replaces the result so far, before its step.
    pub restarts: &'a [bool],
    pub steps: &'a [Step],
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    /// A sequence group's own columns, and its members without a function. Neither heeds older rows.
    Sequence,
    GroupMember,
    Last,
    LastNonNull,
    First,
    FirstNonNull,
    Min,
    Max,
    Sum,
    Product,
    ListAgg,
    Collect,
    MergeMap,
}

pub(super) struct Aggregate {
    function: Function,
    name: String,
    ignores_retractions: bool,
    distinct: bool,
    delimiter: String,
}

impl Aggregate {
    fn of(function: Function) -> Self {
        Self {
            function,
            name: String::new(),
            ignores_retractions: false,
            distinct: false,
            delimiter: String::new(),
        }
    }

    pub fn sequence() -> Self {
        Self::of(Function::Sequence)
    }

    pub fn group_member() -> Self {
        Self::of(Function::GroupMember)
    }

    pub fn named(name: &str, column: &Column, table: &Schema) -> Result<Self> {
        let function = match (name, column.kind.arrow()?) {
            ("last_value", _) => Function::Last,
            ("last_non_null_value", _) => Function::LastNonNull,
            ("first_value", _) => Function::First,
            ("first_non_null_value" | "first_not_null_value", _) => Function::FirstNonNull,
            ("min", flat) if !flat.is_nested() => Function::Min,
            ("max", flat) if !flat.is_nested() => Function::Max,
            ("bool_and", DataType::Boolean) => Function::Min,
            ("bool_or", DataType::Boolean) => Function::Max,
            ("sum", number) if number.is_numeric() => Function::Sum,
            ("product", number) if number.is_integer() || number.is_floating() => Function::Product,
            ("listagg", DataType::Utf8View) => Function::ListAgg,
            ("collect", DataType::List(_)) => Function::Collect,
            ("merge_map", DataType::Map(..)) => Function::MergeMap,
            _ => {
                return Err(Error::invalid(format!(
                    "the aggregate function '{name}' is not supported on {}",
                    column.kind
                )));
            }
        };
        let key = |suffix| format!("fields.{}.{suffix}", column.name);
        Ok(Self {
            function,
            name: name.into(),
            ignores_retractions: table.flag(&key("ignore-retract"))?,
            distinct: table.flag(&key("distinct"))?,
            delimiter: table
                .option(&key("list-agg-delimiter"))
                .unwrap_or(",")
                .into(),
        })
    }

    /// A value for each key.
    pub fn fold(&self, values: &ArrayRef, versions: Versions) -> Result<ArrayRef> {
        match (self.function, values.data_type()) {
            (Function::Sum | Function::Product, data_type) => match data_type {
                DataType::Int8 => self.arithmetic::<Int8Type>(values, versions),
                DataType::Int16 => self.arithmetic::<Int16Type>(values, versions),
                DataType::Int32 => self.arithmetic::<Int32Type>(values, versions),
                DataType::Int64 => self.arithmetic::<Int64Type>(values, versions),
                DataType::Float32 => self.arithmetic::<Float32Type>(values, versions),
                DataType::Float64 => self.arithmetic::<Float64Type>(values, versions),
                _ => {
                    let sums = self.arithmetic::<Decimal128Type>(values, versions)?;
                    let decimals = sums.as_primitive::<Decimal128Type>();
                    (decimals.validate_decimal_precision(decimals.precision()))
                        .map_err(bad_values)?;
                    Ok(sums)
                }
            },
            (Function::ListAgg, _) => self.list_agg(values, versions),
            (Function::Collect, DataType::List(item)) => {
                let lists = values.as_list::<i32>();
                let (offsets, nulls, items) =
                    self.gather(values, lists.offsets(), lists.values(), versions)?;
                let items = take(lists.values(), &items, None).map_err(bad_values)?;
                let lists = ListArray::try_new(item.clone(), offsets, items, nulls);
                Ok(Arc::new(lists.map_err(bad_values)?))
            }
            (Function::MergeMap, DataType::Map(entry, _)) => {
                let maps = values.as_map();
                let (offsets, nulls, pairs) =
                    self.gather(values, maps.offsets(), maps.keys(), versions)?;
                let pairs = take(maps.entries(), &pairs, None).map_err(bad_values)?;
                let maps = MapArray::try_new(
                    entry.clone(),
                    offsets,
                    pairs.as_struct().clone(),
                    nulls,
                    false,
                );
                Ok(Arc::new(maps.map_err(bad_values)?))
            }
            _ => self.choose(values, versions),
        }
    }

    /// `add` takes the result so far, a value, and a flag of its own that is clear for each new key.
    fn run<T, All: FromIterator<Option<T>>>(
        &self,
        Versions {
            keys,
            restarts,
            steps,
        }: Versions,
        value: impl Fn(usize) -> Option<T>,
        add: impl Fn(Option<T>, Option<T>, &mut bool) -> Result<Option<T>>,
        retract: impl Fn(Option<T>, Option<T>) -> Result<Option<T>>,
    ) -> Result<All> {
        let heeds_older = !matches!(self.function, Function::Sequence | Function::GroupMember);
        let appends_older = self.function == Function::Collect && !self.ignores_retractions;
        let fold = |rows: &&[u32]| {
            if let [only] = rows {
                return Ok(value(*only as usize));
            }
            let (mut result, mut flag) = (None, false);
            for row in rows.iter().map(|row| *row as usize) {
                if restarts[row] {
                    result = value(row);
                }
                result = match steps[row] {
                    Step::Skip => result,
                    Step::AddOlder | Step::RetractOlder if !heeds_older => result,
                    Step::AddOlder if !appends_older => add(value(row), result, &mut flag)?,
                    Step::Add | Step::AddOlder => add(result, value(row), &mut flag)?,
                    _ if self.ignores_retractions => result,
                    Step::Retract | Step::RetractOlder => retract(result, value(row))?,
                };
            }
            Ok(result)
        };
        keys.iter().map(fold).collect()
    }

    fn cannot_retract(&self) -> Error {
        Error::bad_data(format!(
            "the aggregate function '{}' cannot take a value back, and 'ignore-retract' is not set",
            self.name
        ))
    }

    fn choose(&self, values: &ArrayRef, versions: Versions) -> Result<ArrayRef> {
        let column = std::slice::from_ref(values);
        let (compare, nulls) = (comparator(column, column, false)?, values.nulls());
        let is_less = |a: u32, b: u32| compare(a as usize, b as usize).is_lt();
        let add = |so_far: Option<u32>, value: Option<u32>, has_first: &mut bool| {
            Ok(match (self.function, so_far.zip(value)) {
                (Function::Min, Some((a, b))) if is_less(a, b) => so_far,
                (Function::Max, Some((a, b))) if !is_less(a, b) => so_far,
                (Function::Min | Function::Max | Function::LastNonNull, _) => value.or(so_far),
                (Function::FirstNonNull, _) if value.is_none() => so_far,
                (Function::First | Function::FirstNonNull, _) => {
                    if std::mem::replace(has_first, true) {
                        so_far
                    } else {
                        value
                    }
                }
                _ => value,
            })
        };
        let retract = |so_far: Option<u32>, value: Option<u32>| match self.function {
            Function::Sequence => Ok(value),
            Function::GroupMember | Function::Last => Ok(None),
            Function::LastNonNull => Ok(so_far.filter(|_| value.is_none())),
            _ => Err(self.cannot_retract()),
        };
        let value = |row| {
            nulls
                .is_none_or(|it| it.is_valid(row))
                .then_some(row as u32)
        };
        let rows: UInt32Array = self.run(versions, value, add, retract)?;
        take(values, &rows, None).map_err(bad_values)
    }

    /// Overflow is an error.
    fn arithmetic<T: ArrowPrimitiveType>(
        &self,
        values: &ArrayRef,
        versions: Versions,
    ) -> Result<ArrayRef> {
        let (numbers, is_sum) = (values.as_primitive::<T>(), self.function == Function::Sum);
        let checked = |result: Result<_, ArrowError>| result.map(Some).map_err(bad_values);
        let add = |a: Option<T::Native>, b: Option<T::Native>, _: &mut bool| match a.zip(b) {
            Some((a, b)) if is_sum => checked(a.add_checked(b)),
            Some((a, b)) => checked(a.mul_checked(b)),
            None => Ok(a.or(b)),
        };
        let retract = |a: Option<T::Native>, b: Option<T::Native>| match (a, b) {
            (Some(a), Some(b)) if is_sum => checked(a.sub_checked(b)),
            (None, Some(b)) if is_sum => checked(b.neg_checked()),
            (Some(a), Some(b)) if T::DATA_TYPE.is_floating() => Ok(Some(a.div_wrapping(b))),
            (Some(a), Some(b)) => checked(a.div_checked(b)),
            _ => Ok(a),
        };
        let value = |row| numbers.is_valid(row).then(|| numbers.value(row));
        let results: Vec<_> = self.run(versions, value, add, retract)?;
        let results = PrimitiveArray::<T>::from_iter(results);
        Ok(Arc::new(results.with_data_type(values.data_type().clone())))
    }

    fn list_agg(&self, values: &ArrayRef, versions: Versions) -> Result<ArrayRef> {
        let (texts, delimiter) = (values.as_string_view(), self.delimiter.as_str());
        // Java's whitespace has the separators U+001C to U+001F, and no space that does not break.
        let is_space = |c: char| match c {
            '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
            c => c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c),
        };
        let has_text = |text: &str| !text.chars().all(is_space);
        let add = |so_far: Option<String>, value: Option<String>, _: &mut bool| {
            let Some(value) = value.filter(|it| has_text(it)) else {
                return Ok(so_far);
            };
            let Some(so_far) = so_far.filter(|it| has_text(it)) else {
                return Ok(Some(value));
            };
            if !self.distinct {
                return Ok(Some(so_far + delimiter + &value));
            }
            let mut seen: HashSet<_> = so_far.split(delimiter).collect();
            let new = value
                .split(delimiter)
                .filter(|it| has_text(it) && seen.insert(it));
            Ok(Some(
                new.fold(so_far.clone(), |all, it| all + delimiter + it),
            ))
        };
        let value = |row| texts.is_valid(row).then(|| texts.value(row).to_owned());
        let joined: StringViewArray =
            self.run(versions, value, add, |_, _| Err(self.cannot_retract()))?;
        Ok(Arc::new(joined))
    }

    /// Folds lists or maps into the places of their items, which `identities` tell apart.
    fn gather(
        &self,
        values: &ArrayRef,
        offsets: &OffsetBuffer<i32>,
        identities: &ArrayRef,
        versions: Versions,
    ) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>, UInt32Array)> {
        let converter = RowConverter::new(vec![SortField::new(identities.data_type().clone())]);
        let rows = converter.and_then(|it| it.convert_columns(std::slice::from_ref(identities)));
        let rows: Rows = rows.map_err(bad_values)?;
        let identity = |item: &u32| rows.row(*item as usize);
        let is_map = self.function == Function::MergeMap;
        let retract = |so_far: Option<Vec<u32>>, value: Option<Vec<u32>>| {
            let Some(mut items) = so_far else {
                return Ok(None);
            };
            for gone in value.iter().flatten().map(identity) {
                if let Some(at) = items.iter().position(|item| identity(item) == gone) {
                    items.remove(at);
                }
            }
            Ok(Some(items))
        };
        let add = |so_far: Option<Vec<u32>>, value: Option<Vec<u32>>, _: &mut bool| {
            let so_far = if is_map {
                retract(so_far, value.clone())?
            } else {
                so_far
            };
            let mut items = [so_far, value]
                .into_iter()
                .flatten()
                .reduce(|a, b| [a, b].concat());
            if let Some(items) = items.as_mut().filter(|_| self.distinct) {
                let mut seen = HashSet::new();
                items.retain(|item| seen.insert(identity(item)));
            }
            Ok(items)
        };
        let items = |row: usize| (offsets[row] as u32..offsets[row + 1] as u32).collect();
        let value = |row| values.is_valid(row).then(|| items(row));
        let all: Vec<Option<Vec<u32>>> = self.run(versions, value, add, retract)?;
        let offsets =
            OffsetBuffer::from_lengths(all.iter().map(|it| it.as_ref().map_or(0, Vec::len)));
        let nulls = all.iter().map(Option::is_some).collect();
        let items = UInt32Array::from_iter_values(all.into_iter().flatten().flatten());
        Ok((offsets, Some(nulls), items))
    }
}
