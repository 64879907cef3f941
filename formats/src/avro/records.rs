//! Decodes the records of blocks, with a decoder that outlives its file.
//!
//! Compiling a schema takes longer than reading a small manifest, and a table's manifests share one.
//! The library's reusable decoder takes single messages. A block is encoded as an array is, so each
//! is handed over as a message with one field, the array of its records.

use std::cell::RefCell;
use std::io;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Fields, Schema};
use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::Value;

type Result<T> = std::result::Result<T, ArrowError>;

const KEPT_DECODERS: usize = 4;
const MOST_KEPT_SCHEMA_BYTES: usize = 16 << 10;

// The last used is last.
thread_local!(static KEPT: RefCell<Vec<Records>> = const { RefCell::new(Vec::new()) });

pub(super) struct Records {
    schema: String,
    wanted: Option<Fields>,
    decoder: Decoder,
    /// Of the schema. It is random, so that no block's spare bytes can pass for a next message.
    id: u32,
    message: Vec<u8>,
}

impl Records {
    pub fn new(schema: String, wanted: Option<&Schema>) -> Result<Self> {
        let wanted = wanted.map(|it| it.fields().clone());
        let is_same = |kept: &Self| kept.schema == schema && kept.wanted == wanted;
        let kept = KEPT.with_borrow_mut(|all| Some(all.remove(all.iter().position(is_same)?)));
        if let Some(kept) = kept {
            return Ok(kept);
        }
        let mut record: Value = serde_json::from_str(&schema).map_err(malformed)?;
        let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        let id = uuid::Uuid::new_v4().as_fields().0;
        store.set(Fingerprint::Id(id), as_message(&record))?;
        let mut builder = ReaderBuilder::new().with_batch_size(usize::MAX);
        if let Some(wanted) = &wanted {
            project(&mut record, wanted);
            builder = builder.with_reader_schema(as_message(&record));
        }
        Ok(Self {
            decoder: builder.with_writer_schema_store(store).build_decoder()?,
            message: Vec::new(),
            id,
            schema,
            wanted,
        })
    }

    /// Decodes a block, whose bytes `write` appends. Returns how many those were.
    pub fn add(
        &mut self,
        rows: u64,
        write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> Result<u64> {
        let message = &mut self.message;
        message.clear();
        message.push(0);
        message.extend(self.id.to_be_bytes());
        message.extend([0, 7, 14, 21].map(|shift| ((rows << 1 >> shift) & 0x7f) as u8 | 0x80));
        message.push(0);
        write(message)?;
        message.push(0);
        let room = self.decoder.capacity();
        if self.decoder.decode(message)? < message.len() || self.decoder.capacity() != room - 1 {
            return Err(miscounted());
        }
        Ok(message.len() as u64)
    }

    /// The records of the blocks added since the last call, which said that they have `rows`.
    pub fn take(&mut self, rows: u64) -> Result<Option<RecordBatch>> {
        let Some(blocks) = self.decoder.flush()? else {
            return Ok(None);
        };
        let records = blocks.column(0).as_list::<i32>().values().as_struct_opt();
        let batch = RecordBatch::from(records.ok_or_else(|| malformed("it is no record"))?);
        if batch.num_rows() as u64 != rows {
            return Err(miscounted());
        }
        Ok(Some(batch))
    }

    /// Only after a file's end: a decoder that failed may hold part of a record.
    pub fn keep_for_next_file(mut self) {
        self.message = Vec::new();
        if self.schema.len() <= MOST_KEPT_SCHEMA_BYTES {
            KEPT.with_borrow_mut(|all| {
                all.push(self);
                all.drain(..all.len().saturating_sub(KEPT_DECODERS));
            });
        }
    }
}

fn as_message(record: &Value) -> AvroSchema {
    let field = format!(r#"{{"name":"records","type":{{"type":"array","items":{record}}}}}"#);
    AvroSchema::new(format!(
        r#"{{"type":"record","name":"TrawlBlock","fields":[{field}]}}"#
    ))
}

fn project(record: &mut Value, wanted: &Fields) {
    if let Value::Array(union) = record {
        return union.iter_mut().for_each(|branch| project(branch, wanted));
    }
    let Some(Value::Array(fields)) = record.get_mut("fields") else {
        return;
    };
    fields.retain_mut(|field| {
        let found = field["name"].as_str().and_then(|name| wanted.find(name));
        let data_type = found.map(|(_, it)| it.data_type());
        if let (Some(DataType::Struct(wanted)), Some(inner)) = (data_type, field.get_mut("type")) {
            project(inner, wanted);
        }
        found.is_some()
    });
}

fn malformed(cause: impl std::fmt::Display) -> ArrowError {
    ArrowError::AvroError(format!("its schema is malformed: {cause}"))
}

fn miscounted() -> ArrowError {
    ArrowError::AvroError("a block has not as many records as it says".into())
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{Field, Int64Type};

    use super::*;

    const SCHEMA: &str = r#"{"type":"record","name":"r","fields":[
        {"name":"a","type":"long"},{"name":"b","type":"long"}]}"#;

    fn decoded(blocks: &[(u64, &[u8])]) -> Result<Vec<i64>> {
        let wanted = Schema::new(vec![Field::new("b", DataType::Int64, true)]);
        let mut records = Records::new(SCHEMA.into(), Some(&wanted))?;
        for (rows, bytes) in blocks {
            records.add(*rows, |plain| io::Write::write_all(plain, bytes))?;
        }
        let batch = records.take(blocks.iter().map(|(rows, _)| rows).sum())?;
        records.keep_for_next_file();
        let batch = batch.unwrap();
        assert_eq!(batch.num_columns(), 1);
        let values = batch.column(0).as_primitive::<Int64Type>().values();
        Ok(values.to_vec())
    }

    #[test]
    fn a_miscounted_block_fails_and_leaves_nothing_for_the_next_file() {
        let wrong: [(u64, &[u8]); 5] = [
            (2, &[2, 4]),
            (1, &[2, 4, 6, 8]),
            (1, &[2, 4, 2, 6, 8]),
            (1, &[2, 4, 0]),
            (1, &[2, 4, 0, 0, 0, 0, 0]),
        ];
        for block in wrong {
            let sound = decoded(&[(2, &[2, 4, 6, 8]), (1, &[10, 12])]);
            assert_eq!(sound.unwrap(), [2, 4, 6]);
            assert!(decoded(&[block]).is_err(), "{block:?}");
        }
    }
}
