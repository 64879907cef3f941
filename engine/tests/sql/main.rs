//! The engine as its users see it: SQL in, rows or an error out.

mod dialect;
mod harness;
mod integers;
mod life;
mod memory;
mod names;
mod statements;
