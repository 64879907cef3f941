//! Builds the table `{dir}/t`.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use serde_json::{Value, json};

use crate::harness::Lake;

pub const T: &str = "read_delta('{dir}/t')";

pub fn at_version(version: u64) -> String {
    format!("read_delta('{{dir}}/t', 'scan.version' => {version})")
}

pub fn protocol(features: &[&str]) -> Value {
    json!({"protocol": {
        "minReaderVersion": 3, "minWriterVersion": 7,
        "readerFeatures": features, "writerFeatures": features,
    }})
}

pub fn field(name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into(), "nullable": true, "metadata": {}})
}

pub fn row(fields: &[Value]) -> Value {
    json!({"type": "struct", "fields": fields})
}

pub fn metadata(fields: &[Value], partitions: &[&str], configuration: Value) -> Value {
    json!({"metaData": {
        "id": "id", "format": {"provider": "parquet"}, "schemaString": row(fields).to_string(),
        "partitionColumns": partitions, "configuration": configuration,
    }})
}

/// The actions that make a table of the one column `id`.
pub fn start(features: &[&str]) -> Vec<Value> {
    let columns = metadata(&[field("id", "long")], &[], json!({}));
    vec![protocol(features), columns]
}

/// `action` with more members.
pub fn with(mut action: Value, more: Value) -> Value {
    let inner = action.as_object_mut().unwrap().values_mut().next().unwrap();
    (inner.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    action
}

/// The action that adds `path`.
pub fn added(path: &str) -> Value {
    json!({"add": {"path": path, "partitionValues": {}}})
}

pub fn removed(path: &str) -> Value {
    json!({"remove": {"path": path}})
}

/// Writes a data file, and gives the action that adds it.
pub async fn add(lake: &Lake, path: &str, sql: &str) -> Value {
    let batch = lake.batch(sql).await;
    lake.write(&format!("t/{path}"), &batch);
    let stats = json!({"numRecords": batch.num_rows()}).to_string();
    with(added(path), json!({"stats": stats}))
}

/// A file of the one row `id`, under that name.
pub async fn add_id(lake: &Lake, id: u32) -> Value {
    add(lake, &id.to_string(), &format!("select {id}::bigint id")).await
}

pub fn in_log(lake: &Lake, version: u64, ending: &str) -> PathBuf {
    lake.path(format!("t/_delta_log/{version:020}.{ending}"))
}

fn lines(actions: &[Value]) -> String {
    actions.iter().map(|it| format!("{it}\n")).collect()
}

pub fn write_json(path: PathBuf, actions: &[Value]) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, lines(actions)).unwrap();
}

pub fn commit(lake: &Lake, version: u64, actions: &[Value]) {
    write_json(in_log(lake, version, "json"), actions);
}

/// As a checkpoint or a sidecar.
pub fn write_parquet(lake: &Lake, path: PathBuf, actions: &[Value]) {
    let text = |name| Field::new(name, DataType::Utf8, true);
    let number = |name| Field::new(name, DataType::Int32, true);
    let list = |name| Field::new_list(name, text("element"), true);
    let row = |name, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let map = |name| {
        let key = text("key").with_nullable(false);
        Field::new_map(name, "key_value", key, text("value"), false, true)
    };
    let mut vector = vec![text("storageType"), text("pathOrInlineDv")];
    vector.extend(["offset", "sizeInBytes", "cardinality"].map(number));
    let mut file = vec![text("path"), map("partitionValues"), text("stats")];
    file.push(row("deletionVector", vector));
    let mut table = vec![row("format", vec![text("provider")]), text("schemaString")];
    table.extend([list("partitionColumns"), map("configuration")]);
    let demands = vec![number("minReaderVersion"), list("readerFeatures")];
    let schema = Schema::new(vec![
        row("add", file),
        row("remove", vec![text("path")]),
        row("metaData", table),
        row("protocol", demands),
        row("sidecar", vec![text("path")]),
    ]);
    let json = lines(actions);
    let reader = ReaderBuilder::new(Arc::new(schema)).build(json.as_bytes());
    let batch = reader.unwrap().next().unwrap().unwrap();
    lake.write(path.to_str().unwrap(), &batch);
}

/// A vector's bytes: a magic number, then one bucket with one array of positions.
pub fn vector(deleted: &[u16]) -> Vec<u8> {
    let cardinality = (deleted.len() as u32 - 1) << 16;
    let head = [1_681_511_377, 1, 0, 0, 12346, 1, cardinality, 16];
    let head = head.into_iter().flat_map(u32::to_le_bytes);
    (head.chain(deleted.iter().flat_map(|it| it.to_le_bytes()))).collect()
}

/// Writes a file of vectors, and gives the members that name each as `path`.
pub fn write_vectors(file: PathBuf, (kind, path): (&str, &str), vectors: &[&[u16]]) -> Vec<Value> {
    let (mut bytes, mut named) = (vec![1], Vec::new());
    for deleted in vectors {
        let (vector, mut checksum) = (vector(deleted), flate2::Crc::new());
        named.push(json!({"deletionVector": {
            "storageType": kind, "pathOrInlineDv": path, "offset": bytes.len(),
            "sizeInBytes": vector.len(), "cardinality": deleted.len(),
        }}));
        checksum.update(&vector);
        bytes.extend((vector.len() as u32).to_be_bytes());
        bytes.extend(vector);
        bytes.extend(checksum.sum().to_be_bytes());
    }
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, bytes).unwrap();
    named
}
