//! Aggregates over a window frame whose start moves.
//!
//! DataFusion subtracts the rows that leave, so an infinity, a NaN or a rounding error outlives its
//! row. Here they leave a stack that holds the aggregate of each row and all after it, which is
//! refilled from the newer rows whenever it runs out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

/// The order of their rows does not matter to these.
pub(super) const NAMES: &str = "arg_max arg_max_null arg_min arg_min_null avg bit_and bit_or bool_and bool_or corr
    covar_pop covar_samp product regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy
    stddev stddev_pop sum var var_pop";

/// What takes the place of `function` in a window, if it needs one for a first argument of that type.
pub fn in_window(function: &Arc<AggregateUDF>, input: &DataType) -> Option<Arc<AggregateUDF>> {
    let is_needed = match function.name() {
        "sum" | "avg" => *input == DataType::Float64,
        name => NAMES.split_ascii_whitespace().any(|it| it == name),
    };
    is_needed.then(|| wrap(function.clone()))
}

pub(super) fn wrap(inner: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    let name = format!("#moving_{}", inner.name());
    Arc::new(Moving { name, inner }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Moving {
    name: String,
    inner: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for Moving {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.inner.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.inner.name() {
            _ if args.is_distinct => self.inner.create_sliding_accumulator(args),
            name @ ("sum" | "avg") => Ok(Box::new(Totals {
                is_mean: name == "avg",
                ..Totals::default()
            })),
            _ => States::boxed(self.inner.clone(), &args),
        }
    }
}

/// A sum, and how many terms it has.
#[derive(Clone, Copy, Debug, Default)]
struct Total(f64, u64);

impl Total {
    fn and(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

/// `sum` and `avg`, which are common enough to be spared the cost of [`States`].
#[derive(Debug, Default)]
struct Totals {
    is_mean: bool,
    /// The oldest row's is last.
    older: Vec<Total>,
    newer_rows: Vec<Total>,
    newer: Total,
}

impl Accumulator for Totals {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>() {
            let row = value.map_or(Total::default(), |value| Total(value, 1));
            self.newer = self.newer.and(row);
            self.newer_rows.push(row);
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                let mut total = Total::default();
                for row in self.newer_rows.drain(..).rev() {
                    total = total.and(row);
                    self.older.push(total);
                }
                self.newer = Total::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Total(sum, count) = (self.older.last().copied().unwrap_or_default()).and(self.newer);
        let divisor = if self.is_mean { count as f64 } else { 1.0 };
        Ok((count > 0).then(|| sum / divisor).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        never_merged()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        never_merged()
    }

    fn size(&self) -> usize {
        size_of::<Total>() * (self.older.capacity() + self.newer_rows.capacity())
    }
}

fn never_merged<T>() -> Result<T> {
    datafusion::common::internal_err!("a window's accumulator is never merged")
}

/// Any aggregate whose state can be read more than once.
#[derive(Debug)]
pub(super) struct States {
    aggregate: AggregateFunctionExpr,
    /// The oldest row's is last.
    older: Vec<Vec<ScalarValue>>,
    newer_rows: Vec<Vec<ArrayRef>>,
    newer: Box<dyn Accumulator>,
}

impl States {
    pub fn boxed(
        function: Arc<AggregateUDF>,
        args: &AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        let builder = AggregateExprBuilder::new(function, args.exprs.to_vec());
        let aggregate = (builder.schema(Arc::new(args.schema.clone())))
            .alias(args.name)
            .build()?;
        Ok(Box::new(Self {
            newer: aggregate.create_accumulator()?,
            aggregate,
            older: Vec::new(),
            newer_rows: Vec::new(),
        }))
    }

    fn refill(&mut self) -> Result<()> {
        let mut total = self.aggregate.create_accumulator()?;
        for batch in self.newer_rows.drain(..).rev() {
            for row in (0..batch[0].len()).rev() {
                let row: Vec<_> = batch.iter().map(|column| column.slice(row, 1)).collect();
                total.update_batch(&row)?;
                self.older.push(total.state()?);
            }
        }
        self.newer = self.aggregate.create_accumulator()?;
        Ok(())
    }
}

impl Accumulator for States {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer_rows.push(values.to_vec());
        self.newer.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                self.refill()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (mut total, newer) = (self.aggregate.create_accumulator()?, self.newer.state()?);
        for state in self.older.last().into_iter().chain([&newer]) {
            let columns = state.iter().map(ScalarValue::to_array);
            total.merge_batch(&columns.collect::<Result<Vec<_>>>()?)?;
        }
        total.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        never_merged()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        never_merged()
    }

    fn size(&self) -> usize {
        let older: usize = self.older.iter().map(ScalarValue::size_of_vec).sum();
        older + self.newer.size() + size_of_val(self.newer_rows.as_slice())
    }
}
