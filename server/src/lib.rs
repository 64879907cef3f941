//! Trawl over the network.
//!
//! A [`Server`] answers Arrow Flight SQL for clients that present its [`Token`]. It only carries
//! statements to the engine and rows back: what a statement may read, and for how long, is decided
//! by the session it is given.
//!
//! [`portable`] turns the engine's arrays into ones that every Arrow reader knows.

mod flight;
mod listen;
mod messages;
pub mod portable;
mod tickets;
mod token;

pub use listen::{Exposure, Server};
pub use token::Token;
