//! Every step from a file's bytes to its values, for the mutation test and the fuzzer.

use crate::{Column, Ends, Group, HEAD_BYTES, Index, Result, Values};

/// Stands for a query's memory limit, which a reader checks before it decodes a page.
const MOST_PAGE_BYTES: u64 = 4 << 20;

/// Decodes all of `file`, and gives the number of rows. Panics if a promise of this crate is broken.
pub fn decode_whole(file: &[u8]) -> Result<usize> {
    let head = &file[..file.len().min(HEAD_BYTES as usize)];
    let tail = &file[file.len().saturating_sub(10)..];
    let mut ends = Ends {
        head,
        tail,
        file_bytes: file.len() as u64,
    };
    while let needed = ends.tail_bytes_needed()? as usize
        && needed > ends.tail.len()
    {
        ends.tail = &file[file.len() - needed..];
    }
    let index = Index::parse(ends)?;
    assert!(index.memory_bytes() <= 64 * file.len() as u64);
    let devices = index.tables.iter().flat_map(|table| &table.devices);
    let groups = devices.flat_map(|device| &device.groups);
    groups.map(|group| decode_group(file, group)).sum()
}

fn decode_group(file: &[u8], group: &Group) -> Result<usize> {
    let bytes = |chunk: &crate::Chunk| &file[chunk.bytes.start as usize..chunk.bytes.end as usize];
    let pages = group
        .values
        .iter()
        .map(|chunk| Ok((chunk.pages(bytes(chunk))?, bytes(chunk))));
    let fields: Vec<_> = pages.collect::<Result<_>>()?;
    let mut rows = 0;
    for (nth, page) in group.times.pages(bytes(&group.times))?.iter().enumerate() {
        let count = page.as_ref().map_or(0, |page| page.statistics.count);
        let fits = |page: &&crate::Page| page.memory_bytes(count) <= MOST_PAGE_BYTES;
        let Some(page) = page.as_ref().filter(fits) else {
            continue;
        };
        let (times, own) = page.times(bytes(&group.times), true)?;
        assert_eq!(times.len(), count as usize);
        own.inspect(|column| check(column, times.len()));
        for (pages, bytes) in &fields {
            if let Some(page) = pages.get(nth).and_then(Option::as_ref).filter(fits) {
                check(&page.values(bytes, times.len())?, times.len());
            }
        }
        rows += times.len();
    }
    Ok(rows)
}

fn check(column: &Column, rows: usize) {
    assert!(
        column
            .valid
            .as_ref()
            .is_none_or(|valid| valid.len() == rows.div_ceil(8))
    );
    match &column.values {
        Values::Narrow(values) => assert_eq!(values.len(), rows),
        Values::Wide(values) => assert_eq!(values.len(), rows),
        Values::Bytes {
            data,
            entries,
            keys,
        } => {
            assert_eq!(keys.as_ref().map_or(entries.len(), Vec::len), rows);
            assert!(
                keys.iter()
                    .flatten()
                    .all(|key| (*key as usize) < entries.len())
            );
            assert!(
                entries
                    .iter()
                    .all(|(start, bytes)| (start + bytes) as usize <= data.len())
            );
        }
    }
}
