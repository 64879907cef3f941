//! One way to call a function: what it takes, what it gives, and how it is computed.

use std::fmt;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::binary::type_union_coercion;

use super::{Call, Session};

const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// A kind of argument, and what the kernel is given for it. Every kind takes NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Param {
    /// As `Utf8View`.
    Text,
    /// Bytes or text, as `BinaryView`.
    Blob,
    Boolean,
    /// An integer, as `Int64`.
    Int,
    /// Any number, as `Float64`.
    Double,
    /// An integer of its own width.
    Whole,
    /// As `Decimal128`.
    Decimal,
    /// As `Float32` or `Float64`.
    Float,
    /// As `Date32`.
    Date,
    /// A `Date32`, or a timestamp of its own unit; an instant is in the session's zone. Text is parsed.
    Moment,
    /// As `Time64` of microseconds.
    Time,
    /// A `Duration`, or an `Interval` of months, days and nanoseconds. Text is parsed.
    Interval,
    /// As `List`.
    List,
    Map,
    /// Anything but a list.
    Single,
    Any,
    /// A value of the one type that suits every `Item`, and the elements of every `Items`.
    Item,
    Items,
    /// Not an argument: those after it may be left out.
    Optional,
    /// Not an argument: any number of the kind after it.
    Repeated,
}

impl Param {
    fn take(self, given: &DataType, session: &Session) -> Option<DataType> {
        use DataType as T;
        let or_null = |is_taken: bool, wanted: T| (is_taken || given.is_null()).then_some(wanted);
        match (self, given) {
            (_, T::Dictionary(_, values)) => self.take(values, session),
            (Self::Text, _) => or_null(given.is_string(), T::Utf8View),
            (Self::Blob, _) => or_null(given.is_string() || given.is_binary(), T::BinaryView),
            (Self::Boolean, _) => or_null(*given == T::Boolean || given.is_integer(), T::Boolean),
            (Self::Int, _) => or_null(given.is_integer() || *given == HUGEINT, T::Int64),
            (Self::Double, _) => or_null(given.is_numeric(), T::Float64),
            (Self::Whole, _) if given.is_integer() => Some(given.clone()),
            (Self::Whole, _) => or_null(false, T::Int64),
            (
                Self::Decimal,
                T::Decimal32(p, s) | T::Decimal64(p, s) | T::Decimal128(p, s) | T::Decimal256(p, s),
            ) => Some(T::Decimal128(*p.min(&38), *s)),
            (Self::Float, T::Float16 | T::Float32) => Some(T::Float32),
            (Self::Float, _) => or_null(*given == T::Float64, T::Float64),
            (Self::Date | Self::Moment, T::Date32 | T::Date64) => Some(T::Date32),
            (Self::Moment | Self::Single | Self::Any, T::Timestamp(unit, Some(_))) => {
                Some(T::Timestamp(*unit, Some(session.zone_name.clone())))
            }
            (Self::Moment, T::Timestamp(..)) | (Self::Map, T::Map(..)) => Some(given.clone()),
            (Self::Moment, _) => or_null(given.is_string(), TIMESTAMP),
            (Self::Time, _) => or_null(
                matches!(given, T::Time32(_) | T::Time64(_)),
                T::Time64(TimeUnit::Microsecond),
            ),
            (Self::Interval, T::Duration(_)) => Some(T::Duration(TimeUnit::Microsecond)),
            (Self::Interval, _) => or_null(
                matches!(given, T::Interval(_)) || given.is_string(),
                INTERVAL,
            ),
            (Self::List | Self::Items, _) => item_type(given).cloned().map(list_of),
            (Self::Single, _) if given.is_list() => None,
            (Self::Single | Self::Any | Self::Item, _) => Some(given.clone()),
            _ => None,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Text => "VARCHAR",
            Self::Blob => "BLOB",
            Self::Boolean => "BOOLEAN",
            Self::Int | Self::Whole => "BIGINT",
            Self::Double | Self::Float => "DOUBLE",
            Self::Decimal => "DECIMAL",
            Self::Date => "DATE",
            Self::Moment => "TIMESTAMP",
            Self::Time => "TIME",
            Self::Interval => "INTERVAL",
            Self::List => "LIST",
            Self::Map => "MAP",
            Self::Single | Self::Any => "ANY",
            Self::Item => "T",
            Self::Items => "T[]",
            Self::Optional => "optional",
            Self::Repeated => "any number of",
        }
    }
}

pub(crate) fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

/// The type of a list's elements. NULL is a list of NULLs.
pub(crate) fn item_type(list: &DataType) -> Option<&DataType> {
    use DataType::*;
    match list {
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => Some(item.data_type()),
        Null => Some(list),
        _ => None,
    }
}

/// What integers are summed into.
pub const HUGEINT: DataType = DataType::Decimal128(38, 0);

/// For integers that no other integer type holds. DataFusion's narrower decimal would not divide as one.
pub fn needs_hugeint<'a>(types: impl IntoIterator<Item = &'a DataType> + Clone) -> bool {
    let types = || types.clone().into_iter();
    let has = |wanted: DataType| types().any(|it| *it == wanted);
    types().all(|it| it.is_integer() || it.is_null() || *it == HUGEINT)
        && (has(HUGEINT) || (has(DataType::UInt64) && types().any(DataType::is_signed_integer)))
}

/// DataFusion would make a decimal of a double, and nanoseconds, which end in 2262, of a date.
pub(crate) fn common_type(a: DataType, b: &DataType, session: &Session) -> Option<DataType> {
    let either = |test: fn(&DataType) -> bool| test(&a) || test(b);
    if a == *b || either(DataType::is_null) {
        return Some(if a.is_null() { b.clone() } else { a });
    }
    if needs_hugeint([&a, b]) {
        return Some(HUGEINT);
    }
    if either(DataType::is_floating) && either(DataType::is_decimal) {
        return Some(if either(|it| *it == DataType::Float64) {
            DataType::Float64
        } else {
            DataType::Float32
        });
    }
    if either(DataType::is_string) && either(DataType::is_numeric) {
        return Some(if a.is_numeric() { a } else { b.clone() });
    }
    let common = type_union_coercion(&a, b)?;
    Some(match common {
        DataType::Timestamp(..) if either(|it| matches!(it, DataType::Timestamp(_, Some(_)))) => {
            session.instant_type()
        }
        DataType::Timestamp(..)
            if !either(|it| matches!(it, DataType::Timestamp(TimeUnit::Nanosecond, _))) =>
        {
            TIMESTAMP
        }
        _ => common,
    })
}

/// What planning knows of a call.
pub(crate) struct Binding<'a> {
    pub name: &'static str,
    /// As the kernel will be given them.
    pub types: &'a [DataType],
    pub constants: &'a [Option<&'a ScalarValue>],
    pub session: &'a Session,
}

impl Binding<'_> {
    /// The argument's text, if it is a constant and not NULL.
    pub fn text(&self, position: usize) -> Option<&str> {
        self.constants.get(position).copied()??.try_as_str()?
    }

    /// An argument that decides the result's type.
    pub fn constant(&self, position: usize, meaning: &str) -> Result<&ScalarValue> {
        (self.constants.get(position).copied().flatten())
            .ok_or_else(|| plan_datafusion_err!("{} needs {meaning} as a constant", self.name))
    }
}

type Typing = fn(&Binding) -> Result<DataType>;

/// The result's type. What the kernel returns is cast to it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Returns {
    Text,
    Texts,
    Blob,
    Boolean,
    Bigint,
    Double,
    Date,
    Timestamp,
    Instant,
    Interval,
    /// A timestamp, which is an instant if that argument is one.
    MomentLike(usize),
    SameAs(usize),
    /// Text that other JSON functions embed as it is.
    Json(Typing),
    /// The first argument's type, in a field that keeps this note on where its values came from.
    Noted(fn(Field) -> Field),
    Computed(Typing),
}

impl Returns {
    pub fn data_type(self, binding: &Binding) -> Result<DataType> {
        Ok(match self {
            Self::Text => DataType::Utf8View,
            Self::Texts => list_of(DataType::Utf8View),
            Self::Blob => DataType::BinaryView,
            Self::Boolean => DataType::Boolean,
            Self::Bigint => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Instant => binding.session.instant_type(),
            Self::MomentLike(position)
                if matches!(binding.types[position], DataType::Timestamp(_, Some(_))) =>
            {
                binding.session.instant_type()
            }
            Self::Timestamp | Self::MomentLike(_) => TIMESTAMP,
            Self::Interval => INTERVAL,
            Self::Noted(_) => binding.types[0].clone(),
            Self::SameAs(position) => binding.types[position].clone(),
            Self::Json(typing) | Self::Computed(typing) => typing(binding)?,
        })
    }
}

type Kernel = fn(&Call) -> Result<ArrayRef>;

#[derive(Debug)]
pub(crate) struct Form {
    params: &'static [Param],
    pub(super) returns: Returns,
    pub(super) kernel: Kernel,
}

pub(crate) const fn form(params: &'static [Param], returns: Returns, kernel: Kernel) -> Form {
    Form {
        params,
        returns,
        kernel,
    }
}

impl Form {
    /// The types that the kernel is given, if the form takes arguments of the `given` ones.
    pub(super) fn take(&self, given: &[DataType], session: &Session) -> Option<Vec<DataType>> {
        let is_marker = |param: &Param| matches!(param, Param::Optional | Param::Repeated);
        let required = self
            .params
            .iter()
            .take_while(|param| !is_marker(param))
            .count();
        let repeated = self
            .params
            .last()
            .filter(|_| self.params.contains(&Param::Repeated));
        let params = (self.params.iter().filter(|param| !is_marker(param)))
            .chain(repeated.into_iter().cycle());
        let taken = params
            .clone()
            .zip(given)
            .map(|(param, given)| param.take(given, session));
        let mut taken = taken.collect::<Option<Vec<_>>>()?;
        if taken.len() < required.max(given.len()) {
            return None;
        }
        let mut common = DataType::Null;
        for (param, taken) in params.clone().zip(&taken) {
            match param {
                Param::Item => common = common_type(common, taken, session)?,
                Param::Items => common = common_type(common, item_type(taken)?, session)?,
                _ => {}
            }
        }
        for (param, taken) in params.zip(&mut taken) {
            match param {
                Param::Item => *taken = common.clone(),
                Param::Items => *taken = list_of(common.clone()),
                _ => {}
            }
        }
        Some(taken)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut separator = "";
        out.write_str("(")?;
        for param in self.params {
            write!(out, "{separator}{}", param.describe())?;
            separator = match param {
                Param::Optional | Param::Repeated => " ",
                _ => ", ",
            };
        }
        out.write_str(")")
    }
}
