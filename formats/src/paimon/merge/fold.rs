//! The engines that combine a key's versions: `partial-update` and `aggregation`.
//!
//! First the kinds and sequences of a window's rows decide what each row does to each group of columns.
//! Then every column is folded by itself.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use trawl_resources::{Error, Result};

use super::aggregate::{Aggregate, Step, Versions};
use super::rules::{Engine, Group};
use super::windows::{Window, comparator};
use super::{DELETE, Rules, is_retraction};
use crate::paimon::bad_values;
use crate::paimon::schema::Schema;
use crate::paimon::types::{Column, arrow_schema};

pub(super) struct Fold {
    rules: Arc<Rules>,
    /// What is read.
    columns: Vec<Column>,
    outputs: Vec<Output>,
    schema: SchemaRef,
}

struct Output {
    column: Column,
    /// Its sequence group; the number of groups for a column in none.
    group: usize,
    /// `None` for a column of the primary key.
    aggregate: Option<Aggregate>,
}

/// What the rows of a window do.
struct Script<'a> {
    /// The versions of each key that still has a row.
    keys: Vec<&'a [u32]>,
    restarts: Vec<bool>,
    /// By group, then by row.
    steps: Vec<Vec<Step>>,
}

impl Fold {
    pub fn new(rules: Arc<Rules>, table: &Schema, wanted: Vec<Column>) -> Result<Self> {
        let mut columns = rules.ordering_columns();
        for column in rules
            .groups
            .iter()
            .flat_map(|group| &group.by)
            .chain(&wanted)
        {
            if !columns.contains(column) {
                columns.push(column.clone());
            }
        }
        let output = |column: &Column| {
            let group = rules.groups.iter().position(|group| group.has(column));
            let aggregate = aggregate(&rules, table, column, group.map(|at| &rules.groups[at]));
            Ok(Output {
                aggregate: aggregate.map_err(column.in_column())?,
                group: group.unwrap_or(rules.groups.len()),
                column: column.clone(),
            })
        };
        Ok(Self {
            outputs: wanted.iter().map(output).collect::<Result<_>>()?,
            schema: arrow_schema(&wanted)?,
            rules,
            columns,
        })
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn merge(&self, window: &Window) -> Result<RecordBatch> {
        let script = self.script(window)?;
        let column = |output: &Output| {
            let values = self.values(window, &output.column)?;
            let Some(aggregate) = &output.aggregate else {
                let rows = UInt32Array::from_iter_values(script.keys.iter().map(|rows| rows[0]));
                return take(&values, &rows, None).map_err(bad_values);
            };
            let versions = Versions {
                keys: &script.keys,
                restarts: &script.restarts,
                steps: &script.steps[output.group],
            };
            aggregate
                .fold(&values, versions)
                .map_err(output.column.in_column())
        };
        let arrays = self.outputs.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(script.keys.len()));
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).map_err(bad_values)
    }

    fn values(&self, window: &Window, column: &Column) -> Result<ArrayRef> {
        let at = self.columns.iter().position(|it| it.id == column.id);
        let at = at.ok_or_else(|| Error::bug("a merged column was not read"))?;
        Ok(window.batch.column(at).clone())
    }

    fn script<'a>(&self, window: &'a Window) -> Result<Script<'a>> {
        let (kinds, groups) = (window.kinds(), &self.rules.groups);
        let mut script = Script {
            keys: Vec::new(),
            restarts: vec![false; kinds.len()],
            steps: vec![vec![Step::Skip; kinds.len()]; groups.len() + 1],
        };
        let sequence = |group: &Group| {
            let by = group.by.iter().map(|column| self.values(window, column));
            let by: Vec<_> = by.collect::<Result<_>>()?;
            let compare = comparator(&by, &by, false)?;
            Ok(Sequence {
                is_as_new: Box::new(move |row, newest| compare(row, newest).is_ge()),
                removes_row: group.removes_row,
                newest: None,
                by,
            })
        };
        let mut sequences: Vec<_> = groups.iter().map(sequence).collect::<Result<_>>()?;
        for versions in window.keys() {
            let has_row = match (versions, self.rules.engine) {
                // Paimon does not put a lone version through the merge function.
                ([only], _) => !is_retraction(kinds[*only as usize]),
                (_, Engine::Aggregation) => self.aggregation(versions, kinds, &mut script),
                _ => self.partial_update(versions, kinds, &mut sequences, &mut script)?,
            };
            if has_row {
                script.keys.push(versions);
            }
        }
        Ok(script)
    }

    fn aggregation(&self, versions: &[u32], kinds: &[i8], script: &mut Script) -> bool {
        let mut is_removed = false;
        for row in versions.iter().map(|row| *row as usize) {
            is_removed = self.rules.remove_on_delete && kinds[row] == DELETE;
            script.restarts[row] = is_removed;
            script.steps[0][row] = match kinds[row] {
                _ if is_removed => Step::Skip,
                kind if is_retraction(kind) => Step::Retract,
                _ => Step::Add,
            };
        }
        !is_removed
    }

    fn partial_update(
        &self,
        versions: &[u32],
        kinds: &[i8],
        sequences: &mut [Sequence],
        script: &mut Script,
    ) -> Result<bool> {
        let (mut has_insert, mut is_removed) = (false, false);
        sequences.iter_mut().for_each(|it| it.newest = None);
        for (at, row) in versions.iter().map(|row| *row as usize).enumerate() {
            let (retracts, deletes) = (is_retraction(kinds[row]), kinds[row] == DELETE);
            let mut restart = |sequences: &mut [Sequence]| {
                script.restarts[row] = true;
                sequences.iter_mut().for_each(|it| it.newest = Some(row));
            };
            is_removed = false;
            if !retracts {
                has_insert = true;
                script.steps[sequences.len()][row] = Step::Add;
            } else if at == 0 {
                restart(sequences);
            }
            if retracts && self.rules.ignore_delete {
                continue;
            }
            if retracts && sequences.is_empty() {
                if !self.rules.remove_on_delete {
                    return Err(Error::bad_data(
                        "a partial-update table holds a delete, but sets neither 'ignore-delete', \
                         'partial-update.remove-record-on-delete' nor a sequence group",
                    ));
                }
                is_removed = deletes;
            }
            for (sequence, steps) in sequences.iter_mut().zip(&mut script.steps) {
                steps[row] = sequence.step(row, retracts);
                is_removed |= deletes && sequence.removes_row && steps[row] == Step::Retract;
            }
            if is_removed {
                restart(sequences);
                script
                    .steps
                    .iter_mut()
                    .for_each(|steps| steps[row] = Step::Skip);
            }
        }
        Ok(has_insert && !is_removed)
    }
}

/// A group's sequence, while one key's versions go by.
struct Sequence {
    by: Vec<ArrayRef>,
    is_as_new: Box<dyn Fn(usize, usize) -> bool>,
    removes_row: bool,
    newest: Option<usize>,
}

impl Sequence {
    fn step(&mut self, row: usize, retracts: bool) -> Step {
        if self.by.iter().all(|column| column.is_null(row)) {
            return Step::Skip;
        }
        if self
            .newest
            .is_some_and(|newest| !(self.is_as_new)(row, newest))
        {
            return if retracts {
                Step::RetractOlder
            } else {
                Step::AddOlder
            };
        }
        self.newest = Some(row);
        if retracts { Step::Retract } else { Step::Add }
    }
}

fn aggregate(
    rules: &Rules,
    table: &Schema,
    column: &Column,
    group: Option<&Group>,
) -> Result<Option<Aggregate>> {
    const DEFAULT: &str = "last_non_null_value";
    if table.primary_keys.contains(&column.name) {
        return Ok(None);
    }
    let own = table.option(&format!("fields.{}.aggregate-function", column.name));
    let named = own.or(table.option("fields.default-aggregate-function"));
    let name = match (rules.engine, group, named) {
        (Engine::Aggregation, ..) if rules.order.contains(column) => "last_value",
        (Engine::Aggregation, ..) => named.unwrap_or(DEFAULT),
        (_, Some(group), _) if group.by.contains(column) => return Ok(Some(Aggregate::sequence())),
        (_, Some(_), None) => return Ok(Some(Aggregate::group_member())),
        (_, Some(_), Some(name)) => name,
        (_, None, None | Some(DEFAULT)) => DEFAULT,
        (_, None, Some(name)) => {
            return Err(Error::invalid(format!(
                "the aggregate function '{name}' needs a sequence group in a partial-update table"
            )));
        }
    };
    Aggregate::named(name, column, table).map(Some)
}
