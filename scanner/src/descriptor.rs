//! The scan descriptor: all that a fragment is built from, in a form that can travel.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use trawl_options::ReaderOptions;
use trawl_resources::{Error, Result};

use crate::format::{ColumnMap, Mask, ParquetFile};
use crate::parquet::OpenFile;
use crate::storage::File;

/// What one scan reads. It holds no credentials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanDescriptor {
    pub splits: Arc<[Split]>,
    pub options: ReaderOptions,
    pub projection: Projection,
    /// Whether a projected field called `filename` is each file's path.
    pub filename: bool,
    pub shortcuts: bool,
}

/// A unit of scan work: row groups of one version of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub file: File,
    pub row_groups: Range<usize>,
    /// For a table's file. A bare one's columns are found by name, and in its folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Arc<ColumnMap>>,
    /// One bit for each row of these row groups, clear if it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live: Option<Mask>,
}

impl Split {
    /// A small file is one split, and a large one has one for each row group.
    pub(crate) fn of_file(
        open: &OpenFile,
        options: &ReaderOptions,
    ) -> impl Iterator<Item = Self> + use<> {
        let (file, groups) = (open.file.clone(), open.row_groups());
        let is_small = file.size() < options.async_threshold_bytes();
        let step = if is_small { groups.max(1) } else { 1 };
        (0..groups).step_by(step).map(move |first| Self {
            file: file.clone(),
            row_groups: first..first + step,
            columns: None,
            live: None,
        })
    }

    /// For a split that came from the network.
    pub(crate) fn check(&self, open: &OpenFile) -> Result<()> {
        let (first_rows, Range { start, end }) = (open.first_rows(), &self.row_groups);
        let rows =
            (first_rows.get(*end).filter(|_| start <= end)).map(|last| last - first_rows[*start]);
        match rows {
            Some(rows) if self.live.as_ref().is_none_or(|live| live.0.len() == rows) => Ok(()),
            _ => Err(Error::bad_data(format!(
                "a split does not fit '{}'",
                self.file.name()
            ))),
        }
    }

    pub(crate) fn of_table_file(
        file: &ParquetFile,
        open: &OpenFile,
        options: &ReaderOptions,
    ) -> Result<Vec<Self>> {
        if let Some(Mask(live)) = file
            .live
            .as_ref()
            .filter(|live| live.0.len() != open.rows())
        {
            return Err(Error::bad_data(format!(
                "'{}' has {} rows, and its table says {}",
                file.file.name(),
                open.rows(),
                live.len()
            )));
        }
        let first_rows = open.first_rows();
        let mapped = |split: Self| {
            let (start, end) = (
                first_rows[split.row_groups.start],
                first_rows[split.row_groups.end],
            );
            let of_split = |Mask(live): &Mask| Mask(live.slice(start, end - start));
            Self {
                columns: Some(file.columns.clone()),
                live: file.live.as_ref().map(of_split),
                ..split
            }
        };
        Ok(Self::of_file(open, options).map(mapped).collect())
    }
}

/// A column, or a field inside one.
#[derive(Clone, Debug, PartialEq)]
pub struct ProjectedField {
    /// The column's name, then the names of struct fields. Never empty.
    pub path: Vec<String>,
    /// Whether case matters, because the relation has another field that differs only by case.
    pub exact: bool,
    pub data_type: DataType,
}

/// The fields that a scan decodes.
///
/// Each travels as a frame of its own, so that any name survives: a marker (`#`, or `!` if exact),
/// then the Base64 of each name in its path, joined by `.`. Frames are joined by `,`. No fields are
/// thus the empty string, and one field with an empty name is `#`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Framed", into = "Framed")]
pub struct Projection(pub Vec<ProjectedField>);

#[derive(Serialize, Deserialize)]
struct Framed {
    fields: String,
    /// An Arrow IPC schema in Base64, with one unnamed field for each frame.
    types: String,
}

impl From<Projection> for Framed {
    fn from(Projection(fields): Projection) -> Self {
        let frame = |field: &ProjectedField| {
            let names: Vec<_> = field
                .path
                .iter()
                .map(|name| BASE64_STANDARD.encode(name))
                .collect();
            format!("{}{}", if field.exact { '!' } else { '#' }, names.join("."))
        };
        let types: Vec<_> = fields
            .iter()
            .map(|field| Field::new("", field.data_type.clone(), true))
            .collect();
        let stream = StreamWriter::try_new(Vec::new(), &Schema::new(types))
            .and_then(StreamWriter::into_inner);
        Self {
            fields: fields.iter().map(frame).collect::<Vec<_>>().join(","),
            types: BASE64_STANDARD.encode(stream.expect("a schema can be written to memory")),
        }
    }
}

impl TryFrom<Framed> for Projection {
    type Error = Error;

    fn try_from(framed: Framed) -> Result<Self> {
        let stream = BASE64_STANDARD.decode(&framed.types).ok();
        // Arrow panics on some well-formed schemas that make no sense.
        let types = stream.and_then(|stream| {
            std::panic::catch_unwind(|| try_schema_from_ipc_buffer(&stream).ok()).ok()?
        });
        let types = types.ok_or_else(|| Error::bad_data("the projection's types are malformed"))?;
        let frames: Vec<_> = match framed.fields.as_str() {
            "" => Vec::new(),
            frames => frames.split(',').collect(),
        };
        if frames.len() != types.fields().len() {
            return Err(Error::bad_data(format!(
                "the projection has {} fields but {} types",
                frames.len(),
                types.fields().len()
            )));
        }
        let field = |(position, (frame, typed)): (usize, (&str, &Arc<Field>))| {
            let (exact, path) = unframe(frame).ok_or_else(|| {
                Error::bad_data(format!("frame {position} of the projection is malformed"))
            })?;
            Ok(ProjectedField {
                path,
                exact,
                data_type: typed.data_type().clone(),
            })
        };
        frames
            .into_iter()
            .zip(types.fields())
            .enumerate()
            .map(field)
            .collect::<Result<_>>()
            .map(Self)
    }
}

fn unframe(frame: &str) -> Option<(bool, Vec<String>)> {
    let names = frame.strip_prefix(['#', '!'])?.split('.');
    let path = names.map(|name| String::from_utf8(BASE64_STANDARD.decode(name).ok()?).ok());
    Some((frame.starts_with('!'), path.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json, to_value};

    use super::*;

    fn projection(paths: &[&[&str]]) -> Projection {
        let field = |path: &&[&str]| ProjectedField {
            path: path.iter().map(|name| (*name).to_owned()).collect(),
            exact: path.len() > 1,
            data_type: DataType::Struct(vec![Field::new("a,\"b", DataType::Utf8, true)].into()),
        };
        Projection(paths.iter().map(field).collect())
    }

    fn with_frames(count: usize, frames: &str) -> Value {
        let mut wire = to_value(projection(&vec![&["x"][..]; count])).unwrap();
        wire["fields"] = json!(frames);
        wire
    }

    #[test]
    fn any_name_survives_the_trip() {
        let sent = projection(&[
            &["region,code"],
            &["a#b"],
            &["a b"],
            &["地区"],
            &[""],
            &["a.b"],
            &["a", "", "b"],
        ]);
        assert_eq!(
            from_value::<Projection>(to_value(&sent).unwrap()).unwrap(),
            sent
        );
    }

    #[test]
    fn no_fields_differ_from_one_empty_name() {
        for (sent, frames) in [(projection(&[]), ""), (projection(&[&[""]]), "#")] {
            let wire = to_value(&sent).unwrap();
            assert_eq!(wire["fields"], frames);
            assert_eq!(from_value::<Projection>(wire).unwrap(), sent);
        }
    }

    #[test]
    fn a_malformed_frame_is_refused() {
        for frame in ["eA==", "#eA", "#e A=", "#/w==", "##"] {
            let error = from_value::<Projection>(with_frames(1, frame)).unwrap_err();
            assert!(error.to_string().contains("frame 0"), "{frame}: {error}");
        }
        let error = from_value::<Projection>(json!({"fields": "#", "types": "AAAA"})).unwrap_err();
        assert!(error.to_string().contains("types are malformed"), "{error}");
    }

    #[test]
    fn frames_and_types_must_be_as_many() {
        for (types, frames) in [(1, ""), (0, "#"), (1, "#,#"), (2, "#")] {
            let error = from_value::<Projection>(with_frames(types, frames)).unwrap_err();
            assert!(error.to_string().contains("fields but"), "{error}");
        }
    }
}
