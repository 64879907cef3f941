//! Encodes rows as Flight messages that fit gRPC's default size limit.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, SchemaAsIpc};

use trawl_output::portable;

/// Under the 4 MiB that clients accept by default, with room for the envelope.
const LIMIT_BYTES: usize = 3 << 20;

pub(crate) fn of_schema(schema: &SchemaRef) -> FlightData {
    SchemaAsIpc::new(schema, &IpcWriteOptions::default()).into()
}

/// Only a single row that is itself over the limit makes a larger message.
pub(crate) fn of_batch(
    batch: &RecordBatch,
    schema: &SchemaRef,
) -> Result<Vec<FlightData>, ArrowError> {
    let mut messages = Vec::new();
    for part in portable::batches(batch, schema)? {
        encode(&part, &mut messages)?;
    }
    Ok(messages)
}

// Flight's own encoder cuts a batch into equal numbers of rows, which fails when sizes are skewed.
fn encode(batch: &RecordBatch, messages: &mut Vec<FlightData>) -> Result<(), ArrowError> {
    let (_, encoded) = IpcDataGenerator::default().encode(
        batch,
        &mut DictionaryTracker::new(false),
        &IpcWriteOptions::default(),
        &mut IpcWriteContext::default(),
    )?;
    let bytes = encoded.ipc_message.len() + encoded.arrow_data.len();
    let rows = batch.num_rows();
    if bytes <= LIMIT_BYTES || rows <= 1 {
        messages.push(encoded.into());
        return Ok(());
    }
    drop(encoded);
    let step = rows.div_ceil(bytes.div_ceil(LIMIT_BYTES / 2));
    (0..rows)
        .step_by(step)
        .try_for_each(|start| encode(&batch.slice(start, step.min(rows - start)), messages))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringViewArray;
    use arrow::compute::concat_batches;
    use arrow_flight::utils::flight_data_to_batches;
    use prost::Message;

    use super::*;

    #[test]
    fn skewed_rows_stay_under_four_mebibytes_and_in_order() {
        let strings: StringViewArray = (0..2000)
            .map(|n| Some(n.to_string().repeat(if n < 10 { 1 << 20 } else { 1 })))
            .collect();
        let batch = RecordBatch::try_from_iter([("s", Arc::new(strings) as _)]).unwrap();
        let schema = portable::schema(&batch.schema());
        let mut messages = vec![of_schema(&schema)];
        messages.extend(of_batch(&batch, &schema).unwrap());
        assert!(
            messages
                .iter()
                .all(|message| message.encoded_len() < 4 << 20)
        );
        let decoded = concat_batches(&schema, &flight_data_to_batches(&messages).unwrap()).unwrap();
        assert!(decoded == portable::cast(&batch, &schema).unwrap());
    }
}
