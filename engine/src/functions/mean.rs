//! An `avg` that divides the exact sum of integers or decimals by their count. Only the result is a double.

use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};

pub(crate) fn mean() -> AggregateUDF {
    AggregateUDF::new_from_impl(ExactMean {
        signature: Signature::user_defined(Volatility::Immutable),
        sum: super::sum(),
        count: Count::new().into(),
        inexact: Avg::new().into(),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactMean {
    signature: Signature,
    sum: AggregateUDF,
    count: AggregateUDF,
    /// For floats and durations.
    inexact: AggregateUDF,
}

fn is_exact(input: &DataType) -> bool {
    input.is_integer() || input.is_decimal()
}

impl ExactMean {
    /// What `make` makes of the sum and of the count, each given its own result's field.
    fn parts<T>(
        &self,
        inputs: &[FieldRef],
        make: impl Fn(&AggregateUDF, FieldRef) -> Result<T>,
    ) -> Result<Parts<T>> {
        let part = |function: &AggregateUDF| make(function, function.return_field(inputs)?);
        Ok(Parts {
            sum: part(&self.sum)?,
            count: part(&self.count)?,
        })
    }

    /// `make` for the parts, which `whole` puts together, or else for the inexact mean.
    fn accumulating<T>(
        &self,
        args: AccumulatorArgs,
        make: fn(&AggregateUDF, AccumulatorArgs) -> Result<T>,
        whole: fn(Parts<T>) -> T,
    ) -> Result<T> {
        if !is_exact(args.expr_fields[0].data_type()) {
            return make(&self.inexact, args);
        }
        let part = |function: &AggregateUDF, return_field| {
            let args = AccumulatorArgs {
                return_field,
                ..args.clone()
            };
            make(function, args)
        };
        self.parts(args.expr_fields, part).map(whole)
    }
}

impl AggregateUDFImpl for ExactMean {
    fn name(&self) -> &str {
        self.inexact.name()
    }

    fn aliases(&self) -> &[String] {
        self.inexact.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [DataType::Dictionary(_, values)] => self.coerce_types(from_ref(values)),
            [input] if is_exact(input) => self.sum.coerce_types(types),
            _ => {
                let field = |it: &DataType| Arc::new(Field::new("", it.clone(), true));
                let fields: Vec<_> = types.iter().map(field).collect();
                let coerced = fields_with_udf(&fields, &self.inexact)?;
                Ok(coerced.iter().map(|it| it.data_type().clone()).collect())
            }
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match is_exact(&types[0]) {
            true => Ok(DataType::Float64),
            false => self.inexact.return_type(types),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if !is_exact(args.input_fields[0].data_type()) {
            return self.inexact.state_fields(args);
        }
        let Parts { sum, count } = self.parts(args.input_fields, |function, return_field| {
            function.state_fields(StateFieldsArgs {
                return_field,
                ..args
            })
        })?;
        Ok([sum, count].concat())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.accumulating(args, AggregateUDF::accumulator, |it| Box::new(it))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let make = AggregateUDF::create_sliding_accumulator;
        self.accumulating(args, make, |it| Box::new(it))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.inexact.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let make = AggregateUDF::create_groups_accumulator;
        self.accumulating(args, make, |it| Box::new(it))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// Each has a state of one column.
#[derive(Debug)]
struct Parts<T> {
    sum: T,
    count: T,
}

fn quotients(sums: &ArrayRef, counts: &ArrayRef) -> Result<ArrayRef> {
    let sums = sums.as_primitive::<Decimal128Type>();
    let unit = 10_f64.powi(sums.scale().into());
    let divide = |sum: i128, count: i64| sum as f64 / (count as f64 * unit);
    let means: Float64Array = binary(sums, counts.as_primitive::<Int64Type>(), divide)?;
    Ok(Arc::new(means))
}

impl Accumulator for Parts<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.update_batch(values)?;
        self.count.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(&states[..1])?;
        self.count.merge_batch(&states[1..])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.retract_batch(values)?;
        self.count.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.count.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok([self.sum.state()?, self.count.state()?].concat())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (sum, count) = (self.sum.evaluate()?, self.count.evaluate()?);
        ScalarValue::try_from_array(&quotients(&sum.to_array()?, &count.to_array()?)?, 0)
    }

    fn size(&self) -> usize {
        self.sum.size() + self.count.size()
    }
}

impl GroupsAccumulator for Parts<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sum.update_batch(values, groups, filter, group_count)?;
        self.count.update_batch(values, groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.sum.merge_batch(&states[..1], groups, group_count)?;
        self.count.merge_batch(&states[1..], groups, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        quotients(&self.sum.evaluate(emit_to)?, &self.count.evaluate(emit_to)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok([self.sum.state(emit_to)?, self.count.state(emit_to)?].concat())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let sums = self.sum.convert_to_state(values, filter)?;
        Ok([sums, self.count.convert_to_state(values, filter)?].concat())
    }

    fn size(&self) -> usize {
        self.sum.size() + self.count.size()
    }
}
