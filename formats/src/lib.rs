//! The formats that Trawl reads besides bare Parquet, each a [`Format`] of the scan service.
//!
//! | Module | Reads |
//! |---|---|
//! | `paimon` | Apache Paimon tables |
//! | `tsfile` | Apache TsFile files, as IoTDB writes them |
//! | `avro`, `orc` | Files of those formats, for the tables that hold them |
//! | `inspect` | Listings and Parquet footers, for the table functions that tell about files |
//! | `listed` | Rows already in memory, for those and for a table's metadata |
//! | `source` | The bytes of one file, for those decoders |

mod avro;
mod inspect;
mod listed;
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

/// The table functions that tell about files. The scanner takes them as formats, by their names.
pub fn inspectors() -> Vec<Arc<dyn Format>> {
    use inspect::Inspector::*;
    let all = [Glob, ListFiles, ParquetMetadata, ParquetSchema];
    all.map(|inspector| Arc::new(inspector) as _).into()
}
