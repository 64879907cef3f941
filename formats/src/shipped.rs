//! For tests: a format whose splits travel as they would to a worker before they are read.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde_json::value::RawValue;
use trawl_resources::Result;
use trawl_scanner::format::{Contents, Format, OwnSplits, Predicate, RelationIo, Table};
use trawl_scanner::storage::{File, Listing};

/// Every table must have splits of its own. They are read in reverse.
#[derive(Clone)]
pub(crate) struct Shipped {
    pub format: &'static dyn Format,
    /// Is shown the splits before they leave.
    pub inspect: fn(&dyn OwnSplits),
}

#[async_trait]
impl Format for Shipped {
    fn name(&self) -> &'static str {
        self.format.name()
    }

    fn arguments(&self) -> &'static [&'static str] {
        self.format.arguments()
    }

    fn detects(&self, listing: &Listing, first: Option<&File>) -> bool {
        self.format.detects(listing, first)
    }

    async fn open(
        &self,
        io: &RelationIo,
        paths: &[String],
        arguments: &[(String, String)],
    ) -> Result<Box<dyn Table>> {
        let table = self.format.open(io, paths, arguments).await?;
        Ok(Box::new(ShippedTable(self.clone(), table)))
    }

    fn decode(&self, encoded: &RawValue) -> Result<Arc<dyn OwnSplits>> {
        self.format.decode(encoded)
    }
}

struct ShippedTable(Shipped, Box<dyn Table>);

#[async_trait]
impl Table for ShippedTable {
    fn schema(&self) -> SchemaRef {
        self.1.schema()
    }

    async fn contents(&self, io: &RelationIo, predicate: &Predicate) -> Result<Contents> {
        let mut contents = self.1.contents(io, predicate).await?;
        let splits = contents.own.take().unwrap();
        (self.0.inspect)(&*splits);
        let reversed: Vec<_> = (0..splits.count()).rev().collect();
        contents.own = Some(self.0.decode(&splits.encode(&reversed)?)?);
        Ok(contents)
    }
}
