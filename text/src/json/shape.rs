//! What the values at one place in the records have had in common, and the type that follows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

use super::keys::{Keys, MOST_KEYS};
use crate::{Evidence, Settled};

/// A struct is left to grow this far before it is made a map, since later keys may be of other kinds.
const PATIENT_KEYS: usize = 1000;

#[derive(Clone, Default)]
pub enum Shape {
    #[default]
    Null,
    Boolean,
    Number(Box<Evidence>),
    /// Strings, which are all `NaN` or an infinity: among numbers, they are numbers.
    NotFinite(Box<Evidence>),
    Text(Box<Evidence>),
    List(Box<Shape>),
    Struct(Box<Object>),
    Map(Box<Shape>),
    /// Kept as JSON.
    Mixed,
}

/// The keys of a struct, in the order in which they were first seen.
#[derive(Clone)]
pub struct Object {
    pub(super) keys: Keys,
    pub(super) members: Vec<(String, Shape)>,
    /// With more keys than this it is a map, if its values are alike.
    pub(super) map_threshold: usize,
}

impl Object {
    pub(super) fn new(members: Vec<(String, Shape)>, map_threshold: usize) -> Self {
        let mut keys = Keys::default();
        for (name, _) in &members {
            keys.add(name.clone());
        }
        Self {
            keys,
            members,
            map_threshold,
        }
    }

    pub(super) fn add(&mut self, name: String) -> usize {
        self.members.push((name.clone(), Shape::Null));
        self.keys.add(name)
    }

    fn values(&self) -> Shape {
        let mut all = Shape::Null;
        self.members.iter().for_each(|(_, one)| all.merge(one));
        all
    }

    /// With more keys than this, it may become a map before all its keys are seen.
    pub(super) fn early_threshold(&self) -> usize {
        self.map_threshold.max(PATIENT_KEYS)
    }

    /// The map that it is, if its keys are data rather than names.
    pub(super) fn as_map(&self) -> Option<Shape> {
        let count = self.members.len();
        let values = (count > self.map_threshold).then(|| self.values())?;
        (count > MOST_KEYS || !matches!(values, Shape::Mixed)).then(|| Shape::Map(values.into()))
    }
}

impl Shape {
    pub(super) fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Null) | (Self::Boolean, Self::Boolean) => {}
            (Self::Null, _) => *self = other.clone(),
            (Self::Number(ours), Self::Number(theirs) | Self::NotFinite(theirs))
            | (Self::Text(ours), Self::Text(theirs) | Self::NotFinite(theirs))
            | (Self::NotFinite(ours), Self::NotFinite(theirs)) => ours.merge(theirs),
            (Self::List(ours), Self::List(theirs)) | (Self::Map(ours), Self::Map(theirs)) => {
                ours.merge(theirs)
            }
            (Self::Map(values), Self::Struct(theirs)) => values.merge(&theirs.values()),
            (Self::NotFinite(_), Self::Number(_) | Self::Text(_))
            | (Self::Struct(_), Self::Map(_)) => {
                let ours = std::mem::replace(self, other.clone());
                self.merge(&ours);
            }
            (Self::Struct(ours), Self::Struct(theirs)) => {
                for (name, shape) in &theirs.members {
                    let key = ours.keys.number(name);
                    let key = key.unwrap_or_else(|| ours.add(name.clone()));
                    ours.members[key].1.merge(shape);
                }
                if ours.members.len() > ours.early_threshold()
                    && let Some(map) = ours.as_map()
                {
                    *self = map;
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    pub(super) fn settled(&self) -> Settled {
        let mut leaves = Vec::new();
        let data_type = match self.data_type(&mut leaves) {
            DataType::Utf8 => DataType::Utf8View,
            other => other,
        };
        let verbatim = leaves.iter().enumerate().filter(|(_, is_json)| **is_json);
        Settled {
            data_type,
            verbatim: verbatim.map(|(leaf, _)| leaf).collect(),
            is_blank: matches!(self, Self::Null),
            ..Evidence::default().settled()
        }
    }

    /// Adds to `leaves`, for each flat type inside, whether it holds JSON.
    fn data_type(&self, leaves: &mut Vec<bool>) -> DataType {
        let (flat, is_json) = match self {
            Self::List(item) => return DataType::new_list(item.data_type(leaves), true),
            Self::Map(values) => return map_of(values.data_type(leaves)),
            Self::Struct(object) if let Some(map) = object.as_map() => {
                return map.data_type(leaves);
            }
            Self::Struct(object) if object.members.is_empty() => {
                return map_of(Self::Null.data_type(leaves));
            }
            Self::Struct(object) => {
                let fields = object.members.iter();
                let fields = fields.map(|(name, it)| Field::new(name, it.data_type(leaves), true));
                return DataType::Struct(fields.collect());
            }
            Self::Null | Self::NotFinite(_) => (DataType::Utf8, false),
            Self::Boolean => (DataType::Boolean, false),
            Self::Mixed => (DataType::Utf8, true),
            Self::Number(seen) if let Some(decimal) = seen.whole_decimal() => (decimal, false),
            Self::Number(seen) | Self::Text(seen) => match seen.settled().data_type {
                DataType::Utf8View => (DataType::Utf8, matches!(self, Self::Number(_))),
                other => (other, false),
            },
        };
        leaves.push(is_json);
        flat
    }
}

fn map_of(values: DataType) -> DataType {
    DataType::Map(map_entries(map_pair(values)), false)
}

/// The parts of a map, under the names that the scan gives them.
pub(super) fn map_pair(values: DataType) -> Fields {
    let key = Field::new("key", DataType::Utf8, false);
    vec![key, Field::new("value", values, true)].into()
}

pub(super) fn map_entries(pair: Fields) -> Arc<Field> {
    Arc::new(Field::new("entries", DataType::Struct(pair), false))
}
