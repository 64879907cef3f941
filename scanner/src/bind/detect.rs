//! Decides which format a relation is in, unless the statement says.

use std::sync::Arc;

use futures::future::try_join_all;
use trawl_resources::{Error, Result};

use crate::format::Format;
use crate::service::PARQUET;
use crate::storage::{File, Listing, Reader, STANDARD_INPUT};
use crate::{RelationSpec, Scanner};

pub(super) enum Detected {
    /// With the first file, and their format unless it is Parquet.
    Bare(Vec<Listing>, File, Option<Arc<dyn Format>>),
    Table(Arc<dyn Format>),
}

/// Lists no further than the first file.
pub(super) async fn detect(
    scanner: &Scanner,
    reader: &Reader,
    spec: &RelationSpec,
) -> Result<Detected> {
    let named = spec.format.as_deref();
    let other = named.filter(|name| *name != PARQUET);
    let other = other.map(|name| scanner.format(name)).transpose()?;
    if let Some(format) = other.as_ref().filter(|format| format.bare().is_none()) {
        return Ok(Detected::Table(format.clone()));
    }
    let listings = try_join_all(spec.paths.iter().map(|path| reader.listing(path))).await?;
    let claimant = |listing: &Listing, first: Option<&File>| {
        let mut formats = scanner.formats.iter();
        formats.find(|format| format.detects(listing, first))
    };
    if let Some((root, kind)) = (listings.iter()).find_map(|it| Some((it, it.table_marker()?))) {
        let advice = match claimant(root, None) {
            Some(format) if named.is_none() => return Ok(Detected::Table(format.clone())),
            Some(format) => format!("to be read with read_{}", format.name()),
            None => "which this version cannot read".to_owned(),
        };
        return Err(Error::invalid(format!(
            "{} is a {kind} table, {advice}; its raw files may hold deleted or outdated rows",
            spec.name()
        )));
    }
    let firsts = try_join_all(listings.iter().map(Listing::first)).await?;
    let mut firsts = listings.iter().zip(firsts);
    let Some((listing, first)) = firsts.find_map(|(listing, first)| Some((listing, first?))) else {
        let name = spec.name();
        return Err(Error::invalid(format!(
            "{name} holds no file with any bytes"
        )));
    };
    // Standard input has no name to go by.
    let is_parquet = first.name() == STANDARD_INPUT
        && (reader
            .read(&first, std::slice::from_ref(&(0..first.size().min(4))))
            .await?)
            == [&b"PAR1"[..]];
    let claimed = || claimant(listing, Some(&first)).filter(|_| named.is_none() && !is_parquet);
    Ok(match other.or_else(|| claimed().cloned()) {
        Some(format) if format.bare().is_none() => Detected::Table(format),
        format => Detected::Bare(listings, first, format),
    })
}
