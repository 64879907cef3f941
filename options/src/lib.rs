//! Trawl's options: typed, bounded, and declared once.
//!
//! - [`declarations`] gives every key with its default, range, levels and help. Validation,
//!   `EXPLAIN` and the reference page all follow it.
//! - [`ReaderOverrides`] holds what one [`Level`] sets, and [`ReaderOptions::resolve`] combines
//!   the levels for one relation.
//! - [`StoreOptions`] says how to reach an object store, and [`Settings`] holds what `SET` changes.
//! - [`shown_value`] and [`redact_url`] decide what may be printed.
//!
//! Keys ignore case. An [`OptionError`] never quotes a value, since a secret can be typed under
//! any key.
//!
//! ```
//! use trawl_options::{Level, ReaderOptions, ReaderOverrides};
//!
//! let mut catalog = ReaderOverrides::new(Level::Catalog);
//! catalog.set("read.batch-size", "4096")?;
//! let options = ReaderOptions::resolve([&catalog]);
//! assert!(options.to_string().starts_with("read.batch-size=4096 (catalog)"));
//! # Ok::<(), trawl_options::OptionError>(())
//! ```

mod declaration;
mod error;
mod level;
mod nearest;
mod reader;
mod redact;
mod refusal;
mod settings;
mod shown;
mod size;
mod store;
mod table;

pub use declaration::Declaration;
pub use error::OptionError;
pub use level::Level;
pub use nearest::nearest;
pub use reader::{ReaderOptions, ReaderOverrides};
pub use redact::{AZURE_SCHEMES, redact_url};
pub use settings::Settings;
pub use shown::{HIDDEN, shown_key, shown_value};
pub use size::ByteSize;
pub use store::{CredentialSource, StoreOptions};
pub use table::{StoreKey, declarations};
