//! An exact `sum`. Integers and decimals are added into 128 bits as they are, with no cast.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, PrimitiveArray, downcast_integer,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, DecimalType,
    DurationMicrosecondType, FieldRef, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::NullState;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;

use super::span_sum::SpanTotal;
use crate::plan::types::{HUGEINT, sql_name};

pub(crate) fn sum() -> AggregateUDF {
    AggregateUDF::new_from_impl(ExactSum {
        signature: Signature::user_defined(Volatility::Immutable),
        inexact: Sum::new(),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum {
    signature: Signature,
    /// For floats.
    inexact: Sum,
}

trait Exact: ArrowPrimitiveType<Native: Into<i128>> + Send + Sync + std::fmt::Debug {}

impl<T: ArrowPrimitiveType<Native: Into<i128>> + Send + Sync + std::fmt::Debug> Exact for T {}

/// An `$accumulator` for the input's type if that is exact, else `$otherwise`.
macro_rules! by_input_type {
    ($args:ident, $accumulator:ident, $otherwise:expr) => {{
        macro_rules! build {
            ($input:ty) => {
                Ok(Box::new($accumulator::<$input>::new(
                    $args.return_field.data_type(),
                )))
            };
        }
        downcast_integer! {
            $args.expr_fields[0].data_type() => (build),
            DataType::Decimal128(..) => build!(Decimal128Type),
            _ => $otherwise,
        }
    }};
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::*;
        Ok(vec![match types {
            [Dictionary(_, values)] => return self.coerce_types(std::slice::from_ref(values)),
            [Boolean | Null] => Int8,
            [Float16 | Float32 | Float64] => Float64,
            [Decimal32(_, scale) | Decimal64(_, scale) | Decimal256(_, scale)] => {
                Decimal128(DECIMAL128_MAX_PRECISION, *scale)
            }
            [Duration(_)] => Duration(TimeUnit::Microsecond),
            [Interval(_)] => Interval(IntervalUnit::MonthDayNano),
            [input @ Decimal128(..)] => input.clone(),
            [input] if input.is_integer() => input.clone(),
            [input] => return plan_err!("cannot sum values of type {}", sql_name(input)),
            _ => return plan_err!("sum takes one argument"),
        }])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match &types[0] {
            DataType::Decimal128(_, scale) => {
                Ok(DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale))
            }
            input if input.is_integer() => Ok(HUGEINT),
            _ => self.inexact.return_type(types),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.inexact.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match (args.is_distinct, args.return_field.data_type()) {
            (true, DataType::Duration(_) | DataType::Interval(_)) => {
                plan_err!("cannot sum distinct intervals here")
            }
            (false, span @ DataType::Duration(_)) => {
                Ok(Box::new(SpanTotal::<DurationMicrosecondType>::new(span)))
            }
            (false, span @ DataType::Interval(_)) => {
                Ok(Box::new(SpanTotal::<IntervalMonthDayNanoType>::new(span)))
            }
            (true, _) => by_input_type!(args, DistinctTotal, self.inexact.accumulator(args)),
            (false, _) => by_input_type!(args, Total, self.inexact.accumulator(args)),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match args.return_field.data_type() {
            DataType::Float64 => self.inexact.create_sliding_accumulator(args),
            _ => self.accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct && args.return_field.data_type().is_numeric()
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        by_input_type!(
            args,
            GroupTotals,
            self.inexact.create_groups_accumulator(args)
        )
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

fn overflow() -> DataFusionError {
    DataFusionError::Execution("overflow in sum: the total has more than 38 digits".to_owned())
}

fn fits(total: i128) -> bool {
    Decimal128Type::is_valid_decimal_precision(total, DECIMAL128_MAX_PRECISION)
}

fn scalar(total: Option<i128>, data_type: &DataType) -> Result<ScalarValue> {
    if !total.is_none_or(fits) {
        return Err(overflow());
    }
    ScalarValue::new_primitive::<Decimal128Type>(total, data_type)
}

fn add_up<T: Exact>(array: &PrimitiveArray<T>) -> Result<i128> {
    let values = array.values();
    let total = match array.nulls() {
        None => add_values::<T>(values.iter().copied()),
        Some(nulls) => add_values::<T>(nulls.valid_indices().map(|index| values[index])),
    };
    total.ok_or_else(overflow)
}

fn add_values<T: Exact>(values: impl Iterator<Item = T::Native>) -> Option<i128> {
    let mut values = values.map(Into::<i128>::into);
    if size_of::<T::Native>() > size_of::<u64>() {
        return values.try_fold(0, i128::checked_add);
    }
    // Halves of 32 bits cannot overflow 64 in one batch, and their sums vectorize.
    let (high, low) = values.fold((0i64, 0u64), |(high, low), value| {
        (high + (value >> 32) as i64, low + u64::from(value as u32))
    });
    Some((i128::from(high) << 32) + i128::from(low))
}

#[derive(Debug)]
struct Total<T> {
    total: i128,
    values: usize,
    data_type: DataType,
    input: PhantomData<T>,
}

impl<T: Exact> Total<T> {
    fn new(data_type: &DataType) -> Self {
        Self {
            total: 0,
            values: 0,
            data_type: data_type.clone(),
            input: PhantomData,
        }
    }

    fn add<U: Exact>(&mut self, array: &PrimitiveArray<U>) -> Result<()> {
        self.total = self
            .total
            .checked_add(add_up(array)?)
            .ok_or_else(overflow)?;
        self.values += array.len() - array.null_count();
        Ok(())
    }
}

impl<T: Exact> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(values[0].as_primitive::<T>())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add(states[0].as_primitive::<Decimal128Type>())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let array = values[0].as_primitive::<T>();
        self.total = self
            .total
            .checked_sub(add_up(array)?)
            .ok_or_else(overflow)?;
        self.values -= array.len() - array.null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        scalar((self.values > 0).then_some(self.total), &self.data_type)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

#[derive(Debug)]
struct DistinctTotal<T> {
    /// A sliding window forgets a value when its last occurrence leaves.
    occurrences: HashMap<i128, usize>,
    total: i128,
    data_type: DataType,
    input: PhantomData<T>,
}

impl<T: Exact> DistinctTotal<T> {
    fn new(data_type: &DataType) -> Self {
        Self {
            occurrences: HashMap::new(),
            total: 0,
            data_type: data_type.clone(),
            input: PhantomData,
        }
    }

    fn add<U: Exact>(&mut self, array: &PrimitiveArray<U>) -> Result<()> {
        for value in array.iter().flatten().map(Into::into) {
            let count = self.occurrences.entry(value).or_default();
            *count += 1;
            if *count == 1 {
                self.total = self.total.checked_add(value).ok_or_else(overflow)?;
            }
        }
        Ok(())
    }
}

impl<T: Exact> Accumulator for DistinctTotal<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(values[0].as_primitive::<T>())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut lists = states[0].as_list::<i32>().iter().flatten();
        lists.try_for_each(|values| self.add(values.as_primitive::<Decimal128Type>()))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0]
            .as_primitive::<T>()
            .iter()
            .flatten()
            .map(Into::into)
        {
            match self.occurrences.get_mut(&value) {
                Some(count @ 2..) => *count -= 1,
                _ => {
                    self.occurrences.remove(&value);
                    self.total = self.total.checked_sub(value).ok_or_else(overflow)?;
                }
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = Decimal128Array::from_iter_values(self.occurrences.keys().copied());
        let values = Arc::new(values.with_data_type(self.data_type.clone()));
        Ok(vec![
            SingleRowListArrayBuilder::new(values).build_list_scalar(),
        ])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        scalar(
            (!self.occurrences.is_empty()).then_some(self.total),
            &self.data_type,
        )
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.occurrences.capacity() * size_of::<(i128, usize)>()
    }
}

struct GroupTotals<T> {
    totals: Vec<i128>,
    nulls: NullState,
    data_type: DataType,
    input: PhantomData<T>,
}

impl<T: Exact> GroupTotals<T> {
    fn new(data_type: &DataType) -> Self {
        Self {
            totals: Vec::new(),
            nulls: NullState::new(),
            data_type: data_type.clone(),
            input: PhantomData,
        }
    }

    fn add<U: Exact>(
        &mut self,
        array: &PrimitiveArray<U>,
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, 0);
        let totals = self.totals.as_mut_slice();
        let mut overflowed = false;
        self.nulls
            .accumulate(groups, array, filter, group_count, |group, value| {
                let (total, wrapped) = totals[group].overflowing_add(value.into());
                totals[group] = total;
                // Narrower values would need 2^63 rows to wrap.
                overflowed |= wrapped && size_of::<U::Native>() > size_of::<u64>();
            });
        if overflowed { Err(overflow()) } else { Ok(()) }
    }
}

impl<T: Exact> GroupsAccumulator for GroupTotals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.add(values[0].as_primitive::<T>(), groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.add(
            states[0].as_primitive::<Decimal128Type>(),
            groups,
            None,
            group_count,
        )
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let totals = emit_to.take_needed(&mut self.totals);
        if !totals.iter().copied().all(fits) {
            return Err(overflow());
        }
        let totals = Decimal128Array::new(totals.into(), self.nulls.build(emit_to));
        Ok(Arc::new(totals.with_data_type(self.data_type.clone())))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let array = values[0].as_primitive::<T>();
        let totals = array.values().iter().map(|&value| value.into()).collect();
        let totals = Decimal128Array::new(totals, filtered_null_mask(filter, array));
        Ok(vec![Arc::new(
            totals.with_data_type(self.data_type.clone()),
        )])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.nulls.size()
    }
}
