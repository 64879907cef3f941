//! A session's prepared statements. Each is only text and values, so it holds no file or plan.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use futures::{FutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tonic::{Status, Streaming};
use trawl_engine::{Error, Result, ScalarValue, Statement};

use crate::status::{malformed, status};

pub(crate) const CAPACITY: usize = 1024;
/// For the text and parameters of all of a session's statements.
pub(crate) const LIMIT_BYTES: usize = 16 << 20;

type Handle = [u8; 16];

/// One row of values.
#[derive(Clone, Default)]
pub(crate) struct Parameters {
    pub values: Vec<ScalarValue>,
    bytes: usize,
}

#[derive(Clone)]
struct Prepared {
    sql: Arc<str>,
    parameters: Parameters,
}

#[derive(Default)]
pub(crate) struct Statements(Mutex<HashMap<Handle, Prepared>>);

impl Statements {
    pub(crate) fn add(&self, sql: &str) -> Result<Handle, Status> {
        let mut all = self.0.lock();
        if all.len() >= CAPACITY || bytes(&all) + sql.len() > LIMIT_BYTES {
            return Err(full());
        }
        let handle = rand::random();
        all.insert(
            handle,
            Prepared {
                sql: sql.into(),
                parameters: Parameters::default(),
            },
        );
        Ok(handle)
    }

    pub(crate) fn bind(&self, handle: &[u8], parameters: Parameters) -> Result<(), Status> {
        let mut all = self.0.lock();
        let used = bytes(&all);
        let prepared = all.get_mut(handle).ok_or_else(unknown)?;
        if used - prepared.parameters.bytes + parameters.bytes > LIMIT_BYTES {
            return Err(full());
        }
        prepared.parameters = parameters;
        Ok(())
    }

    pub(crate) fn get(&self, handle: &[u8]) -> Result<(Statement, Vec<ScalarValue>), Status> {
        let prepared = self.0.lock().get(handle).cloned().ok_or_else(unknown)?;
        Ok((only_statement(&prepared.sql)?, prepared.parameters.values))
    }

    pub(crate) fn close(&self, handle: &[u8]) {
        self.0.lock().remove(handle);
    }
}

fn bytes(all: &HashMap<Handle, Prepared>) -> usize {
    all.values()
        .map(|one| one.sql.len() + one.parameters.bytes)
        .sum()
}

fn unknown() -> Status {
    Status::not_found("this session has no such prepared statement; prepare it again")
}

fn full() -> Status {
    Status::resource_exhausted(format!(
        "a session holds at most {CAPACITY} prepared statements and {} MiB of their text and parameters; close some",
        LIMIT_BYTES >> 20
    ))
}

pub(crate) fn only_statement(sql: &str) -> Result<Statement, Status> {
    let mut statements = trawl_engine::statements(sql);
    match (
        statements.next().transpose().map_err(status)?,
        statements.next(),
    ) {
        (Some(statement), None) => Ok(statement),
        _ => Err(Status::invalid_argument(
            "send exactly one statement at a time",
        )),
    }
}

impl Parameters {
    /// Reads the rest of a `DoPut`. `None` if it carries no values.
    pub(crate) async fn receive(
        first: FlightData,
        mut rest: Streaming<FlightData>,
    ) -> Result<Option<Self>, Status> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let mut next = Some(first);
        while let Some(message) = next {
            if !message.data_header.is_empty() {
                bytes += size_of::<FlightData>() + prost::Message::encoded_len(&message);
                messages.push(Ok(message));
            }
            if bytes > LIMIT_BYTES {
                return Err(full());
            }
            next = rest.message().await?;
        }
        let decode = async {
            let batches = FlightRecordBatchStream::new_from_flight_data(stream::iter(messages));
            let batches: Vec<_> = batches.try_collect().await.map_err(malformed)?;
            only_row(&batches).map_err(status)
        };
        // Arrow's decoder panics on some damaged messages.
        let values = AssertUnwindSafe(decode).catch_unwind().await;
        let values = values.map_err(|_| malformed("the parameters are damaged"))??;
        Ok(values.map(|values| Self {
            bytes: bytes + ScalarValue::size_of_vec(&values),
            values,
        }))
    }
}

fn only_row(batches: &[RecordBatch]) -> Result<Option<Vec<ScalarValue>>> {
    if batches.iter().all(|batch| batch.num_columns() == 0) {
        return Ok(None);
    }
    let mut filled = batches.iter().filter(|batch| batch.num_rows() > 0);
    match (filled.next(), filled.next()) {
        (Some(batch), None) if batch.num_rows() == 1 => (batch.columns().iter())
            .map(|column| ScalarValue::try_from_array(column, 0))
            .collect::<Result<_, _>>()
            .map(Some)
            .map_err(|error| Error::invalid(format!("cannot take a parameter: {error}"))),
        _ => Err(Error::invalid("bind exactly one row of parameters")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_holds_only_so_much() {
        let statements = Statements::default();
        assert!(statements.add(&" ".repeat(LIMIT_BYTES + 1)).is_err());
        let handles: Vec<_> = (0..CAPACITY)
            .map(|_| statements.add("select 1").unwrap())
            .collect();
        assert!(statements.add("select 1").is_err());
        statements.close(&handles[0]);
        assert!(statements.get(&handles[0]).is_err() && statements.add("select 1").is_ok());
    }
}
