//! One of DataFusion's functions with something added: a check, or more names.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// What is added.
pub trait Addition: Debug + Eq + Hash + Send + Sync + Sized + 'static {
    /// If not, the optimizer and the workers meet only the function that they know.
    const STAYS_IN_PLAN: bool = false;

    /// In place of the function's own.
    fn aliases(&self) -> Option<&[String]> {
        None
    }

    /// While a call is planned.
    fn check_result(&self, _: &DataType) -> Result<()> {
        Ok(())
    }

    /// Before the function of this name runs. Only for what stays in the plan.
    fn check_arguments(&self, _name: &str, _: &[ColumnarValue]) -> Result<()> {
        Ok(())
    }

    /// `function` with this added.
    fn to(self, function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
        let addition = self;
        Arc::new(Wrapper { function, addition }.into())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Wrapper<A> {
    function: Arc<ScalarUDF>,
    addition: A,
}

impl<A: Addition> ScalarUDFImpl for Wrapper<A> {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.addition.aliases().unwrap_or(self.function.aliases())
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let result = self.function.return_field_from_args(args)?;
        self.addition.check_result(result.data_type())?;
        Ok(result)
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match A::STAYS_IN_PLAN {
            true => ExprSimplifyResult::Original(args),
            false => ExprSimplifyResult::Simplified(self.function.call(args)),
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.addition.check_arguments(self.name(), &args.args)?;
        self.function.invoke_with_args(args)
    }
}
