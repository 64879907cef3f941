//! Partition values, which the log holds as text.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use trawl_resources::{Error, Result};
use trawl_scanner::format::conform;
use trawl_scanner::same_name;

use super::actions::{DataFile, Texts};
use super::schema::{Column, Columns};

/// A row for each distinct partition of `files`, and each file's row. A table that is not
/// partitioned has one, of no columns.
pub(super) fn of(files: &[&DataFile], columns: &Columns) -> Result<(RecordBatch, Vec<usize>)> {
    let (mut distinct, mut rows) = (Vec::new(), HashMap::new());
    let of_files = files.iter().map(|file| {
        *rows.entry(&file.partition_values).or_insert_with(|| {
            distinct.push(file.partition_values.as_ref());
            distinct.len() - 1
        })
    });
    let of_files = of_files.collect();
    let arrays = columns.partitions().map(|column| typed(&distinct, column));
    let fields = (columns.partitions()).map(|it| Field::new(&it.name, it.data_type.clone(), true));
    let values = RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields.collect::<Fields>())),
        arrays.collect::<Result<_>>()?,
        &RecordBatchOptions::new().with_row_count(Some(distinct.len())),
    );
    Ok((values.map_err(|it| Error::bug(it.to_string()))?, of_files))
}

fn typed(partitions: &[Option<&Texts>], column: &Column) -> Result<ArrayRef> {
    let texts = partitions.iter().map(|values| {
        let mut values = (*values)?.iter();
        let (_, text) = values.find(|(key, _)| same_name(key, &column.physical_name))?;
        let text = text.as_deref().filter(|text| !text.is_empty())?;
        Some(without_exponent(text, &column.data_type).map_or(Cow::from(text), Cow::from))
    });
    let texts: ArrayRef = Arc::new(texts.collect::<StringArray>());
    conform(&texts, &column.data_type).map_err(|cause| {
        let name = &column.name;
        Error::bad_data(format!(
            "a partition value of \"{name}\" is malformed: {cause}"
        ))
    })
}

/// Java spells a decimal below a millionth as `1.2E-7`, and zero as `0E-8`.
fn without_exponent(text: &str, data_type: &DataType) -> Option<String> {
    let (digits, exponent) = text.split_once("E-").filter(|_| data_type.is_decimal())?;
    let zeros = "0".repeat(usize::from(exponent.parse::<u8>().ok()?).checked_sub(1)?);
    let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
    let (first, rest) = digits.split_once('.').unwrap_or((digits, ""));
    (first.len() == 1).then(|| format!("{sign}0.{zeros}{first}{rest}"))
}
