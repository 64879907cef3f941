//! `--param`: the values of `$name` and `$1`.

use std::collections::HashMap;

use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use trawl_engine::{ScalarValue, Statement};

use crate::failure::{Failure, Result};

/// Read here, since clap would also split a flag's value at its line breaks.
const VARIABLE: &str = "TRAWL_PARAM";

/// By name, in lower case.
pub struct Parameters(HashMap<String, ScalarValue>);

impl Parameters {
    /// Flags win over the variable's lines.
    pub fn new(flags: &[String]) -> Result<Self> {
        let variable = std::env::var(VARIABLE).unwrap_or_default();
        let lines = variable.lines().filter(|line| !line.is_empty());
        let parameter = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let name = name.strip_prefix('$').unwrap_or(name);
            (!name.is_empty()).then(|| (name.to_lowercase(), typed(value)))
        };
        let pairs = lines.chain(flags.iter().map(String::as_str));
        (pairs.map(parameter).collect::<Option<_>>())
            .map(Self)
            .ok_or_else(|| Failure::usage("--param takes NAME=VALUE"))
    }

    /// A `?` is named by its position, as `$1` is.
    pub fn of(&self, statement: &Statement) -> Result<Vec<ScalarValue>> {
        let value = |at: usize| {
            let name = statement.parameter_names().get(at).cloned();
            let name = name.unwrap_or_else(|| (at + 1).to_string());
            self.0.get(&name.to_lowercase()).cloned().ok_or_else(|| {
                Failure::failed(format!(
                    "the parameter ${name} has no value; give one with --param {name}=VALUE"
                ))
            })
        };
        (0..statement.parameters()).map(value).collect()
    }
}

/// A number or a boolean only if that prints as `text` again, so that `$x::text` loses nothing.
fn typed(text: &str) -> ScalarValue {
    let integer = text.parse::<i64>().ok().filter(|it| it.to_string() == text);
    (integer.map(ScalarValue::from))
        .or_else(|| decimal(text))
        .or_else(|| text.parse::<bool>().ok().map(ScalarValue::from))
        .unwrap_or_else(|| ScalarValue::from(text))
}

fn decimal(text: &str) -> Option<ScalarValue> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let value: i128 = format!("{whole}{fraction}").parse().ok()?;
    let (sign, scale) = (if value < 0 { "-" } else { "" }, fraction.len());
    let precision = u8::try_from(text.bytes().filter(u8::is_ascii_digit).count()).ok()?;
    let digits = format!("{:01$}", value.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let point = if scale > 0 { "." } else { "" };
    (precision <= DECIMAL128_MAX_PRECISION && format!("{sign}{whole}{point}{fraction}") == text)
        .then_some(ScalarValue::Decimal128(Some(value), precision, scale as i8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_prints_the_same_again_is_a_number() {
        assert_eq!(typed("-501"), ScalarValue::from(-501_i64));
        assert_eq!(typed("true"), ScalarValue::from(true));
        assert_eq!(typed("-0.050"), ScalarValue::Decimal128(Some(-50), 4, 3));
        assert_eq!(
            typed("9223372036854775808"),
            ScalarValue::Decimal128(Some(1 << 63), 19, 0)
        );
        let long = "1".repeat(39);
        for text in [
            "00501", "+5", "-0", "-0.0", "1.", ".5", ".-5", "1e3", "1_000", " 1", "", "null", &long,
        ] {
            assert_eq!(typed(text), ScalarValue::from(text));
        }
    }
}
