//! The formats in which a row's text depends on no other row: CSV, TSV, JSON and Markdown.

use std::fs::File;
use std::io::Write;

use crate::portable;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use crate::Rows;
use crate::column::{Column, Object, readable_schema};
use crate::failure::Result;
use crate::{pipeline, with_unique_names};

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// RFC 4180, with this byte between fields.
    Delimited(u8),
    JsonArray,
    JsonLines,
    Markdown,
}

pub async fn write(rows: Rows, syntax: Syntax, mut file: File) -> Result<()> {
    let mut header = Some(syntax.header(&rows.schema));
    let schema = readable_schema(&with_unique_names(&rows.schema));
    let convert = move |batch| syntax.body(&portable::cast(&batch, &schema)?);
    pipeline::run(rows, convert, move |blocks| {
        for block in blocks {
            let block = block?;
            let mut block = block.as_slice();
            // The header waits for the first row, so a query that fails at once prints nothing.
            if let Some(header) = header.take_if(|_| !block.is_empty()) {
                file.write_all(&header)?;
                if syntax == Syntax::JsonArray {
                    block = &block[",".len()..];
                }
            }
            file.write_all(block)?;
        }
        file.write_all(&header.unwrap_or_default())?;
        if syntax == Syntax::JsonArray {
            file.write_all(b"\n]\n")?;
        }
        Ok(())
    })
    .await
}

impl Syntax {
    fn header(self, schema: &Schema) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::JsonLines => {}
            Self::JsonArray => out.push(b'['),
            Self::Delimited(delimiter) => {
                for field in schema.fields() {
                    let start = out.len();
                    out.extend_from_slice(field.name().as_bytes());
                    quote_field(start, delimiter, &mut out);
                    out.push(delimiter);
                }
                end_record(&mut out);
            }
            Self::Markdown => {
                for field in schema.fields() {
                    push_markdown_cell(field.name(), &mut out);
                }
                out.extend_from_slice(b"|\n");
                for field in schema.fields() {
                    let right = field.data_type().is_numeric();
                    out.extend_from_slice(if right { b"| --: " } else { b"| --- " });
                }
                out.extend_from_slice(b"|\n");
            }
        }
        out
    }

    fn body(self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(batch.num_rows() * batch.num_columns() * 12);
        match self {
            Self::Delimited(delimiter) => push_records(batch, delimiter, &mut out)?,
            Self::JsonArray => push_objects(batch, b",\n", b"", &mut out)?,
            Self::JsonLines => push_objects(batch, b"", b"\n", &mut out)?,
            Self::Markdown => push_markdown_rows(batch, &mut out)?,
        }
        Ok(out)
    }
}

fn push_objects(batch: &RecordBatch, before: &[u8], after: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let object = Object::of_rows(batch)?;
    for row in 0..batch.num_rows() {
        out.extend_from_slice(before);
        object.push(row, out)?;
        out.extend_from_slice(after);
    }
    Ok(())
}

fn push_records(batch: &RecordBatch, delimiter: u8, out: &mut Vec<u8>) -> Result<()> {
    let columns = Column::all_of(batch)?;
    for row in 0..batch.num_rows() {
        for column in &columns {
            if !column.is_null(row) {
                let start = out.len();
                column.push_plain(row, out)?;
                if column.is_free_text() || out.len() == start {
                    quote_field(start, delimiter, out);
                }
            }
            out.push(delimiter);
        }
        end_record(out);
    }
    Ok(())
}

/// Turns the delimiter after the last field into the end of the line.
fn end_record(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

/// Quotes `out[start..]` if a reader could take it for anything else, NULL included.
fn quote_field(start: usize, delimiter: u8, out: &mut Vec<u8>) {
    let special = |byte: u8| (byte == delimiter) | matches!(byte, b'"' | b'\n' | b'\r');
    // No early exit, so that the search is vectorized.
    if out.len() > start
        && !out[start..]
            .iter()
            .fold(false, |found, &byte| found | special(byte))
    {
        return;
    }
    let field = out.split_off(start);
    out.push(b'"');
    for piece in field.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    out.push(b'"');
}

fn push_markdown_rows(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let columns = Column::all_of(batch)?;
    let mut text = Vec::new();
    for row in 0..batch.num_rows() {
        for column in &columns {
            if column.is_null(row) {
                out.extend_from_slice(b"| *NULL* ");
            } else {
                text.clear();
                column.push_plain(row, &mut text)?;
                push_markdown_cell(&String::from_utf8_lossy(&text), out);
            }
        }
        out.extend_from_slice(b"|\n");
    }
    Ok(())
}

/// Escapes whatever would end the cell or render as markup.
fn push_markdown_cell(text: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(b"| ");
    let in_word = |at: usize| {
        text[..at].ends_with(char::is_alphanumeric)
            && text[at + 1..].starts_with(char::is_alphanumeric)
    };
    for (at, character) in text.char_indices() {
        let bytes = &text.as_bytes()[at..at + character.len_utf8()];
        match character {
            '\n' => out.extend_from_slice(b"<br>"),
            '<' => out.extend_from_slice(b"&lt;"),
            '&' => out.extend_from_slice(b"&amp;"),
            '_' if in_word(at) => out.push(b'_'),
            '\\' | '|' | '`' | '*' | '_' | '~' | '[' | ']' | '$' => out.extend([b'\\', bytes[0]]),
            _ if character.is_control() => {
                out.extend(format!("&#{};", u32::from(character)).bytes())
            }
            _ => out.extend_from_slice(bytes),
        }
    }
    out.push(b' ');
}
