//! Where a snapshot's files are. Manifests hold a partition's values, not its folder.

use std::collections::HashMap;
use std::fmt::Write;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, NaiveDateTime, Timelike};
use datafusion::common::ScalarValue;
use trawl_resources::{Error, ErrorKind, Result};
use trawl_scanner::format::RelationIo;
use trawl_scanner::storage::File;

use super::state::State;
use super::types::{Column, Type};
use super::{bad_values, binary_row};
use crate::source::{missing, without_file_scheme};

pub(super) const POSTPONED_BUCKET: i64 = -2;
const ESCAPED: &str = "\"#%'*/:=?\\{}[]^";

/// How a writer spells a partition's values.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    /// Java's `toString` of the stored value.
    Legacy,
    /// A cast to text.
    Cast,
    /// Python's `str`, which `pypaimon` does not escape.
    Python,
}

/// A file as a manifest names it.
pub(super) struct Named<'a> {
    /// The partition and the bucket; `None` for a file in `index/`.
    pub place: Option<(&'a [u8], i64)>,
    pub name: &'a str,
    pub external_path: Option<&'a str>,
}

pub(super) struct Paths<'a> {
    state: &'a State,
    columns: Vec<Column>,
    /// The table's own first.
    spellings: [Spelling; 3],
}

impl<'a> Paths<'a> {
    pub fn new(state: &'a State) -> Result<Self> {
        use Spelling::*;
        let choices = [
            ("true", [Legacy, Python, Cast]),
            ("false", [Cast, Python, Legacy]),
        ];
        Ok(Self {
            spellings: state.schema.choice("partition.legacy-name", &choices)?,
            columns: state.schema.partition()?,
            state,
        })
    }

    /// The files, which must all be there.
    pub async fn find(&self, io: &RelationIo, named: &[Named<'_>]) -> Result<Vec<File>> {
        let found = self.search(io, named).await?.into_iter();
        found.map(|it| it.map_err(|path| missing(&path))).collect()
    }

    /// Where each file is, or should be.
    pub async fn locate(&self, io: &RelationIo, named: &[Named<'_>]) -> Result<Vec<String>> {
        let found = self.search(io, named).await?.into_iter();
        Ok(found
            .map(|it| it.map_or_else(|path| path, |file| file.name().into()))
            .collect())
    }

    /// Each file, or else the path that the table's options give it. Names are unique, so every
    /// spelling can be tried in turn.
    async fn search(
        &self,
        io: &RelationIo,
        named: &[Named<'_>],
    ) -> Result<Vec<Result<File, String>>> {
        let paths = self.spell(named, self.spellings[0])?;
        let found = io.reader().find(&paths).await?.into_iter().zip(paths);
        let mut files: Vec<_> = found.map(|(file, path)| file.ok_or(path)).collect();
        for spelling in &self.spellings[1..] {
            let unfound: Vec<_> = (0..named.len()).filter(|at| files[*at].is_err()).collect();
            let paths = self.spell(unfound.iter().map(|at| &named[*at]), *spelling)?;
            // An unescaped value may not even be a path.
            let found = io
                .reader()
                .find(&paths)
                .await
                .or_else(|error| match error.kind() {
                    ErrorKind::Invalid => Ok(Vec::new()),
                    _ => Err(error),
                });
            for (at, file) in unfound.into_iter().zip(found?) {
                if let Some(file) = file {
                    files[at] = Ok(file);
                }
            }
        }
        Ok(files)
    }

    fn spell<'n>(
        &self,
        named: impl IntoIterator<Item = &'n Named<'n>>,
        spelling: Spelling,
    ) -> Result<Vec<String>> {
        let root = &self.state.root;
        let data = match self.state.schema.option("data-file.path-directory") {
            Some(folder) if folder.starts_with('/') || folder.contains(":/") => {
                format!("{}/", without_file_scheme(folder).trim_end_matches('/'))
            }
            Some(folder) => format!("{root}{}/", folder.trim_end_matches('/')),
            None => root.clone(),
        };
        let mut folders = HashMap::new();
        let path = |Named {
                        place,
                        name,
                        external_path,
                    }: &Named<'n>| {
            let (partition, bucket) = match (external_path, place) {
                (Some(path), _) => return Ok(without_file_scheme(path).to_owned()),
                (None, None) => return Ok(format!("{root}index/{name}")),
                (None, Some(place)) => *place,
            };
            if !folders.contains_key(partition) {
                let values = binary_row::batch(&[partition], &self.columns)?;
                folders.insert(partition, self.folder(&values, spelling)?);
            }
            let folder = &folders[partition];
            Ok(match bucket {
                POSTPONED_BUCKET => format!("{data}{folder}bucket-postpone/{name}"),
                _ => format!("{data}{folder}bucket-{bucket}/{name}"),
            })
        };
        named.into_iter().map(path).collect()
    }

    fn folder(&self, values: &RecordBatch, spelling: Spelling) -> Result<String> {
        let default = self.state.schema.option("partition.default-name");
        let mut folder = String::new();
        for (column, value) in self.columns.iter().zip(values.columns()) {
            let text = Some(text(value, &column.kind, spelling)?);
            let text = text.as_deref().filter(|text| !text.trim().is_empty());
            let text = text.or(default).unwrap_or("__DEFAULT_PARTITION__");
            for (part, end) in [(column.name.as_str(), '='), (text, '/')] {
                for c in part.chars() {
                    let is_special = c.is_ascii_control() || ESCAPED.contains(c);
                    match is_special && spelling != Spelling::Python {
                        true => drop(write!(folder, "%{:02X}", u32::from(c))),
                        false => folder.push(c),
                    }
                }
                folder.push(end);
            }
        }
        Ok(folder)
    }
}

/// The one value of `array`; empty for NULL.
fn text(array: &ArrayRef, kind: &Type, spelling: Spelling) -> Result<String> {
    use Spelling::*;
    let value = ScalarValue::try_from_array(array, 0).map_err(|it| Error::bug(it.to_string()))?;
    Ok(match (&value, spelling) {
        _ if value.is_null() => String::new(),
        (ScalarValue::Boolean(Some(value)), Python) => if *value { "True" } else { "False" }.into(),
        (ScalarValue::Date32(Some(n)) | ScalarValue::Time32Millisecond(Some(n)), Legacy) => {
            n.to_string()
        }
        (ScalarValue::Float32(Some(value)), Legacy | Cast) => java_float(*value),
        (ScalarValue::Float64(Some(value)), Legacy | Cast) => java_float(*value),
        (ScalarValue::BinaryView(Some(bytes)), _) => String::from_utf8_lossy(bytes).into(),
        _ => match (kind, wall_clock(&value, array.data_type())) {
            (Type::Timestamp { precision, .. }, Some(time)) => {
                timestamp(time, *precision, spelling)
            }
            _ => array_value_to_string(array, 0).map_err(bad_values)?,
        },
    })
}

fn wall_clock(value: &ScalarValue, data_type: &DataType) -> Option<NaiveDateTime> {
    let (DataType::Timestamp(unit, _), Ok(ScalarValue::Int64(Some(count)))) =
        (data_type, value.cast_to(&DataType::Int64))
    else {
        return None;
    };
    let instant = match unit {
        TimeUnit::Nanosecond => DateTime::from_timestamp_nanos(count),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(count)?,
        _ => DateTime::from_timestamp_millis(count)?,
    };
    Some(instant.naive_utc())
}

fn timestamp(time: NaiveDateTime, precision: u32, spelling: Spelling) -> String {
    let (seconds, nanos) = (time.format("%F %T"), format!("{:09}", time.nanosecond()));
    let digits = match (spelling, time.nanosecond()) {
        (Spelling::Legacy, 0) if time.second() == 0 => return time.format("%FT%R").to_string(),
        (Spelling::Legacy, _) => return time.format("%FT%T%.f").to_string(),
        (Spelling::Cast, _) => nanos.trim_end_matches('0').len().max(precision as usize),
        (Spelling::Python, 0) => 0,
        (Spelling::Python, _) => 6,
    };
    match digits {
        0 => seconds.to_string(),
        _ => format!("{seconds}.{}", &nanos[..digits]),
    }
}

fn java_float<T: Copy + Into<f64> + std::fmt::Debug + std::fmt::UpperExp>(value: T) -> String {
    let size = value.into().abs();
    if size == 0.0 || (1e-3..1e7).contains(&size) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}").replace("inf", "Infinity");
    if text.contains('.') {
        text
    } else {
        text.replace('E', ".0E")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelt_as_each_writer_spells_them() {
        let stamp = |micros| ScalarValue::TimestampMicrosecond(Some(micros), None);
        let kind = Type::Timestamp {
            precision: 6,
            instant: false,
        };
        for (value, expected) in [
            (
                ScalarValue::Date32(Some(1)),
                ["1", "1970-01-02", "1970-01-02"],
            ),
            (true.into(), ["true", "true", "True"]),
            (1e7.into(), ["1.0E7", "1.0E7", "10000000.0"]),
            (
                stamp(60_000_000),
                [
                    "1970-01-01T00:01",
                    "1970-01-01 00:01:00.000000",
                    "1970-01-01 00:01:00",
                ],
            ),
            (
                stamp(500_000),
                [
                    "1970-01-01T00:00:00.500",
                    "1970-01-01 00:00:00.500000",
                    "1970-01-01 00:00:00.500000",
                ],
            ),
        ] {
            let spell = |spelling| text(&value.to_array().unwrap(), &kind, spelling).unwrap();
            let spellings = [Spelling::Legacy, Spelling::Cast, Spelling::Python];
            assert_eq!(spellings.map(spell), expected);
        }
    }
}
