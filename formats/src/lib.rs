//! The formats that Trawl reads besides bare Parquet, each a [`Format`] of the scan service.
//!
//! | Module | Reads |
//! |---|---|
//! | `paimon` | Apache Paimon tables |
//! | `tsfile` | Apache TsFile files, as IoTDB writes them |
//! | `avro`, `orc` | Files of those formats, for the tables that hold them |
//! | `source` | The bytes of one file, for those decoders |

mod avro;
mod orc;
mod paimon;
mod source;
mod tsfile;

use std::sync::Arc;

use trawl_scanner::format::Format;

/// Every format, for [`trawl_scanner::Scanner::with_formats`].
pub fn all() -> Vec<Arc<dyn Format>> {
    vec![Arc::new(paimon::Paimon), Arc::new(tsfile::TsFile)]
}
