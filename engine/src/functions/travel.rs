//! Sends a worker the functions that planning makes, and which it so cannot find by name.

use datafusion::logical_expr::ScalarUDF;

use super::arithmetic::Arithmetic;
use super::retime::Retime;

const ARITHMETIC: &str = "arithmetic";

/// What rebuilds `function`, beside its name; never empty. `None` if it is not one of these.
pub fn encode_function(function: &ScalarUDF) -> Option<Vec<u8>> {
    let text = match function.inner().downcast_ref::<Retime>() {
        Some(retime) => retime.to.to_string(),
        None => {
            (Arithmetic::named(function.name())?.function() == *function).then_some(())?;
            ARITHMETIC.to_owned()
        }
    };
    Some(text.into_bytes())
}

pub fn decode_function(name: &str, encoded: &[u8]) -> Option<ScalarUDF> {
    match str::from_utf8(encoded).ok()? {
        ARITHMETIC => Some(Arithmetic::named(name)?.function()),
        to => Some(Retime::function(to.parse().ok()?)).filter(|retime| retime.name() == name),
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    #[test]
    fn every_made_function_survives_the_trip_and_no_other_claims_to() {
        let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("Europe/Paris".into()));
        let operators = Arithmetic::ALL.map(Arithmetic::function);
        for function in operators.into_iter().chain([Retime::function(instant)]) {
            let encoded = encode_function(&function).unwrap();
            assert_eq!(decode_function(function.name(), &encoded), Some(function));
        }
        assert_eq!(encode_function(&crate::functions::timezone()), None);
    }
}
