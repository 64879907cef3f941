//! Which tables, devices and chunks a file has.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crate::cursor::Cursor;
use crate::error::{Error, Result, ensure};
use crate::footer::{Ends, HEAD_BYTES, Key, Level, Node};
use crate::statistics::{DataType, Statistics};

/// The flags, of a series or of a chunk's marker, for shared times and for the values that share them.
pub(crate) const ALIGNED: u8 = 0x80 | 0x40;

#[derive(Debug)]
pub struct Index {
    pub tables: Vec<Table>,
}

/// A table, with its names in lower case; or all devices of the tree model, as the table `root`
/// with the one tag `device`.
#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub is_tree: bool,
    pub tags: Vec<String>,
    /// In a tree, a name comes once for each type that it has.
    pub fields: Vec<(Arc<str>, DataType)>,
    pub devices: Vec<Device>,
}

/// A device's tags, without the NULLs at the end.
pub type Tags = Arc<[Option<Box<str>>]>;

#[derive(Debug)]
pub struct Device {
    pub tags: Tags,
    pub groups: Vec<Arc<Group>>,
}

/// Rows of one device that were written together, in the order of their times.
#[derive(Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Group {
    /// The times alone if it is a [`DataType::Vector`]; otherwise one field with its own times.
    pub times: Chunk,
    /// The fields that share those times, and are not NULL throughout.
    pub values: Vec<Chunk>,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Chunk {
    pub field: Arc<str>,
    pub data_type: DataType,
    /// From its header up to the next chunk of the file.
    pub bytes: Range<u64>,
    pub statistics: Statistics,
}

impl Index {
    /// The tail must be as long as [`Ends::tail_bytes_needed`] says. Time and memory are linear in it.
    pub fn parse(ends: Ends) -> Result<Self> {
        let mut footer = ends.footer()?;
        let mut walk = Walk {
            tail: ends.tail,
            tail_offset: ends.file_bytes.saturating_sub(ends.tail.len() as u64),
            unread_bytes: ends.tail.len(),
            names: HashMap::new(),
            offsets: vec![footer.index_offset],
        };
        let mut tables = Vec::new();
        let mut tree = Vec::new();
        for (name, root) in footer.roots {
            // Some writers make up a schema for the first levels of a tree.
            let columns = footer
                .schemas
                .remove(name)
                .filter(|_| !name.starts_with("root."));
            let devices = walk.devices(root, footer.version, columns.is_none())?;
            match columns {
                Some(columns) => tables.push((name, columns, devices)),
                None => tree.extend(devices),
            }
        }
        let empty = footer
            .schemas
            .into_iter()
            .filter(|(name, _)| !name.starts_with("root."));
        tables.extend(empty.map(|(name, columns)| (name, columns, Vec::new())));

        let mut offsets = walk.offsets;
        offsets.sort_unstable();
        let is_among_chunks =
            offsets[0] >= HEAD_BYTES && offsets.last() == Some(&footer.index_offset);
        ensure(is_among_chunks, "a chunk is outside the file's data")?;
        ensure(
            offsets.is_sorted_by(|a, b| a < b),
            "two chunks are in one place",
        )?;
        let finish = |devices: Vec<Found>| -> Vec<_> {
            devices
                .into_iter()
                .map(|found| found.finish(&offsets))
                .collect()
        };
        let mut finished = Vec::new();
        for (name, columns, devices) in tables {
            let fits = |found: &Found| found.tags.len() <= columns.tags.len();
            ensure(
                devices.iter().all(fits),
                "a device has more tags than its table",
            )?;
            finished.push(Table {
                name: name.to_lowercase(),
                is_tree: false,
                tags: columns.tags,
                fields: columns.fields,
                devices: finish(devices),
            });
        }
        if !tree.is_empty() {
            let mut fields = BTreeMap::new();
            for (name, data_type) in tree.iter().flat_map(|found| &found.fields) {
                fields.insert((name.clone(), *data_type as u8), *data_type);
            }
            finished.push(Table {
                name: "root".into(),
                is_tree: true,
                tags: vec!["device".into()],
                fields: fields
                    .into_iter()
                    .map(|((name, _), it)| (name, it))
                    .collect(),
                devices: finish(tree),
            });
        }
        Ok(Self { tables: finished })
    }

    /// About how much memory it holds.
    pub fn memory_bytes(&self) -> u64 {
        let of_group = |group: &Arc<Group>| 48 + size_of::<Chunk>() * (1 + group.values.capacity());
        let of_device = |device: &Device| {
            let tags = device
                .tags
                .iter()
                .map(|tag| 32 + tag.as_deref().map_or(0, str::len));
            64 + tags
                .chain(device.groups.iter().map(of_group))
                .sum::<usize>()
        };
        let of_table = |table: &Table| {
            let columns = table.tags.len() + table.fields.len();
            128 + 64 * columns + table.devices.iter().map(of_device).sum::<usize>()
        };
        self.tables.iter().map(of_table).sum::<usize>() as u64
    }
}

/// A device whose chunks do not yet know their ends.
struct Found {
    tags: Tags,
    groups: Vec<Group>,
    /// Of a tree's device only.
    fields: Vec<(Arc<str>, DataType)>,
}

impl Found {
    fn finish(self, offsets: &[u64]) -> Device {
        let ended = |mut group: Group| {
            for chunk in group.values.iter_mut().chain([&mut group.times]) {
                chunk.bytes.end = offsets[offsets.partition_point(|at| *at <= chunk.bytes.start)];
            }
            Arc::new(group)
        };
        let written = self
            .groups
            .into_iter()
            .filter(|it| it.times.statistics.count > 0);
        Device {
            tags: self.tags,
            groups: written.map(ended).collect(),
        }
    }
}

struct Series {
    field: Arc<str>,
    data_type: DataType,
    is_aligned: bool,
    chunks: Vec<Chunk>,
}

struct Walk<'a> {
    tail: &'a [u8],
    tail_offset: u64,
    /// A sound index has each byte read once, so a cycle or a shared node soon uses these up.
    unread_bytes: usize,
    names: HashMap<(&'a str, bool), Arc<str>>,
    /// Where each chunk with values starts, and where the last one ends.
    offsets: Vec<u64>,
}

impl<'a> Walk<'a> {
    /// Reads something at `offset`, and counts its bytes.
    fn at<T>(&mut self, offset: u64, read: impl FnOnce(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
        let start = offset.checked_sub(self.tail_offset);
        let bytes = start.and_then(|start| self.tail.get(usize::try_from(start).ok()?..));
        let bytes = bytes.ok_or(Error::Corrupt("the index points outside itself"))?;
        let mut input = Cursor(bytes);
        let value = read(&mut input)?;
        let unread = self.unread_bytes.checked_sub(bytes.len() - input.0.len());
        self.unread_bytes = unread.ok_or(Error::Corrupt("the index has a cycle"))?;
        Ok(value)
    }

    /// The leaves under `root`, in order.
    fn leaves(&mut self, root: Node<'a>, level: Level) -> Result<Vec<Node<'a>>> {
        let (mut leaves, mut open) = (Vec::new(), vec![root]);
        while let Some(node) = open.pop() {
            if node.is_leaf {
                leaves.push(node);
                continue;
            }
            for (_, offset) in node.children.into_iter().rev() {
                open.push(self.at(offset, |input| Node::read(input, level))?);
            }
        }
        Ok(leaves)
    }

    fn devices(&mut self, root: Node<'a>, version: u8, is_tree: bool) -> Result<Vec<Found>> {
        let leaves = self.leaves(root, Level::Devices { version })?;
        let entries = leaves.into_iter().flat_map(|leaf| leaf.children);
        entries
            .map(|(id, offset)| self.device(id, offset, is_tree))
            .collect()
    }

    fn device(&mut self, id: Key, offset: u64, is_tree: bool) -> Result<Found> {
        let mut parts = id.parts()?;
        while parts.pop_if(|part| part.is_none()).is_some() {}
        let tags = if is_tree {
            let levels: Vec<_> = parts.iter().map(|part| part.unwrap_or("null")).collect();
            [Some(levels.join(".").into())].into()
        } else {
            parts
                .iter()
                .skip(1)
                .map(|part| part.map(Box::from))
                .collect()
        };
        let mut all = Vec::new();
        let root = self.at(offset, |input| Node::read(input, Level::Measurements))?;
        for leaf in self.leaves(root, Level::Measurements)? {
            let Some(&(_, start)) = leaf.children.first() else {
                continue;
            };
            let bytes = usize::try_from(leaf.end_offset.wrapping_sub(start)).unwrap_or(usize::MAX);
            let input = &mut Cursor(self.at(start, |input| input.take(bytes))?);
            while !input.is_empty() {
                all.push(self.series(input, is_tree)?);
            }
        }
        // One writer sets no flags, and then a device with shared times has no series of its own.
        let is_unflagged =
            (all.iter()).any(|it| it.data_type == DataType::Vector && !it.is_aligned);
        let (mut aligned, mut values) = (Vec::new(), Vec::new());
        let (mut groups, mut fields) = (Vec::new(), Vec::new());
        let alone = |times| Group {
            times,
            values: Vec::new(),
        };
        for series in all {
            if series.data_type == DataType::Vector {
                aligned.extend(series.chunks.into_iter().map(alone));
                continue;
            }
            fields.extend(is_tree.then_some((series.field, series.data_type)));
            if series.is_aligned || is_unflagged {
                values.push(series.chunks);
            } else {
                groups.extend(series.chunks.into_iter().map(alone));
            }
        }
        values
            .into_iter()
            .try_for_each(|chunks| align(&mut aligned, chunks))?;
        groups.append(&mut aligned);
        Ok(Found {
            tags,
            groups,
            fields,
        })
    }

    fn series(&mut self, input: &mut Cursor<'a>, is_tree: bool) -> Result<Series> {
        let (flags, name, data_type) = (input.byte()?, input.name()?, DataType::read(input)?);
        let spelt = || {
            if is_tree {
                name.into()
            } else {
                name.to_lowercase().into()
            }
        };
        let field = self.names.entry((name, is_tree)).or_insert_with(spelt);
        let list_bytes = input.size()?;
        let overall = Statistics::read(input, data_type)?;
        let list = &mut Cursor(input.take(list_bytes)?);
        let mut chunks = Vec::new();
        while !list.is_empty() {
            let offset = list.fixed(8)?;
            let statistics = match flags & !ALIGNED {
                0 => ensure(list.is_empty(), "a series has too many chunks").map(|()| overall)?,
                _ => Statistics::read(list, data_type)?,
            };
            self.offsets
                .extend((statistics.count > 0).then_some(offset));
            chunks.push(Chunk {
                field: field.clone(),
                data_type,
                bytes: offset..offset,
                statistics,
            });
        }
        Ok(Series {
            field: field.clone(),
            data_type,
            is_aligned: flags & ALIGNED != 0,
            chunks,
        })
    }
}

/// Gives each chunk of one field to its times. A field that has fewer chunks than there are groups
/// was left out of some, and then each of its chunks follows its times in the file.
fn align(groups: &mut [Group], chunks: Vec<Chunk>) -> Result<()> {
    let is_in_all = chunks.len() == groups.len();
    let chunks = chunks.into_iter().enumerate();
    for (nth, chunk) in chunks.filter(|(_, chunk)| chunk.statistics.count > 0) {
        let before = || groups.partition_point(|it| it.times.bytes.start < chunk.bytes.start);
        let at = if is_in_all {
            nth
        } else {
            before().wrapping_sub(1)
        };
        let group = groups.get_mut(at).filter(|group| {
            let (times, values) = (group.times.statistics, chunk.statistics);
            values.count <= times.count
                && times.first_time <= values.first_time
                && values.last_time <= times.last_time
        });
        let group = group.ok_or(Error::Corrupt("a chunk of values has no times"))?;
        group.values.push(chunk);
    }
    Ok(())
}
