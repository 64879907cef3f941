//! Cuts text into rows and fields: by bit masks where it is regular, and else byte by byte.

use memchr::memchr;

use super::Csv;
use super::masks::scan;
use crate::{Block, Fault};

/// So that a tile and its bounds stay in the processor's cache while each column is read.
const TILE_BYTES: usize = 48 << 10;
/// Short rows that are padded to a wide table take no more than this many bounds a tile.
const MOST_TILE_BOUNDS: usize = 1 << 18;

/// The rows at the start of some text.
pub(super) struct Grid<'a> {
    /// It goes on past the rows.
    pub text: &'a str,
    pub rows: usize,
    /// What the rows take, with the blank lines among them.
    pub bytes: usize,
    pub has_quotes: bool,
    /// Whether it is known that no quoted field has a quote or an escape inside.
    pub is_plain: bool,
    /// Field `c` of row `r` starts at `r * stride + c`, and ends a byte before the next bound.
    bounds: &'a [u32],
    stride: usize,
    width: usize,
}

impl<'a> Grid<'a> {
    /// Where one column's fields start and end, from the row `first` on.
    #[inline(always)]
    pub fn spans(&self, column: usize, first: usize) -> impl Iterator<Item = (usize, usize)> {
        let (text, is_last) = (self.text.as_bytes(), column + 1 == self.width);
        let (bounds, stride) = (self.bounds, self.stride);
        (first..self.rows).map(move |row| {
            let pair = &bounds[row * stride + column..][..2];
            let (start, mut end) = (pair[0] as usize, pair[1] as usize - 1);
            while is_last && end > start && text[end - 1] == b'\r' {
                end -= 1;
            }
            (start, end)
        })
    }

    /// Whether the row is too short to have this column.
    pub fn lacks(&self, column: usize, row: usize) -> bool {
        (self.spans(column, row).next()).is_none_or(|(start, end)| start > end)
    }

    /// Where a field starts, and its text. One that a short row lacks is empty.
    pub fn field(&self, column: usize, row: usize) -> (usize, &'a str) {
        let (start, end) = self.spans(column, row).next().unwrap_or_default();
        (
            start.min(end),
            self.text.get(start..end).unwrap_or_default(),
        )
    }
}

impl Csv {
    /// Some of the block's rows; no bytes if it has no whole line.
    pub(super) fn grid<'a>(
        &self,
        block: Block<'a>,
        bounds: &'a mut Vec<u32>,
    ) -> Result<Grid<'a>, Fault> {
        let (text, stop) = (block.text.as_bytes(), block.stop.min(TILE_BYTES));
        let tile = &text[..text.len().min(TILE_BYTES)];
        let mut grid = Grid {
            text: block.text,
            rows: 0,
            bytes: 0,
            has_quotes: true,
            is_plain: false,
            bounds: &[],
            stride: self.width,
            width: self.width,
        };
        if self.cut_by_masks(tile, stop, bounds, &mut grid).is_none() {
            grid.stride = self.width + 1;
            grid.bytes = self.cut_by_bytes((text, block.is_last), stop, bounds)?;
            grid.rows = bounds.len() / grid.stride;
            let taken = &text[..grid.bytes];
            grid.has_quotes = (self.dialect.quote).is_some_and(|it| memchr(it, taken).is_some());
        }
        grid.bounds = bounds;
        if self.width > self.names.len() {
            self.check_unnamed(&grid)?;
        }
        Ok(grid)
    }

    /// `None` unless every line of the tile is a row of the table's width.
    fn cut_by_masks(
        &self,
        tile: &[u8],
        stop: usize,
        bounds: &mut Vec<u32>,
        grid: &mut Grid,
    ) -> Option<()> {
        let dialect = &self.dialect;
        if dialect.escape.is_some_and(|it| memchr(it, tile).is_some()) {
            return None;
        }
        let scanned = scan(tile, dialect, bounds)?;
        let ends = bounds[..scanned.bounds].iter().step_by(self.width).skip(1);
        if ends.len() < scanned.newlines {
            return None;
        }
        let (mut rows, mut bytes, mut start) = (0, 0, 0);
        // If each of these ends is a newline, there is none between them.
        for end in ends.take(scanned.newlines).map(|end| *end as usize) {
            let is_skipped = Some(tile[start]) == dialect.comment
                || self.skips_bare_rows && dialect.is_bare(&tile[start..end]);
            if tile[end - 1] != dialect.newline || is_skipped {
                return None;
            }
            if start < stop {
                (rows, bytes) = (rows + 1, end);
            }
            start = end;
        }
        (rows > 0).then(|| {
            (grid.rows, grid.bytes) = (rows, bytes);
            (grid.has_quotes, grid.is_plain) = (scanned.has_quotes, !scanned.has_doubled_quotes);
        })
    }

    /// Leaves in `bounds` each row's start and then its fields' ends. Returns the bytes taken.
    pub(super) fn cut_by_bytes(
        &self,
        (text, is_last): (&[u8], bool),
        stop: usize,
        bounds: &mut Vec<u32>,
    ) -> Result<usize, Fault> {
        bounds.clear();
        let mut start = 0;
        while start < stop.min(text.len()) && bounds.len() < MOST_TILE_BOUNDS {
            let before = bounds.len();
            bounds.push(start as u32);
            let Some(end) = self.dialect.split((text, is_last), start, bounds)? else {
                bounds.truncate(before);
                break;
            };
            let fields = bounds.len() - before - 1;
            // In a table of one column, an empty line is a NULL.
            let is_blank = (self.skips_bare_rows || fields == 1 && self.width > 1)
                && self.dialect.is_bare(&text[start..end]);
            if fields == 0 || is_blank {
                bounds.truncate(before);
            } else if fields < self.width && (self.pads_short_rows || fields == self.names.len()) {
                let last = bounds.len() - 1;
                let line = &text[start..bounds[last] as usize - 1];
                bounds[last] -= line.iter().rev().take_while(|it| **it == b'\r').count() as u32;
                bounds.resize(before + 1 + self.width, bounds[last]);
            } else if fields != self.width {
                return Err(self.ragged(start, fields));
            }
            start = end;
        }
        Ok(start)
    }

    fn ragged(&self, start: usize, fields: usize) -> Fault {
        let (columns, plural) = (self.names.len(), if fields == 1 { "" } else { "s" });
        let advice = match fields < columns {
            true => "null_padding => true fills short rows",
            false => "a field that holds the delimiter needs quotes",
        };
        let delimiter = char::from(self.dialect.delimiter).escape_default();
        Fault::at(
            start,
            format!(
                "the row has {fields} field{plural}, and the table has {columns}; {advice}, \
                 delim => '{delimiter}' can be changed, and skip => N passes over lines above the header"
            ),
        )
    }

    /// A delimiter that ends each line is followed by nothing.
    fn check_unnamed(&self, grid: &Grid) -> Result<(), Fault> {
        let mut last = (0..grid.rows).map(|row| grid.field(self.width - 1, row));
        let filled = last.find(|(_, field)| !self.dialect.cell(field).text.trim().is_empty());
        filled.map_or(Ok(()), |(at, _)| {
            let message = "a value lies past the last column that has a name; \
                           list every column in names => [...]";
            Err(Fault::at(at, message))
        })
    }
}
