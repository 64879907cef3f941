//! The formats that Trawl reads besides bare Parquet, each a [`Format`] of the scan service.
//!
//! | Module | Reads |
//! |---|---|
//! | `paimon` | Apache Paimon tables |
//! | `iceberg` | Apache Iceberg tables |
//! | `delta` | Delta Lake tables |
//! | `text` | CSV and JSON files |
//! | `tsfile` | Apache TsFile files, as IoTDB writes them |
//! | `avro`, `orc` | Files of those formats, for the tables that hold them |
//! | `bitmaps` | Deletion vectors, for the tables that have them |
//! | `manifests`, `rows`, `murmur` | Manifests, data files' batches and buckets, for Paimon and Iceberg |
//! | `counted` | Rows that a table's metadata counts |
//! | `inspect` | Listings and Parquet footers, for the table functions that tell about files |
//! | `listed` | Rows already in memory, for those and for a table's metadata |
//! | `source` | The bytes of one file, for those decoders |

mod avro;
mod bitmaps;
mod counted;
mod delta;
mod iceberg;
mod inspect;
mod listed;
mod manifests;
mod murmur;
mod orc;
mod paimon;
mod rows;
#[cfg(test)]
mod shipped;
mod source;
mod text;
mod tsfile;

use std::sync::Arc;

use trawl_scanner::format::Format;
pub use trawl_text::LIST_SEPARATOR;

/// Every format, for [`trawl_scanner::Scanner::with_formats`].
pub fn all() -> Vec<Arc<dyn Format>> {
    vec![
        Arc::new(paimon::Paimon),
        Arc::new(iceberg::Iceberg),
        Arc::new(delta::Delta),
        Arc::new(tsfile::TsFile),
        Arc::new(text::TextFormat::<trawl_text::Csv>::default()),
        Arc::new(text::TextFormat::<trawl_text::Json>::default()),
    ]
}

/// The table functions that tell about files. The scanner takes them as formats, by their names.
pub fn inspectors() -> Vec<Arc<dyn Format>> {
    use inspect::Inspector::*;
    let all = [Glob, ListFiles, ParquetMetadata, ParquetSchema];
    all.map(|inspector| Arc::new(inspector) as _).into()
}
