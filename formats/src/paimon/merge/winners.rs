//! The engines under which one version of a key is its row: `deduplicate` and `first-row`.

use arrow::array::{AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::UInt64Type;
use trawl_resources::Result;

use super::windows::Window;
use super::{Rules, is_retraction};

/// For each file, the rows that have won so far.
pub(super) struct Winners<'a> {
    rules: &'a Rules,
    masks: Vec<BooleanBufferBuilder>,
}

impl<'a> Winners<'a> {
    pub fn new(rules: &'a Rules, file_rows: impl Iterator<Item = usize>) -> Self {
        let none = |rows| {
            let mut mask = BooleanBufferBuilder::new(rows);
            mask.append_n(rows, false);
            mask
        };
        let masks = file_rows.map(none).collect();
        Self { rules, masks }
    }

    /// The window's last column has the rows' places in their files.
    pub fn add(&mut self, window: &Window) -> Result<()> {
        let kinds = window.kinds();
        let is_insert = |row: &&u32| !is_retraction(kinds[**row as usize]);
        let (keeps_first, ignores) = (self.rules.keeps_first_row(), self.rules.ignore_delete);
        let mut has_won = vec![false; kinds.len()];
        for versions in window.keys() {
            let winner = if keeps_first {
                let delete = versions.iter().find(|row| !is_insert(row));
                if let Some(row) = delete.filter(|_| !ignores && versions.len() > 1) {
                    let cause =
                        "it holds a delete, but its first-row table does not set 'ignore-delete'";
                    return Err(window.damaged(*row as usize, cause));
                }
                versions.iter().find(is_insert)
            } else if ignores {
                versions.iter().rfind(is_insert)
            } else {
                versions.last().filter(is_insert)
            };
            if let Some(row) = winner {
                has_won[*row as usize] = true;
            }
        }
        let places = window.batch.column(window.batch.num_columns() - 1);
        let places = places.as_primitive::<UInt64Type>().values();
        for (rows, file) in &window.sources {
            let mask = &mut self.masks[*file];
            if places[rows.end - 1] >= mask.len() as u64 {
                return Err(window.damaged(rows.start, "it has more rows than its manifest says"));
            }
            let bytes = mask.as_slice_mut();
            for (place, has_won) in places[rows.clone()].iter().zip(&has_won[rows.clone()]) {
                bytes[*place as usize / 8] |= u8::from(*has_won) << (place % 8);
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<BooleanBuffer> {
        self.masks.iter_mut().map(|mask| mask.finish()).collect()
    }
}
