//! A file is surveyed and read here as the scan would, in blocks and parts of any size.

mod errors;
mod random;
mod types;

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;
use serde_json::{Map, Value};

use super::Json;
use crate::{Block, Column, Fault, Options, Request, Syntax, Taken};

#[derive(Clone, Copy)]
struct Sizes {
    block_bytes: usize,
    part_bytes: usize,
}

const WHOLE: Sizes = Sizes {
    block_bytes: 1 << 30,
    part_bytes: 1 << 30,
};

struct File<'a> {
    text: &'a str,
    sizes: Sizes,
    options: Options,
    json: Json,
    start: usize,
}

fn block(text: &str, start: usize, bytes: usize, stop: usize) -> Block<'_> {
    let end = text.ceil_char_boundary(start + bytes);
    Block {
        text: &text[start..end],
        stop: stop - start,
        is_last: end == text.len(),
    }
}

impl<'a> File<'a> {
    fn open(text: &'a str, arguments: &[(&str, &str)], sizes: Sizes) -> Result<Self, Fault> {
        let arguments = arguments
            .iter()
            .map(|(k, v)| (k.to_string(), v.to_string()));
        let options = Options::new(&arguments.collect::<Vec<_>>(), Json::RECORD_LIMIT)?;
        let mut bytes = sizes.block_bytes;
        loop {
            let head = block(text, 0, bytes, usize::MAX);
            if let Some((json, start)) = Json::sniff(head, &options)? {
                return Ok(Self {
                    text,
                    sizes,
                    options,
                    json,
                    start,
                });
            }
            assert!(!head.is_last);
            bytes *= 2;
        }
    }

    fn parts(&self) -> Result<Vec<Range<usize>>, Fault> {
        let stops = (self.start..self.text.len()).step_by(self.sizes.part_bytes);
        let (mut parts, mut start) = (Vec::new(), self.start);
        for stop in stops.skip(1) {
            parts.push(start..stop);
            start = self.run(start..stop, Json::skim)?;
            let proved = (self.json).record_start(&self.text.as_bytes()[stop - 1..], true);
            assert!(proved.is_none_or(|it| stop - 1 + it == start));
        }
        parts.push(start..usize::MAX);
        Ok(parts)
    }

    /// Where the part ends. Faults are placed in the whole text.
    fn run(
        &self,
        part: Range<usize>,
        mut take: impl FnMut(&mut Json, Block) -> Result<Taken, Fault>,
    ) -> Result<usize, Fault> {
        let (mut json, mut at, mut bytes) = (self.json.clone(), part.start, self.sizes.block_bytes);
        while at < part.end.min(self.text.len()) {
            let block = block(self.text, at, bytes, part.end);
            let taken = take(&mut json, block).map_err(|fault| Fault {
                at: fault.at.map(|offset| at + offset),
                ..fault
            })?;
            assert!(taken.bytes > 0 || !block.is_last);
            at += taken.bytes;
            bytes = [self.sizes.block_bytes, 2 * bytes][usize::from(taken.bytes == 0)];
        }
        Ok(at)
    }

    /// For every column.
    fn request(&self) -> Result<Request, Fault> {
        let (mut names, mut shapes) = (Vec::new(), Vec::new());
        for part in self.parts()? {
            let mut found = Vec::new();
            self.run(part, |json, it| json.survey(it, &self.options, &mut found))?;
            for (name, shape) in found {
                match names.iter().position(|known| *known == name) {
                    Some(at) => Json::merge(&mut shapes[at], &shape),
                    None => {
                        names.push(name);
                        shapes.push(shape);
                    }
                }
            }
        }
        let settled = Json::settle(&shapes, &self.options).into_iter().enumerate();
        let columns = settled.map(|(position, settled)| Column {
            name: names[position].clone(),
            position: Some(position),
            data_type: settled.data_type,
            spelling: settled.spelling,
            verbatim: settled.verbatim,
            is_declared: false,
        });
        Ok(Request {
            columns: columns.collect(),
            known: Some(names.clone()),
            own: names,
            options: self.options.clone(),
        })
    }

    /// Each row as an object.
    fn rows(&self, request: &Request) -> Result<Vec<Value>, Fault> {
        let mut rows = Vec::new();
        for part in self.parts()? {
            self.run(part, |json, block| {
                let (taken, arrays) = json.read(block, request)?;
                let mut objects = vec![Map::new(); taken.rows];
                for (column, array) in request.columns.iter().zip(arrays) {
                    array.to_data().validate_full().unwrap();
                    assert_eq!(array.data_type(), &column.data_type);
                    assert_eq!(array.len(), taken.rows);
                    let values = values(&array, &column.verbatim, &mut 0);
                    for (object, value) in objects.iter_mut().zip(values) {
                        object.insert(column.name.clone(), value);
                    }
                }
                rows.extend(objects.into_iter().map(Value::Object));
                Ok(taken)
            })?;
        }
        Ok(rows)
    }
}

/// Decimals and times are given as their text.
fn values(array: &dyn Array, verbatim: &[usize], leaves: &mut usize) -> Vec<Value> {
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    let value: Box<dyn Fn(usize) -> Value> = match array.data_type() {
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter();
            let columns: Vec<_> = columns.map(|it| values(it, verbatim, leaves)).collect();
            Box::new(move |row| {
                let members = fields.iter().zip(&columns);
                (members.map(|(field, it)| (field.name().clone(), it[row].clone()))).collect()
            })
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let items = values(list.values(), verbatim, leaves);
            Box::new(move |row| items[span(list.value_offsets(), row)].into())
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let items = values(map.values(), verbatim, leaves);
            let keys = map.keys().as_string::<i32>();
            Box::new(move |row| {
                let entries = span(map.value_offsets(), row);
                (entries.map(|it| (keys.value(it), items[it].clone()))).collect()
            })
        }
        flat => {
            let is_plain = matches!(flat, DataType::Int64 | DataType::Boolean);
            let doubles = array.as_primitive_opt::<Float64Type>();
            let is_json = verbatim.contains(leaves) || is_plain;
            *leaves += 1;
            Box::new(move |row| {
                if let Some(double) = doubles.map(|it| it.value(row)).filter(|it| it.is_finite()) {
                    return double.into();
                }
                let text = array_value_to_string(array, row).unwrap();
                let parsed = is_json.then(|| serde_json::from_str(&text).ok());
                parsed.flatten().unwrap_or(Value::String(text))
            })
        }
    };
    let rows = (0..array.len()).map(|row| array.is_valid(row).then(|| value(row)));
    rows.map(Option::unwrap_or_default).collect()
}

/// The columns and the rows, which are the same however small the blocks and parts.
fn read(text: &str, arguments: &[(&str, &str)]) -> Result<(Vec<Column>, Value), Fault> {
    let read = |sizes| {
        let file = File::open(text, arguments, sizes)?;
        let request = file.request()?;
        let rows = file.rows(&request)?;
        Ok((request.columns, Value::Array(rows)))
    };
    let whole: Result<_, Fault> = read(WHOLE);
    for (block_bytes, part_bytes) in [(1, 1 << 30), (text.len() / 2 + 1, text.len() / 7 + 1)] {
        let pieces = read(Sizes {
            block_bytes,
            part_bytes,
        });
        match (&whole, &pieces) {
            (Ok(whole), Ok(pieces)) => assert_eq!(whole.1, pieces.1, "{text}"),
            _ => assert_eq!(whole.is_ok(), pieces.is_ok(), "{text}"),
        }
    }
    whole
}
