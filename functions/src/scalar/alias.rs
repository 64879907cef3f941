//! DuckDB's names for functions that DataFusion computes the same way.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

const SCALAR: &[(&str, &[&str])] = &[
    ("coalesce", &["ifnull"]),
    ("cosine_distance", &["list_cosine_distance"]),
    ("ends_with", &["suffix"]),
    ("gcd", &["greatest_common_divisor"]),
    ("get_field", &["struct_extract"]),
    ("inner_product", &["list_dot_product", "list_inner_product"]),
    ("lcm", &["least_common_multiple"]),
    ("levenshtein", &["editdist3"]),
    ("make_array", &["list_value", "list_pack"]),
    ("now", &["get_current_timestamp", "transaction_timestamp"]),
    ("starts_with", &["prefix"]),
    ("uuid", &["gen_random_uuid", "uuidv4"]),
];

const HIGHER_ORDER: &[(&str, &[&str])] = &[
    ("array_filter", &["filter"]),
    ("array_transform", &["list_apply", "array_apply", "apply"]),
];

pub(crate) fn add_aliases(state: &mut SessionState) -> Result<()> {
    for (name, aliases) in SCALAR {
        let target = state.udf(name)?;
        let aliases = aliases.iter().map(|&alias| alias.to_owned()).collect();
        state.register_udf(Arc::new(ScalarUDF::new_from_impl(Alias {
            target: target.clone(),
            aliases,
        })))?;
        // Registering the alias took the target's own name too.
        state.register_udf(target)?;
    }
    for (name, aliases) in HIGHER_ORDER {
        let function = Arc::unwrap_or_clone(state.higher_order_function(name)?);
        state.register_higher_order_function(Arc::new(
            function.with_aliases(aliases.iter().copied()),
        ))?;
    }
    Ok(())
}

/// Unlike DataFusion's own wrapper, it leaves the plan, so a worker is sent a function that it knows.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Alias {
    target: Arc<ScalarUDF>,
    aliases: Vec<String>,
}

impl ScalarUDFImpl for Alias {
    fn name(&self) -> &str {
        self.target.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        self.target.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.target.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.target.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.target.return_field_from_args(args)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.target.invoke_with_args(args)
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(self.target.call(args)))
    }
}
