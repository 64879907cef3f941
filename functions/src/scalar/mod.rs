//! How a row of a family's table becomes a DataFusion function.
//!
//! Arguments are converted when the function runs, not by casts in the plan, so a constant stays a
//! literal and a column stays a column that a filter can prune on.

mod alias;
mod bounded;
mod call;
mod form;
mod wrapper;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

pub(crate) use self::alias::add_aliases;
pub(crate) use self::bounded::{ITEM_BYTES, add_bounds, as_floats, check_sizes};
pub(crate) use self::call::{Call, Column, Compiled, convert};
pub(crate) use self::form::{Binding, Form, Param, Returns, common_type, form, item_type, list_of};
pub use self::form::{HUGEINT, needs_hugeint};
pub use self::wrapper::Addition;
use crate::sql_name;

/// What functions need of the session that they are registered in.
#[derive(Debug)]
pub(crate) struct Session {
    pub zone_name: Arc<str>,
    pub zone: Tz,
    /// The engine's, which are exact.
    pub sum: Arc<AggregateUDF>,
    pub mean: Arc<AggregateUDF>,
}

impl Session {
    pub fn of(state: &SessionState) -> Result<Self> {
        let zone = state.config_options().execution.time_zone.as_deref();
        let zone = zone.unwrap_or("UTC");
        Ok(Self {
            zone_name: zone.into(),
            zone: zone.parse()?,
            sum: state.udaf("sum")?,
            mean: state.udaf("avg")?,
        })
    }

    pub fn instant_type(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone_name.clone()))
    }
}

/// An expression that takes the call's place, given the arguments, their types, and the types
/// that the kernel would convert them to.
type Rewrite = fn(&[Expr], &[DataType], &[DataType]) -> Option<Expr>;

/// The values of the last argument, of the given type, for which the call gives a constant.
type Preimage = fn(&Binding, &DataType, &ScalarValue) -> Option<Interval>;

#[derive(Debug)]
pub(crate) struct Definition {
    /// Separated by spaces.
    names: &'static str,
    /// The first that takes the arguments is used.
    forms: &'static [Form],
    rewrite: Option<Rewrite>,
    preimage: Option<Preimage>,
}

pub(crate) const fn define(names: &'static str, forms: &'static [Form]) -> Definition {
    Definition {
        names,
        forms,
        rewrite: None,
        preimage: None,
    }
}

impl Definition {
    pub const fn rewritten(mut self, rewrite: Rewrite) -> Self {
        self.rewrite = Some(rewrite);
        self
    }

    pub const fn pruning(mut self, preimage: Preimage) -> Self {
        self.preimage = Some(preimage);
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_ascii_whitespace()
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    name: &'static str,
    definition: &'static Definition,
    session: Arc<Session>,
    signature: Signature,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.session.zone_name == other.session.zone_name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Function {
    pub fn udf(
        name: &'static str,
        definition: &'static Definition,
        session: &Arc<Session>,
    ) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(Self {
            name,
            definition,
            session: session.clone(),
            signature: Signature::user_defined(Volatility::Immutable),
        }))
    }

    /// The form that takes arguments of these types, and the types that its kernel wants.
    fn choose(&self, given: &[DataType]) -> Result<(&'static Form, Vec<DataType>)> {
        let mut forms = self.definition.forms.iter();
        match forms.find_map(|form| Some((form, form.take(given, &self.session)?))) {
            Some(chosen) => Ok(chosen),
            None => {
                let given: Vec<_> = given.iter().map(sql_name).collect();
                let forms: Vec<_> = self.definition.forms.iter().map(Form::to_string).collect();
                plan_err!(
                    "{} takes {}, not ({})",
                    self.name,
                    forms.join(" or "),
                    given.join(", ")
                )
            }
        }
    }
}

fn types_of(fields: &[FieldRef]) -> Vec<DataType> {
    fields
        .iter()
        .map(|field| field.data_type().clone())
        .collect()
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} may depend on its constants", self.name)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let (form, types) = self.choose(&types_of(args.arg_fields))?;
        let data_type = form.returns.data_type(&Binding {
            name: self.name,
            types: &types,
            constants: args.scalar_arguments,
            session: &self.session,
        })?;
        let field = Field::new(self.name, data_type, true);
        Ok(Arc::new(match form.returns {
            Returns::Json(_) => crate::json::marked(field),
            Returns::Noted(note) => note(field),
            _ => field,
        }))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given: Vec<_> = args.args.iter().map(ColumnarValue::data_type).collect();
        let (form, types) = self.choose(&given)?;
        let call = Call::new(self.name, &self.session, &args, &types)?;
        let result = convert(&(form.kernel)(&call)?, args.return_type())?;
        Ok(match call.is_constant() {
            true => ScalarValue::try_from_array(&result, 0)?.into(),
            false => result.into(),
        })
    }

    fn simplify(&self, args: Vec<Expr>, info: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if let Some(rewrite) = self.definition.rewrite {
            let types = args.iter().map(|arg| info.get_data_type(arg));
            let types = types.collect::<Result<Vec<_>>>()?;
            if let Some(rewritten) = rewrite(&args, &types, &self.choose(&types)?.1) {
                return Ok(ExprSimplifyResult::Simplified(rewritten));
            }
        }
        Ok(ExprSimplifyResult::Original(args))
    }

    fn preimage(
        &self,
        args: &[Expr],
        constant: &Expr,
        info: &SimplifyContext,
    ) -> Result<PreimageResult> {
        let (Some(preimage), Some(last), Some(value)) =
            (self.definition.preimage, args.last(), constant.as_literal())
        else {
            return Ok(PreimageResult::None);
        };
        let constants: Vec<_> = args.iter().map(Expr::as_literal).collect();
        let binding = Binding {
            name: self.name,
            types: &[],
            constants: &constants,
            session: &self.session,
        };
        Ok(
            match preimage(&binding, &info.get_data_type(last)?, value) {
                Some(interval) if !last.is_volatile() => PreimageResult::Range {
                    expr: last.clone(),
                    interval: Box::new(interval),
                },
                _ => PreimageResult::None,
            },
        )
    }
}
