//! A table whose rows were all found when its relation was opened.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use trawl_resources::{Error, Result};
use trawl_scanner::File;
use trawl_scanner::format::{
    Contents, OwnSplits, Piece, Pieces, Predicate, RelationIo, SplitCost, Table, Values, Wanted,
    WireBatch,
};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listed(WireBatch);

/// A format that has other splits too decodes an enum with this variant among its own.
#[derive(Serialize, Deserialize)]
enum Encoded {
    Listed(Listed),
}

pub(crate) type Columns = Vec<(&'static str, ArrayRef)>;

pub(crate) fn batch_of(columns: Columns) -> Result<RecordBatch> {
    let nullable = columns.into_iter().map(|(name, array)| (name, array, true));
    RecordBatch::try_from_iter_with_nullable(nullable).map_err(misshapen)
}

pub(crate) fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(values.collect::<StringViewArray>())
}

pub(crate) fn piece(batch: RecordBatch) -> Piece {
    let (_, arrays, rows) = batch.into_parts();
    let columns = arrays.into_iter().map(Values::Array).collect();
    Piece::Rows { columns, rows }
}

fn misshapen(cause: ArrowError) -> Error {
    Error::bad_data(format!("listed rows do not fit their columns: {cause}"))
}

impl Listed {
    pub fn new(batch: RecordBatch) -> Self {
        Self(WireBatch(batch))
    }

    pub fn decode(encoded: &RawValue) -> Result<Self> {
        let malformed = |cause| Error::bad_data(format!("listed rows are malformed: {cause}"));
        let Encoded::Listed(listed) = serde_json::from_str(encoded.get()).map_err(malformed)?;
        Ok(listed)
    }
}

#[async_trait]
impl Table for Listed {
    fn schema(&self) -> SchemaRef {
        self.0.0.schema()
    }

    async fn contents(&self, _: &RelationIo, _: &Predicate) -> Result<Contents> {
        Ok(Contents {
            own: Some(Arc::new(self.clone())),
            ..Contents::default()
        })
    }
}

#[async_trait]
impl OwnSplits for Listed {
    fn count(&self) -> usize {
        1
    }

    fn cost(&self, _: usize, _: &SchemaRef) -> SplitCost {
        SplitCost {
            rows: self.0.0.num_rows(),
            stored_bytes: 0,
            memory_bytes: self.0.0.get_array_memory_size() as u64,
        }
    }

    fn file(&self, _: usize) -> Option<&File> {
        None
    }

    async fn open(self: Arc<Self>, _: usize, wanted: Wanted) -> Result<Pieces> {
        let Self(WireBatch(batch)) = &*self;
        let names = wanted.columns.fields().iter().map(|field| field.name());
        let places = names.map(|name| batch.schema_ref().index_of(name));
        let batch = (places.collect::<Result<Vec<_>, _>>()).and_then(|it| batch.project(&it));
        Ok(stream::iter([batch.map(piece).map_err(misshapen)]).boxed())
    }

    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>> {
        let rows = if splits.is_empty() {
            0
        } else {
            self.0.0.num_rows()
        };
        to_raw_value(&Encoded::Listed(Self::new(self.0.0.slice(0, rows))))
            .map_err(|cause| Error::bug(format!("cannot encode listed rows: {cause}")))
    }
}
