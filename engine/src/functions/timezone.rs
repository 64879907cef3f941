//! `timezone(zone, timestamp)`, which is how `timestamp AT TIME ZONE zone` is planned.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::scalar::ScalarValue;

use super::retime::cast_time;

pub(crate) fn timezone() -> ScalarUDF {
    ScalarUDF::new_from_impl(AtTimeZone(Signature::user_defined(Volatility::Immutable)))
}

/// An instant becomes that zone's wall-clock time; a wall-clock time there becomes an instant.
#[derive(Debug, PartialEq, Eq, Hash)]
struct AtTimeZone(Signature);

impl ScalarUDFImpl for AtTimeZone {
    fn name(&self) -> &str {
        "timezone"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [_, DataType::Timestamp(..)] => Ok(types.to_vec()),
            [zone, DataType::Date32 | DataType::Null] => Ok(vec![
                zone.clone(),
                DataType::Timestamp(TimeUnit::Microsecond, None),
            ]),
            _ => plan_err!("AT TIME ZONE needs a timestamp"),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of timezone() depends on its first argument's value")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let zone = zone_name(args.scalar_arguments[0])?;
        let data_type = match args.arg_fields[1].data_type() {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, None),
            DataType::Timestamp(unit, None) => DataType::Timestamp(*unit, Some(zone)),
            _ => DataType::Timestamp(TimeUnit::Microsecond, Some(zone)),
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [zone, timestamp] = take_function_args(self.name(), &args.args)?;
        let (ColumnarValue::Scalar(zone), DataType::Timestamp(unit, from)) =
            (zone, timestamp.data_type())
        else {
            return internal_err!("the arguments of timezone() were not coerced");
        };
        let zoned = DataType::Timestamp(unit, Some(zone_name(Some(zone))?));
        let instant = cast_time(timestamp, &zoned)?;
        if from.is_none() {
            return Ok(instant);
        }
        to_local_time().invoke_with_args(ScalarFunctionArgs {
            args: vec![instant],
            arg_fields: vec![Arc::new(Field::new("instant", zoned, true))],
            ..args
        })
    }
}

fn zone_name(zone: Option<&ScalarValue>) -> Result<Arc<str>> {
    match zone.and_then(ScalarValue::try_as_str).flatten() {
        Some(name) if name.parse::<Tz>().is_ok() => Ok(name.into()),
        Some(name) => plan_err!("unknown time zone '{name}'"),
        None => plan_err!("AT TIME ZONE needs the zone's name as a constant"),
    }
}
