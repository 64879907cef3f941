//! `min` and `max`. DataFusion's lose infinities and NaN in groups, take a day for more than thirty
//! hours, and pass over a NULL in a struct.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, SetMonotonicity,
    Signature, StatisticsArgs,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use super::best;
use super::moving::States;
use crate::order::is_misordered;

pub(super) fn function(name: &str) -> AggregateUDF {
    Extreme(if name == "max" {
        max_udaf()
    } else {
        min_udaf()
    })
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme(Arc<AggregateUDF>);

impl Extreme {
    /// What computes it by sort keys, if the values need them.
    fn by_keys(&self, args: &AccumulatorArgs) -> Option<AggregateUDF> {
        let name = if self.name() == "max" {
            "arg_max"
        } else {
            "arg_min"
        };
        is_misordered(args.return_type()).then(|| best::function(name))
    }
}

/// NaN is the greatest float.
macro_rules! floats {
    ($arrow:ty, $native:ty, $data_type:expr, $is_max:expr) => {
        match $is_max {
            true => Box::new(
                PrimitiveGroupsAccumulator::<$arrow, _>::new($data_type, |max, new| {
                    *max = if new > *max || new.is_nan() {
                        new
                    } else {
                        *max
                    };
                })
                .with_starting_value(<$native>::NEG_INFINITY),
            ),
            false => Box::new(
                PrimitiveGroupsAccumulator::<$arrow, _>::new($data_type, |min, new| {
                    *min = min.min(new)
                })
                .with_starting_value(<$native>::NAN),
            ),
        }
    };
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        (self.by_keys(&args).as_ref().unwrap_or(&self.0)).accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match is_misordered(args.return_type()) {
            true => States::boxed(Arc::new(function(self.name())), &args),
            false => self.0.create_sliding_accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        is_misordered(args.return_type()) || self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let is_max = self.name() == "max";
        Ok(match args.return_type() {
            data_type @ DataType::Float32 => floats!(Float32Type, f32, data_type, is_max),
            data_type @ DataType::Float64 => floats!(Float64Type, f64, data_type, is_max),
            _ => {
                (self.by_keys(&args).as_ref().unwrap_or(&self.0)).create_groups_accumulator(args)?
            }
        })
    }

    fn is_descending(&self) -> Option<bool> {
        self.0.is_descending()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn value_from_stats(&self, args: &StatisticsArgs) -> Option<ScalarValue> {
        self.0.value_from_stats(args)
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.0.inner().set_monotonicity(data_type)
    }
}
