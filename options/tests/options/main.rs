//! Tests of the public API, and of the reference page.

mod reader;
mod reference;
mod secrets;
mod settings;
mod sizes;
