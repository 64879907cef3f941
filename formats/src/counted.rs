//! Rows that a table's metadata counts, for a statement that reads no column but its partitions'.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use trawl_resources::{Error, Result};
use trawl_scanner::File;
use trawl_scanner::format::{OwnSplits, Piece, Pieces, SplitCost, Values, Wanted, WireBatch};

/// One split for each partition.
#[derive(Serialize, Deserialize)]
pub(crate) struct Counted {
    values: WireBatch,
    rows: Vec<usize>,
}

/// A format that has other splits too decodes an enum with this variant among its own.
#[derive(Serialize, Deserialize)]
enum Encoded {
    Counted(Counted),
}

impl Counted {
    /// `values` has a row for each of `rows`, and may have no column.
    pub fn new(values: RecordBatch, rows: Vec<usize>) -> Self {
        let values = WireBatch(values);
        Self { values, rows }
    }

    pub fn decode(encoded: &RawValue) -> Result<Self> {
        let malformed = |cause| Error::bad_data(format!("counted rows are malformed: {cause}"));
        let Encoded::Counted(counted) = serde_json::from_str(encoded.get()).map_err(malformed)?;
        Ok(counted)
    }
}

#[async_trait]
impl OwnSplits for Counted {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn exact_rows(&self) -> Option<usize> {
        (self.rows.iter()).try_fold(0_usize, |sum, rows| sum.checked_add(*rows))
    }

    fn has_few_values(&self, _: &str) -> bool {
        true
    }

    fn cost(&self, split: usize, _: &SchemaRef) -> SplitCost {
        SplitCost {
            rows: self.rows[split],
            ..SplitCost::default()
        }
    }

    fn file(&self, _: usize) -> Option<&File> {
        None
    }

    async fn open(self: Arc<Self>, split: usize, wanted: Wanted) -> Result<Pieces> {
        let columns = wanted.columns.fields().iter().map(|field| {
            let values = self.values.0.column_by_name(field.name());
            let values = values.filter(|values| split < values.len());
            let lacking = || Error::bug(format!("\"{}\" was not counted", field.name()));
            Ok(Values::Constant(
                values.ok_or_else(lacking)?.slice(split, 1),
            ))
        });
        let (columns, rows) = (columns.collect::<Result<_>>()?, self.rows[split]);
        Ok(stream::iter([Ok(Piece::Rows { columns, rows })]).boxed())
    }

    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>> {
        let encode = || -> Result<_, Box<dyn std::error::Error>> {
            let places = UInt64Array::from_iter_values(splits.iter().map(|it| *it as u64));
            let values = RecordBatch::try_new_with_options(
                self.values.0.schema(),
                take_arrays(self.values.0.columns(), &places, None)?,
                &RecordBatchOptions::new().with_row_count(Some(splits.len())),
            )?;
            let rows = splits.iter().map(|split| self.rows[*split]).collect();
            Ok(to_raw_value(&Encoded::Counted(Self::new(values, rows)))?)
        };
        encode().map_err(|cause| Error::bug(format!("cannot encode counted rows: {cause}")))
    }
}
