//! CSV and JSON, from bytes to Arrow arrays.
