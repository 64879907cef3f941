//! Casts batches that a plan has already given, as `CAST` would have.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{cast, col};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::{Planner, values};

impl Planner {
    /// A function that casts an array of the type `from` for `column`.
    pub fn conversion(
        &self,
        from: &DataType,
        column: &Field,
    ) -> Result<impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + use<>> {
        let schema = Arc::new(Schema::new([Arc::new(Field::new(
            "value",
            from.clone(),
            true,
        ))]));
        let columns = Arc::new(DFSchema::try_from(schema.clone())?);
        let context = SimplifyContext::builder()
            .with_schema(columns.clone())
            .with_config_options(self.state.config_options().clone());
        let (to, value) = (column.data_type(), col("value"));
        let expr = match from == to {
            _ if values::is_uuid(column) => cast(values::uuid(value), to.clone()),
            true => value,
            false => (self.coercion).expr(cast(value, to.clone()), &columns)?,
        };
        let expr = ExprSimplifier::new(context.build()).simplify(expr)?;
        let expr = self.state.create_physical_expr(expr, &columns)?;
        Ok(move |array: &ArrayRef| {
            let batch = RecordBatch::try_new(schema.clone(), vec![array.clone()])?;
            expr.evaluate(&batch)?.into_array(array.len())
        })
    }
}
