//! What a table's options say about merging.

use trawl_resources::Result;

use crate::paimon::data_file::system_columns;
use crate::paimon::schema::Schema;
use crate::paimon::types::Column;

const IGNORE_DELETE: [&str; 4] = [
    "ignore-delete",
    "first-row.ignore-delete",
    "deduplicate.ignore-delete",
    "partial-update.ignore-delete",
];

#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Engine {
    Deduplicate,
    FirstRow,
    PartialUpdate,
    Aggregation,
}

/// Columns of a partial update that follow a sequence of their own.
#[derive(Hash)]
pub(super) struct Group {
    pub by: Vec<Column>,
    pub members: Vec<Column>,
    /// Whether a delete that is the group's newest removes the row.
    pub removes_row: bool,
}

#[derive(Hash)]
pub(in crate::paimon) struct Rules {
    pub(super) engine: Engine,
    pub keys: Vec<Column>,
    /// `sequence.field`: orders a key's versions before their sequence numbers do.
    pub(super) order: Vec<Column>,
    pub(super) descending: bool,
    pub(super) ignore_delete: bool,
    pub(super) remove_on_delete: bool,
    pub(super) groups: Vec<Group>,
}

impl Rules {
    pub fn of(schema: &Schema) -> Result<Self> {
        let engines = [
            ("deduplicate", Engine::Deduplicate),
            ("first-row", Engine::FirstRow),
            ("partial-update", Engine::PartialUpdate),
            ("aggregation", Engine::Aggregation),
        ];
        let engine = schema.choice("merge-engine", &engines)?;
        let orders = [("ascending", false), ("descending", true)];
        let ignore_delete = IGNORE_DELETE
            .iter()
            .find(|key| schema.option(key).is_some());
        Ok(Self {
            engine,
            keys: schema.keys()?,
            order: schema.listed("sequence.field")?,
            descending: schema.choice("sequence.field.sort-order", &orders)?,
            ignore_delete: ignore_delete.map_or(Ok(false), |key| schema.flag(key))?,
            remove_on_delete: match engine {
                Engine::Aggregation => schema.flag("aggregation.remove-record-on-delete")?,
                _ => schema.flag("partial-update.remove-record-on-delete")?,
            },
            groups: match engine {
                Engine::PartialUpdate => groups(schema)?,
                _ => Vec::new(),
            },
        })
    }

    /// Whether one version of a key is its row, whole.
    pub fn picks_a_winner(&self) -> bool {
        matches!(self.engine, Engine::Deduplicate | Engine::FirstRow)
    }

    pub fn keeps_first_row(&self) -> bool {
        self.engine == Engine::FirstRow
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.keys.iter().map(|key| key.name.as_str()).collect()
    }

    /// What every merge reads first: the keys, the sequence number, the kind, and [`Self::order`].
    pub fn ordering_columns(&self) -> Vec<Column> {
        let mut columns = [&self.keys[..], &system_columns()].concat();
        columns.extend(self.varying_order().cloned());
        columns
    }

    /// A key's columns are the same in all its versions.
    pub(super) fn varying_order(&self) -> impl Iterator<Item = &Column> {
        let is_new = |(at, column): &(usize, &Column)| {
            !self.keys.contains(column) && !self.order[..*at].contains(column)
        };
        self.order.iter().enumerate().filter(is_new).map(|it| it.1)
    }
}

fn groups(schema: &Schema) -> Result<Vec<Group>> {
    let removing = schema.listed("partial-update.remove-record-on-sequence-group")?;
    let mut groups: Vec<Group> = Vec::new();
    for key in schema.options.keys() {
        let named = key.strip_prefix("fields.");
        let Some(named) = named.and_then(|rest| rest.strip_suffix(".sequence-group")) else {
            continue;
        };
        let by = schema.columns(named.split(','));
        let by = by.map_err(|error| error.context(format_args!("the table option '{key}'")))?;
        let members = schema.listed(key)?;
        let is_taken = |column: &Column| {
            schema.primary_keys.contains(&column.name) || groups.iter().any(|it| it.has(column))
        };
        if by.iter().chain(&members).any(is_taken) {
            return Err(schema.unsupported(key));
        }
        groups.push(Group {
            removes_row: by.iter().any(|column| removing.contains(column)),
            by,
            members,
        });
    }
    Ok(groups)
}

impl Group {
    pub fn has(&self, column: &Column) -> bool {
        self.by.contains(column) || self.members.contains(column)
    }
}
