//! Finds a store's endpoint and credentials where its cloud's own tools look for them.
//!
//! The first source that is set up is taken. One that is set up but fails is an error, and instance
//! metadata is asked only on request.

mod aws;
mod azure;
mod azure_account;
mod found;
mod google;
mod site;
mod token;

pub(super) use self::azure_account::default_account;
pub(super) use self::found::{Credentials, Keys};
pub(super) use self::site::{Site, is_region};
