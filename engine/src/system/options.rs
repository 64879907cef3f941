//! `system.options`.

use futures::{FutureExt, future};
use trawl_options::{Declaration, declarations};

use super::{Definition, Row, SYSTEM, TEXT, text};

pub(super) static OPTIONS: Definition = Definition {
    database: SYSTEM,
    name: "options",
    columns: &[
        ("key", TEXT),
        ("range", TEXT),
        ("default", TEXT),
        ("levels", TEXT),
        ("description", TEXT),
    ],
    rows: |_| future::ok(declarations().map(row).collect()).boxed(),
};

fn row(option: &Declaration) -> Row {
    vec![
        text(option.key),
        text(option.allowed()),
        text(option.default),
        text(option.level_names()),
        text(option.help),
    ]
}
