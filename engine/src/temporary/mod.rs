//! A session's temporary tables and views. They are in memory, and go when the session does.
//!
//! This module keeps them and finds them by name; `change` makes, fills and drops them.

mod change;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use parking_lot::Mutex;
use trawl_catalog::{Kind, Listed, MAIN, TableName};
use trawl_resources::{Budget, Reservation, Share};

pub(crate) use self::change::{change, intercept};
use crate::catalog::ParsedView;
use crate::error::from_datafusion;
use crate::statement::{Name, same_name};
use crate::{Result, User};

/// The catalog that they are in.
pub(crate) const TEMP: &str = "temp";

/// A session's. A statement reads one version of them, and a change makes another.
#[derive(Default)]
pub(crate) struct Temporaries(Mutex<Objects>);

/// By name in lower case.
#[derive(Clone, Default)]
pub(crate) struct Objects(Arc<BTreeMap<String, Arc<Object>>>);

pub(crate) struct Object {
    pub name: TableName,
    pub body: Body,
    _memory: Reservation,
}

pub(crate) enum Body {
    Table(Table),
    /// With its query's text, less any secret.
    View(ParsedView, String),
}

pub(crate) struct Table {
    pub schema: SchemaRef,
    /// Only ever added to.
    parts: Mutex<Vec<Part>>,
}

/// The rows of one statement.
struct Part {
    batches: Vec<RecordBatch>,
    _memory: Reservation,
}

/// What each user's temporary tables hold, in all their sessions.
#[derive(Default)]
pub(crate) struct Holdings(Mutex<HashMap<String, Share>>);

impl Holdings {
    fn of(&self, user: &User, budget: &Budget) -> Share {
        let mut shares = self.0.lock();
        let share = shares.entry(user.name().to_owned());
        share
            .or_insert_with(|| budget.share(budget.limit_bytes()))
            .clone()
    }

    pub fn bytes(&self) -> u64 {
        let shares: Vec<_> = self.0.lock().values().cloned().collect();
        shares.iter().map(Share::reserved_bytes).sum()
    }
}

impl Temporaries {
    pub fn now(&self) -> Objects {
        self.0.lock().clone()
    }

    /// Gives `name` to `object`, or to nothing, if `decide` says so of what has it now.
    fn update(
        &self,
        name: &str,
        object: Option<Arc<Object>>,
        decide: impl FnOnce(Option<&Object>) -> Result<bool>,
    ) -> Result<()> {
        let (key, mut objects) = (name.to_lowercase(), self.0.lock());
        if decide(objects.0.get(&key).map(|it| &**it))? {
            let all = Arc::make_mut(&mut objects.0);
            let old = match object {
                Some(object) => all.insert(key, object),
                None => all.remove(&key),
            };
            drop(objects);
            drop(old);
        }
        Ok(())
    }
}

/// Whether `qualifier` is `temp` or `temp.main`.
pub(crate) fn is_temp(qualifier: &[String]) -> bool {
    match qualifier {
        [catalog] => same_name(catalog, TEMP),
        [catalog, database] => same_name(catalog, TEMP) && same_name(database, MAIN),
        _ => false,
    }
}

fn qualifier(name: &Name) -> &[String] {
    &name.parts()[..name.parts().len() - 1]
}

/// `t`, `main.t`, `temp.t` or `temp.main.t`.
fn may_name(name: &Name) -> bool {
    match qualifier(name) {
        [] => true,
        [database] if same_name(database, MAIN) => true,
        other => is_temp(other),
    }
}

/// `temp.main.t`. The other forms can also name what is stored.
pub(crate) fn must_name(name: &Name) -> bool {
    name.parts().len() == 3 && may_name(name)
}

impl Objects {
    pub fn find(&self, name: &Name) -> Option<&Arc<Object>> {
        self.0
            .get(&name.last().to_lowercase())
            .filter(|_| may_name(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.0.values().map(|it| &**it)
    }

    fn with(mut self, object: Arc<Object>) -> Self {
        Arc::make_mut(&mut self.0).insert(object.name.table.to_lowercase(), object);
        self
    }
}

impl Object {
    pub fn listed(&self) -> Listed {
        let kind = match self.body {
            Body::Table(_) => Kind::Table,
            Body::View(..) => Kind::View,
        };
        let name = self.name.clone();
        Listed { name, kind }
    }
}

impl Table {
    /// Its rows as they are now, in the order that they were added.
    pub fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        let batches = (self.parts.lock().iter())
            .flat_map(|part| part.batches.clone())
            .collect();
        let table = MemTable::try_new(self.schema.clone(), vec![batches]);
        Ok(Arc::new(table.map_err(from_datafusion)?))
    }
}
