//! The engine as its users see it: SQL in, rows or an error out.

mod catalogs;
mod copy;
mod csv;
mod delta;
mod dialect;
mod differential;
mod files;
mod harness;
mod iceberg;
mod integers;
mod json_files;
mod life;
mod memory;
mod names;
mod paimon;
mod parameters;
mod rest;
mod s3;
mod scan;
mod script;
mod sharing;
mod slt;
mod spread;
mod statements;
mod temporary;
mod tsfile;
