//! Makes a table's columns from records.

use std::collections::HashSet;

use arrow::array::ArrayRef;

use super::flaw::Parsed;
use super::members::{Members, Strangers};
use super::nodes::{Node, Plan, Work};
use super::records::Visitor;
use super::tokens::Tokens;
use super::{ONLY_COLUMN, not_an_object};
use crate::{Fault, Request};

/// A block ends early once missing keys have added this many NULLs.
const BLOCK_PADDING: usize = 1 << 20;

pub(super) struct Table<'a> {
    source: Source<'a>,
    work: Work,
}

enum Source<'a> {
    /// Each record is an object, and each of its keys a column.
    Records(Members<'a>),
    /// Each record is the value of one column. The others, which other files have, are NULL.
    Values(Vec<(bool, Node<'a>)>),
}

impl<'a> Table<'a> {
    /// `rows` is a guess.
    pub fn new(request: &'a Request, has_records: bool, rows: usize) -> Self {
        let nodes = request.columns.iter().map(|column| {
            let mut plan = Plan {
                options: &request.options,
                leaves: 0,
                column,
                rows,
            };
            (column, plan.node(&column.data_type, has_records.into()))
        });
        let work = Work::default();
        if !has_records {
            let nodes = nodes.map(|(it, node)| (it.name.eq_ignore_ascii_case(ONLY_COLUMN), node));
            let source = Source::Values(nodes.collect());
            return Self { source, work };
        }
        // With no column wanted, none can be missed.
        let known = (request.known.as_ref()).filter(|_| !request.columns.is_empty());
        let mut members = Members::new(known.map_or(Strangers::Skipped, |_| Strangers::Refused), 0);
        for (column, node) in nodes {
            members.want(&column.name, node, column.position.is_none());
        }
        let wanted = request.columns.iter().map(|it| it.name.to_lowercase());
        let wanted: HashSet<_> = wanted.collect();
        let is_like_wanted = |name: &&String| wanted.contains(&name.to_lowercase());
        // Such a name is another column's if this file has both, and else may be the wanted one.
        let twins = request.own.iter().filter(is_like_wanted);
        let others = known
            .or(request.options.declared.as_ref())
            .into_iter()
            .flatten();
        let others = others.filter(|name| !is_like_wanted(name));
        let own = request.own.iter().filter(|_| known.is_some());
        (twins.chain(own).chain(others)).for_each(|name| members.ignore(name));
        let source = Source::Records(members);
        Self { source, work }
    }

    pub fn finish(self, rows: usize) -> Result<Vec<ArrayRef>, Fault> {
        let arrays = match self.source {
            Source::Records(members) => {
                (members.finish(rows)).map(|all| all.into_iter().map(|(_, it)| it).collect())
            }
            Source::Values(nodes) => nodes.into_iter().map(|(_, it)| it.finish(rows)).collect(),
        };
        arrays.map_err(|cause| Fault::new(cause.to_string()))
    }
}

impl Visitor for Table<'_> {
    #[inline]
    fn record(&mut self, tokens: &Tokens, at: usize) -> Parsed {
        match (&mut self.source, tokens.byte(at)) {
            (Source::Records(members), b'{') => members.read(tokens, at, &mut self.work),
            (Source::Records(members), b'n') => {
                members.push_nulls(&mut self.work);
                tokens.word(at, "null")
            }
            (Source::Records(_), _) => Err(not_an_object(tokens, at)),
            (Source::Values(nodes), _) => {
                let mut end = None;
                for (is_value, node) in nodes {
                    if *is_value {
                        let read = node.read(tokens, at, &mut self.work);
                        end = Some(read.map_err(|flaw| flaw.under(Some(ONLY_COLUMN)))?);
                    } else {
                        node.push_null(&mut self.work);
                    }
                }
                end.map_or_else(|| tokens.skip(at, 0), Ok)
            }
        }
    }

    fn is_full(&self) -> bool {
        self.work.padding > BLOCK_PADDING
    }
}
