//! `product`.

use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use super::one_group::OneGroup;

pub(super) fn function() -> AggregateUDF {
    Product(Signature::exact(
        vec![DataType::Float64],
        Volatility::Immutable,
    ))
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Product(Signature);

impl AggregateUDFImpl for Product {
    fn name(&self) -> &str {
        "product"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(OneGroup::boxed(
            self.create_groups_accumulator(args)?,
            vec![DataType::Float64],
        ))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        if args.is_distinct {
            return not_impl_err!("product(DISTINCT …) beside other aggregates");
        }
        let products = PrimitiveGroupsAccumulator::<Float64Type, _>::new(
            &DataType::Float64,
            |product, factor| *product *= factor,
        );
        Ok(Box::new(products.with_starting_value(1.0)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
