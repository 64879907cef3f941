//! Where statements meet the catalog store: names in queries, DDL, `USE` and `SHOW`.

mod define;
mod directory;
mod expand;
mod files;
mod look_up;
mod rest;
mod show;
mod users;

pub(crate) use self::define::define;
pub(crate) use self::directory::Directory;
pub(crate) use self::expand::{Expanded, declared, expand, expand_among, store};
pub(crate) use self::look_up::ParsedView;
pub(crate) use self::rest::Tokens;
pub(crate) use self::show::{namespace, show, view_definition};
pub(crate) use self::users::manage;
