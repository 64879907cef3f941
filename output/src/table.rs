//! Aligned columns for a person at a terminal.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use crate::portable;
use arrow::array::RecordBatch;
use unicode_width::UnicodeWidthStr;

use crate::Rows;
use crate::column::{Column, readable_schema};
use crate::failure::Result;
use crate::pipeline;

/// Rows are held back to measure them only until there are this many, or this much text.
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;
/// A longer value is printed whole, but does not widen its column for every other row.
const WIDEST: usize = 100;

type Row = Vec<String>;

/// `text` with every character that could command a terminal, or reorder the line, spelt out.
/// Line feeds stay.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && character != '\n') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub async fn write(rows: Rows, file: File) -> Result<()> {
    let schema = readable_schema(&rows.schema);
    let fields = schema.fields();
    let mut table = Table {
        header: Some(fields.iter().map(|field| printable(field.name())).collect()),
        right_aligned: fields
            .iter()
            .map(|field| field.data_type().is_numeric())
            .collect(),
        widths: vec![0; fields.len()],
        out: BufWriter::new(file),
    };
    let convert = move |batch| cells(&portable::cast(&batch, &schema)?);
    pipeline::run(rows, convert, move |parts| {
        let (mut page, mut page_bytes, mut count) = (Vec::new(), 0, 0);
        for rows in parts {
            let rows = rows?;
            count += rows.len();
            page_bytes += rows.iter().flatten().map(String::len).sum::<usize>();
            page.extend(rows);
            if page.len() >= PAGE_ROWS || page_bytes >= PAGE_BYTES {
                table.print_page(&std::mem::take(&mut page))?;
                page_bytes = 0;
            }
        }
        table.print_page(&page)?;
        writeln!(
            table.out,
            "({count} {})",
            if count == 1 { "row" } else { "rows" }
        )?;
        Ok(table.out.flush()?)
    })
    .await
}

fn cells(batch: &RecordBatch) -> Result<Vec<Row>> {
    let columns = Column::all_of(batch)?;
    let mut text = Vec::new();
    let mut cell = |column: &Column, row| {
        if column.is_null(row) {
            return Ok("NULL".to_owned());
        }
        text.clear();
        column.push_plain(row, &mut text)?;
        Ok(printable(&String::from_utf8_lossy(&text)))
    };
    (0..batch.num_rows())
        .map(|row| columns.iter().map(|column| cell(column, row)).collect())
        .collect()
}

struct Table {
    /// Until it is printed.
    header: Option<Row>,
    right_aligned: Vec<bool>,
    /// They grow from page to page, and never shrink.
    widths: Vec<usize>,
    out: BufWriter<File>,
}

impl Table {
    fn print_page(&mut self, page: &[Row]) -> io::Result<()> {
        for row in self.header.iter().chain(page) {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell
                    .split('\n')
                    .map(str::width)
                    .fold(*width, usize::max)
                    .min(WIDEST);
            }
        }
        if let Some(header) = self.header.take() {
            self.print_row(&header)?;
            let rules: Vec<_> = self
                .widths
                .iter()
                .map(|width| "-".repeat(width + 2))
                .collect();
            writeln!(self.out, "{}", rules.join("+"))?;
        }
        page.iter().try_for_each(|row| self.print_row(row))?;
        self.out.flush()
    }

    /// A value of several lines takes several, with a `+` after each but its last.
    fn print_row(&mut self, row: &Row) -> io::Result<()> {
        let mut cells: Vec<_> = row.iter().map(|cell| cell.split('\n').peekable()).collect();
        let mut line = String::new();
        while cells.iter_mut().any(|cell| cell.peek().is_some()) {
            line.clear();
            for (index, cell) in cells.iter_mut().enumerate() {
                let text = cell.next().unwrap_or_default();
                let padding = " ".repeat(self.widths[index].saturating_sub(text.width()));
                line.push_str(if index == 0 { " " } else { "| " });
                line.extend(if self.right_aligned[index] {
                    [&padding, text]
                } else {
                    [text, &padding]
                });
                line.push(if cell.peek().is_some() { '+' } else { ' ' });
            }
            writeln!(self.out, "{}", line.trim_end_matches(' '))?;
        }
        Ok(())
    }
}
