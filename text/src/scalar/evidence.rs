//! Rules a column's types out, value by value, and settles on the narrowest that is left.

use arrow::datatypes::{DataType, TimeUnit};

use super::moment::{Moment, ORDERS, Order, time_of_day};
use super::number::{DECIMAL_DIGITS, Numeral};
use super::{Spelling, boolean};
use crate::{Options, Settled, quoted};

/// The decimal marks, in the order of [`Evidence::numbers`].
const MARKS: [u8; 2] = *b".,";

/// What a value may be, besides text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const TEXT: Self = Self(0);
    pub const BOOLEAN: Self = Self(1);
    /// With a decimal point.
    pub const NUMBER: Self = Self(2);
    /// A date, a time or both, as ISO 8601 or the user's pattern has it.
    pub const ISO_MOMENT: Self = Self(4);
    const DECIMAL_COMMA: Self = Self(8);
    const ANY_MOMENT: Self = Self(16);
    pub(crate) const ALL: Self = Self(31);

    fn has(self, kind: Self) -> bool {
        self.0 & kind.0 != 0
    }
}

/// What the values of a column have had in common. `None` is a reading that is ruled out.
#[derive(Clone, Debug)]
pub struct Evidence {
    has_values: bool,
    is_boolean: bool,
    is_time: bool,
    numbers: [Option<Numbers>; 2],
    moments: Option<Moments>,
    /// The file's separator is the one that goes with decimal commas.
    pub(crate) has_semicolons: bool,
}

#[derive(Clone, Debug, Default)]
struct Numbers {
    has_marks: bool,
    has_floats: bool,
    exceeds_integer: bool,
    exceeds_double: bool,
    /// Digits are grouped as a code's might be, so it takes a fraction to make them numbers.
    has_spaces: bool,
    /// Some value has thousands and no grouper.
    has_ungrouped: bool,
    whole_digits: usize,
    scale: usize,
    /// A value with a point or a comma.
    example: Option<Box<str>>,
}

#[derive(Clone, Debug, Default)]
struct Moments {
    is_ruled_out: [bool; 3],
    has_times: bool,
    has_zoned: bool,
    has_local: bool,
    has_nanos: bool,
    exceeds_nanos: bool,
    /// A value that the orders read differently.
    example: Option<Box<str>>,
}

/// What the columns that leave no doubt agree on.
#[derive(Default)]
struct Customs {
    has_decimal_comma: Option<bool>,
    order: Option<Order>,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            has_values: false,
            is_boolean: true,
            is_time: true,
            numbers: [Some(Numbers::default()), Some(Numbers::default())],
            moments: Some(Moments::default()),
            has_semicolons: false,
        }
    }
}

impl Evidence {
    /// `text` is not NULL.
    pub fn observe(&mut self, text: &str, kinds: Kinds, options: &Options) {
        self.has_values = true;
        self.is_boolean &= self.is_boolean && kinds.has(Kinds::BOOLEAN) && boolean(text).is_some();
        let may_be_moment = kinds.has(Kinds::ISO_MOMENT);
        self.is_time &= self.is_time && may_be_moment && time_of_day(text).is_some();
        self.moments.take_if(|moments| {
            let parse = || Moment::parse(text, options, kinds.has(Kinds::ANY_MOMENT));
            let moment = may_be_moment.then(parse).flatten();
            !moment.is_some_and(|moment| moments.observe(&moment, text))
        });
        let readings = MARKS.into_iter().zip([Kinds::NUMBER, Kinds::DECIMAL_COMMA]);
        for (numbers, (mark, kind)) in self.numbers.iter_mut().zip(readings) {
            numbers.take_if(|numbers| {
                let is_allowed =
                    kinds.has(kind) && options.decimal_mark.is_none_or(|it| it == mark);
                let parse = || Numeral::parse(text, mark, options.thousands.as_deref());
                let numeral = is_allowed.then(parse).flatten().filter(|it| !it.is_code);
                (numeral.map(|numeral| numbers.observe(&numeral, text, options))).is_none()
            });
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.has_values |= other.has_values;
        self.has_semicolons |= other.has_semicolons;
        self.is_boolean &= other.is_boolean;
        self.is_time &= other.is_time;
        for (ours, theirs) in self.numbers.iter_mut().zip(&other.numbers) {
            ours.take_if(|ours| theirs.as_ref().map(|theirs| ours.merge(theirs)).is_none());
        }
        (self.moments).take_if(|ours| !other.moments.as_ref().is_some_and(|it| ours.merge(it)));
    }

    /// Whether no further value can make it anything but text.
    pub fn is_text(&self) -> bool {
        let may_be_number = self.numbers.iter().any(Option::is_some);
        !(self.is_boolean || self.is_time || may_be_number || self.moments.is_some())
    }

    pub fn is_blank(&self) -> bool {
        !self.has_values
    }

    /// The type of a column that stands alone.
    pub fn settled(&self) -> Settled {
        self.settled_among(&Customs::default())
    }

    /// For values that are known to be numbers, and not ids: the type of whole ones past `BIGINT`.
    pub(crate) fn whole_decimal(&self) -> Option<DataType> {
        let numbers = self.numbers[0].as_ref()?;
        let is_whole = !numbers.has_marks && !numbers.has_floats;
        (is_whole && numbers.exceeds_integer && numbers.whole_digits <= DECIMAL_DIGITS)
            .then_some(DataType::Decimal128(DECIMAL_DIGITS as u8, 0))
    }

    /// The types of a table's columns, of which one may settle another's doubt.
    pub(crate) fn settle(columns: &[Self]) -> Vec<Settled> {
        let customs = Customs {
            has_decimal_comma: agreed(columns.iter().filter_map(Self::proves_decimal_comma)),
            order: agreed(
                columns
                    .iter()
                    .filter_map(|it| it.moments.as_ref()?.only_order()),
            ),
        };
        let settled = columns.iter().map(|it| it.settled_among(&customs));
        settled.collect()
    }

    fn proves_decimal_comma(&self) -> Option<bool> {
        match &self.numbers {
            [Some(point), None] if point.example.is_some() => Some(false),
            [None, Some(comma)] if comma.has_marks => Some(true),
            _ => None,
        }
    }

    fn settled_among(&self, customs: &Customs) -> Settled {
        let typed = match &self.moments {
            _ if !self.has_values => None,
            _ if self.is_boolean => Some(of_type(DataType::Boolean)),
            _ if self.is_time => Some(of_type(DataType::Time64(TimeUnit::Microsecond))),
            Some(moments) => moments.settled(customs),
            None => self.as_numbers(customs),
        };
        Settled {
            is_blank: !self.has_values,
            ..typed.unwrap_or_else(|| of_type(DataType::Utf8View))
        }
    }

    fn as_numbers(&self, customs: &Customs) -> Option<Settled> {
        let (custom, semicolons) = (customs.has_decimal_comma, self.has_semicolons);
        let (has_decimal_comma, doubtful) = match &self.numbers {
            [Some(point), Some(_)] => match point.example.as_deref() {
                None => (custom.unwrap_or(semicolons), None),
                Some(example) if example.contains(',') => {
                    (custom.unwrap_or(false), custom.is_none().then_some(example))
                }
                // `1.234` is what most programs write, so it takes two signs to read it otherwise.
                Some(example) => match (custom, semicolons) {
                    (Some(false), _) | (None, false) => (false, None),
                    (None, true) if point.has_ungrouped => (false, None),
                    (Some(true), true) => (true, None),
                    _ => (false, Some(example)),
                },
            },
            [None, Some(comma)] => {
                let is_proved = comma.has_marks || comma.example.is_none();
                (is_proved || semicolons || custom == Some(true)).then_some((true, None))?
            }
            [_, None] => (false, None),
        };
        let numbers = self.numbers[usize::from(has_decimal_comma)].as_ref()?;
        let mut settled = of_type(numbers.data_type()?);
        settled.spelling.has_decimal_comma = has_decimal_comma;
        settled.spelling.is_mark_known = numbers.example.is_some();
        settled.doubt = doubtful.map(|example| {
            format!(
                "{} may have a fraction or thousands, and no other value settles it; \
                 set decimal_separator => '.' or ','",
                quoted(example)
            )
        });
        Some(settled)
    }
}

fn of_type(data_type: DataType) -> Settled {
    Settled {
        data_type,
        spelling: Spelling::default(),
        doubt: None,
        is_blank: false,
        verbatim: Vec::new(),
    }
}

fn agreed<T: PartialEq>(mut opinions: impl Iterator<Item = T>) -> Option<T> {
    let first = opinions.next()?;
    opinions.all(|other| other == first).then_some(first)
}

impl Numbers {
    fn observe(&mut self, numeral: &Numeral, text: &str, options: &Options) {
        self.has_marks |= numeral.has_mark;
        self.has_floats |= numeral.is_float;
        self.has_spaces |= numeral.grouper == Some(' ') && options.thousands.is_none();
        self.has_ungrouped |= numeral.whole_digits > 3 && numeral.grouper.is_none();
        self.whole_digits = self.whole_digits.max(numeral.whole_digits);
        self.scale = self.scale.max(numeral.scale);
        if numeral.whole_digits > 18 {
            self.exceeds_integer |= numeral
                .scaled(0)
                .is_none_or(|it| i64::try_from(it).is_err());
        }
        if !self.exceeds_double && !numeral.is_short() {
            self.exceeds_double = numeral.faithful_double().is_none();
        }
        let is_example = numeral.has_mark || matches!(numeral.grouper, Some('.' | ','));
        if self.example.is_none() && is_example && options.decimal_mark.is_none() {
            self.example = Some(text.into());
        }
    }

    fn merge(&mut self, other: &Self) {
        self.has_marks |= other.has_marks;
        self.has_floats |= other.has_floats;
        self.exceeds_integer |= other.exceeds_integer;
        self.exceeds_double |= other.exceeds_double;
        self.has_spaces |= other.has_spaces;
        self.has_ungrouped |= other.has_ungrouped;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.example = self.example.take().or_else(|| other.example.clone());
    }

    fn data_type(&self) -> Option<DataType> {
        if self.has_spaces && !self.has_marks {
            None
        } else if !self.has_marks && !self.has_floats {
            (!self.exceeds_integer).then_some(DataType::Int64)
        } else if !self.exceeds_double {
            Some(DataType::Float64)
        } else {
            let fits = !self.has_floats && self.whole_digits + self.scale <= DECIMAL_DIGITS;
            fits.then_some(DataType::Decimal128(DECIMAL_DIGITS as u8, self.scale as i8))
        }
    }
}

impl Moments {
    /// False if no order is left.
    fn observe(&mut self, moment: &Moment, text: &str) -> bool {
        for (is_ruled_out, days) in self.is_ruled_out.iter_mut().zip(moment.days) {
            *is_ruled_out |= days.is_none();
            self.exceeds_nanos |= days.is_some_and(|it| i64::try_from(moment.nanos(it)).is_err());
        }
        let time = moment.time.unwrap_or_default();
        self.has_times |= moment.time.is_some();
        self.has_zoned |= time.offset_seconds.is_some();
        self.has_local |= time.offset_seconds.is_none();
        self.has_nanos |= time.nanos % 1000 != 0;
        if self.example.is_none() && moment.days_in(None).is_none() {
            self.example = Some(text.into());
        }
        self.is_ruled_out.contains(&false)
    }

    fn merge(&mut self, other: &Self) -> bool {
        for (ours, theirs) in self.is_ruled_out.iter_mut().zip(other.is_ruled_out) {
            *ours |= theirs;
        }
        self.has_times |= other.has_times;
        self.has_zoned |= other.has_zoned;
        self.has_local |= other.has_local;
        self.has_nanos |= other.has_nanos;
        self.exceeds_nanos |= other.exceeds_nanos;
        self.example = self.example.take().or_else(|| other.example.clone());
        self.is_ruled_out.contains(&false)
    }

    fn orders(&self) -> impl Iterator<Item = Order> {
        (ORDERS.into_iter()).filter(|order| !self.is_ruled_out[*order as usize])
    }

    fn only_order(&self) -> Option<Order> {
        agreed(self.orders())
    }

    fn settled(&self, customs: &Customs) -> Option<Settled> {
        if self.has_zoned && self.has_local || self.has_nanos && self.exceeds_nanos {
            return None;
        }
        let zone = self.has_zoned.then(|| "UTC".into());
        let mut settled = of_type(match (self.has_times, self.has_nanos) {
            (false, _) => DataType::Date32,
            (true, false) => DataType::Timestamp(TimeUnit::Microsecond, zone),
            (true, true) => DataType::Timestamp(TimeUnit::Nanosecond, zone),
        });
        // A custom is followed only where it is needed: an order also reads the dates past a sample.
        let custom = (customs.order)
            .filter(|it| self.example.is_some() && self.orders().any(|order| order == *it));
        settled.spelling.order = self.only_order().or(custom);
        let doubtful = self.example.as_deref();
        settled.doubt = (doubtful.filter(|_| settled.spelling.order.is_none())).map(|example| {
            let patterns = self.orders().map(|order| pattern(example, order));
            format!(
                "{} can be read as different dates, and no other value settles it; \
                 set dateformat => {}",
                quoted(example),
                patterns.collect::<Vec<_>>().join(" or ")
            )
        });
        Some(settled)
    }
}

/// The `dateformat` that reads `example` in this `order`.
fn pattern(example: &str, order: Order) -> String {
    let is_separator = |it: char| !it.is_ascii_digit();
    let separator = example.matches(is_separator).next().unwrap_or("/");
    let is_short = (example.split(is_separator).nth(2)).is_some_and(|year| year.len() == 2);
    let year = if is_short { "%y" } else { "%Y" };
    let parts = match order {
        Order::Day => ["%d", "%m", year],
        Order::Month => ["%m", "%d", year],
        Order::Year => [year, "%m", "%d"],
    };
    format!("'{}'", parts.join(separator))
}
