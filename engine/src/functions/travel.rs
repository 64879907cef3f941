//! Sends a worker the functions that planning makes, and which it so cannot find by name.

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::ScalarUDF;

use super::arithmetic::Arithmetic;
use super::retime::Retime;

const ARITHMETIC: &str = "arithmetic";
const STOCK: &str = "stock";

/// DataFusion's own. It plans some syntax, such as `list[1]`, with them though their names are ours.
fn stock(name: &str) -> Option<ScalarUDF> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> =
        LazyLock::new(SessionStateDefaults::default_scalar_functions);
    let found = ALL.iter().find(|function| function.name() == name)?;
    Some(ScalarUDF::clone(found))
}

/// What rebuilds `function`, beside its name; never empty. `None` if it is not one of these.
pub fn encode_function(function: &ScalarUDF) -> Option<Vec<u8>> {
    if let Some(retime) = function.inner().downcast_ref::<Retime>() {
        return Some(retime.to.to_string().into_bytes());
    }
    let rebuilds = |kind: &&[u8]| decode_function(function.name(), kind).as_ref() == Some(function);
    let mut kinds = [ARITHMETIC, STOCK].map(str::as_bytes).into_iter();
    kinds.find(rebuilds).map(Vec::from)
}

pub fn decode_function(name: &str, encoded: &[u8]) -> Option<ScalarUDF> {
    match str::from_utf8(encoded).ok()? {
        ARITHMETIC => Some(Arithmetic::named(name)?.function()),
        STOCK => stock(name),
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
        let others = [Retime::function(instant), stock("array_element").unwrap()];
        for function in operators.into_iter().chain(others) {
            let encoded = encode_function(&function).unwrap();
            assert_eq!(decode_function(function.name(), &encoded), Some(function));
        }
        assert_eq!(encode_function(&crate::functions::timezone()), None);
    }
}
