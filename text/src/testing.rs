//! What the crate's tests share.

use crate::{Csv, Options, Syntax};

pub(crate) fn options(arguments: &[(&str, &str)]) -> Options {
    let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
    let arguments: Vec<_> = arguments.iter().map(owned).collect();
    Options::new(&arguments, Csv::RECORD_LIMIT).unwrap()
}
