//! `LIKE '%text%'` as one search through the buffers that hold a column's strings.

use std::sync::Arc;

use arrow::array::{Array, BooleanBufferBuilder, ByteView, StringViewArray};
use arrow::buffer::BooleanBuffer;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, LikeExpr, Literal};
use memchr::memmem::Finder;

/// How far a search runs past the string that started it.
const LOOK_AHEAD_BYTES: usize = 16 << 10;
/// A view holds a string up to this long itself.
const INLINE_BYTES: usize = 12;

/// The longest run of plain text in a pattern that starts with `%`.
pub(super) struct Substring {
    finder: Finder<'static>,
    /// Whether every string that holds the text matches; if not, only no other does.
    pub is_exact: bool,
    pub is_negated: bool,
}

impl Substring {
    pub fn of(condition: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        let like = condition
            .downcast_ref::<LikeExpr>()
            .filter(|like| !like.case_insensitive() && like.expr().is::<Column>())?;
        let pattern = like
            .pattern()
            .downcast_ref::<Literal>()?
            .value()
            .try_as_str()??;
        let text = pattern.split(['%', '_']).max_by_key(|text| text.len())?;
        (pattern.starts_with('%')
            && pattern.ends_with('%')
            && !pattern.contains('\\')
            && text.len() > 1)
            .then(|| Self {
                finder: Finder::new(text).into_owned(),
                is_exact: pattern.trim_matches('%') == text,
                is_negated: like.negated(),
            })
    }

    /// Which strings hold the text, NULL or not. `None` unless they lie in their buffers in order.
    pub fn find(&self, strings: &StringViewArray) -> Option<BooleanBuffer> {
        let length = self.finder.needle().len();
        let mut found = BooleanBufferBuilder::new(strings.len());
        found.append_n(strings.len(), false);
        // In `buffer`, no match starts from `previous` up to `clear`; one does at `clear` if `is_match`.
        let (mut buffer, mut previous, mut clear, mut is_match) = (0, 0, 0, false);
        for (row, view) in strings.views().iter().enumerate() {
            let view = ByteView::from(*view);
            let (start, bytes) = (view.offset as usize, view.length as usize);
            if bytes <= INLINE_BYTES {
                if bytes >= length && self.finder.find(strings.value(row).as_bytes()).is_some() {
                    found.set_bit(row, true);
                }
                continue;
            }
            if view.buffer_index != buffer || start < previous {
                (view.buffer_index > buffer).then_some(())?;
                (buffer, clear, is_match) = (view.buffer_index, 0, false);
            }
            previous = start;
            let end = start + bytes;
            if clear + length > end {
                continue;
            }
            if !is_match || clear < start {
                let data = strings.data_buffers()[buffer as usize].as_slice();
                let (from, to) = (clear.max(start), data.len().min(end + LOOK_AHEAD_BYTES));
                (clear, is_match) = match self.finder.find(&data[from..to]) {
                    Some(at) => (from + at, true),
                    None => (from.max((to + 1).saturating_sub(length)), false),
                };
            }
            if is_match && clear + length <= end {
                found.set_bit(row, true);
            }
        }
        Some(found.finish())
    }
}
