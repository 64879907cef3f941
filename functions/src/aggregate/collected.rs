//! Aggregates that need all of a group's values: DataFusion's `array_agg` collects them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;

use super::summary::Summary;
use crate::scalar::list_of;
use crate::sql_name;

pub(super) fn function(name: &'static str) -> AggregateUDF {
    Collected {
        name,
        signature: Signature::user_defined(Volatility::Immutable),
    }
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Collected {
    name: &'static str,
    signature: Signature,
}

impl Collected {
    fn summary(&self, args: &AccumulatorArgs) -> Result<Summary> {
        let constant = |position: usize| {
            let literal = args.exprs[position].downcast_ref::<Literal>();
            literal
                .map(Literal::value)
                .ok_or_else(|| plan_datafusion_err!("{} needs a constant fraction", self.name))
        };
        Ok(match self.name {
            "mode" => Summary::Mode,
            "histogram" => Summary::Histogram,
            _ => {
                let (fractions, is_list) = match constant(1)? {
                    ScalarValue::List(list) => (list.value(0), true),
                    single => (single.to_array()?, false),
                };
                let is_descending =
                    args.exprs.len() == 3 && *constant(2)? == ScalarValue::from(true);
                let checked = |fraction: Option<f64>| match fraction {
                    Some(fraction @ -1.0..=1.0) => {
                        Ok((fraction.abs(), is_descending != (fraction < 0.0)))
                    }
                    _ => plan_err!("{} needs a fraction between 0 and 1", self.name),
                };
                Summary::Quantiles {
                    fractions: fractions
                        .as_primitive::<Float64Type>()
                        .iter()
                        .map(checked)
                        .collect::<Result<_>>()?,
                    is_list,
                    interpolates: self.name == "quantile_cont",
                }
            }
        })
    }

    fn collector<'a>(args: &AccumulatorArgs<'a>) -> AccumulatorArgs<'a> {
        AccumulatorArgs {
            return_field: Arc::new(Field::new(
                "values",
                list_of(args.expr_fields[0].data_type().clone()),
                true,
            )),
            ignore_nulls: true,
            order_bys: &[],
            exprs: &args.exprs[..1],
            expr_fields: &args.expr_fields[..1],
            ..args.clone()
        }
    }
}

impl AggregateUDFImpl for Collected {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// A quantile's third argument, which planning adds, says that the order is descending.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::*;
        let mut types = types.to_vec();
        match (self.name.starts_with("quantile"), types.as_mut_slice()) {
            (false, [_]) => {}
            (false, _) => return plan_err!("{} takes one argument", self.name),
            (true, [_, fraction] | [_, fraction, Boolean]) => {
                *fraction = if fraction.is_list() {
                    list_of(Float64)
                } else {
                    Float64
                }
            }
            (true, _) => {
                return plan_err!(
                    "{} takes a value, and a fraction or a list of them",
                    self.name
                );
            }
        }
        if let Dictionary(_, values) = &types[0] {
            types[0] = (**values).clone();
        }
        types[0] = match (self.name, &types[0]) {
            (_, Null) => Float64,
            (_, Interval(_)) => {
                return plan_err!("{} cannot order intervals; use their epoch", self.name);
            }
            ("quantile_cont", Date32 | Date64) => Timestamp(TimeUnit::Microsecond, None),
            ("quantile_cont", Decimal128(38, 0)) => Float64,
            (
                "quantile_cont",
                exact @ (Float32 | Decimal128(..) | Timestamp(..) | Duration(_) | Time64(_)),
            ) => exact.clone(),
            ("quantile_cont", number) if number.is_numeric() => Float64,
            ("quantile_cont", other) => {
                return plan_err!(
                    "cannot interpolate between values of type {}",
                    sql_name(other)
                );
            }
            (_, other) => other.clone(),
        };
        Ok(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match types.get(1) {
            Some(fractions) if fractions.is_list() => list_of(types[0].clone()),
            _ if self.name == "histogram" => {
                DataType::Map(super::summary::entry_field(&types[0]), false)
            }
            _ => types[0].clone(),
        })
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        array_agg_udaf().state_fields(StateFieldsArgs {
            ordering_fields: &[],
            ..args
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Summarizing(
            array_agg_udaf().accumulator(Self::collector(&args))?,
            self.summary(&args)?,
        )))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Summarizing(
            array_agg_udaf().create_groups_accumulator(Self::collector(&args))?,
            self.summary(&args)?,
        )))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn supports_within_group_clause(&self) -> bool {
        self.name == "mode"
    }
}

#[derive(Debug)]
struct Summarizing<A>(A, Summary);

impl Accumulator for Summarizing<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&values[..1])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&values[..1])
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.1.of(self.0.evaluate()?.to_array()?.as_list())?, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

impl GroupsAccumulator for Summarizing<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.0
            .update_batch(&values[..1], groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.0.merge_batch(states, groups, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.0.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.1.of(self.0.evaluate(emit_to)?.as_list())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.0.convert_to_state(&values[..1], filter)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
