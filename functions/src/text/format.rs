//! `printf` and `format`: two spellings of one template language.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::common::Result;

use super::spelt;
use crate::scalar::Param::*;
use crate::scalar::{Call, Compiled, Definition, Returns, convert, define, form};

/// The greatest width or precision.
const MAX_WIDTH: usize = 10_000;

pub(crate) const FORMATS: &[Definition] = &[
    define(
        "printf",
        &[form(&[Text, Repeated, Any], Returns::Text, |call| {
            render(call, parse_printf)
        })],
    ),
    define(
        "format",
        &[form(&[Text, Repeated, Any], Returns::Text, |call| {
            render(call, parse_braces)
        })],
    ),
];

#[derive(Default)]
struct Spec {
    argument: usize,
    fill: Option<char>,
    align: Option<char>,
    sign: Option<char>,
    pads_with_zeros: bool,
    width: usize,
    groups_thousands: bool,
    precision: Option<usize>,
    kind: Option<char>,
}

enum Piece {
    Character(char),
    Value(Spec),
}

/// Takes the first character, if it is one of `characters`.
fn take(text: &mut &str, characters: &str) -> Option<char> {
    let first = text
        .chars()
        .next()
        .filter(|first| characters.contains(*first))?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

fn take_any(text: &mut &str) -> Option<char> {
    let mut characters = text.chars();
    let first = characters.next()?;
    *text = characters.as_str();
    Some(first)
}

fn take_number(text: &mut &str) -> Option<usize> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let number = digits.parse().ok().filter(|number| *number <= MAX_WIDTH)?;
    *text = rest;
    Some(number)
}

impl Spec {
    /// The end of a specification, which both spellings share.
    fn finish(&mut self, text: &mut &str) -> Option<()> {
        self.width = take_number(text).unwrap_or(0);
        self.groups_thousands |= take(text, ",").is_some();
        if take(text, ".").is_some() {
            self.precision = Some(take_number(text)?);
        }
        self.kind = take(text, "bdefiosxX");
        Some(())
    }
}

fn parse_printf(mut text: &str) -> Option<Vec<Piece>> {
    let (mut pieces, mut arguments) = (Vec::new(), 0..);
    while let Some(first) = take_any(&mut text) {
        if first != '%' || take(&mut text, "%").is_some() {
            pieces.push(Piece::Character(first));
            continue;
        }
        let mut spec = Spec {
            argument: arguments.next()?,
            ..Spec::default()
        };
        while let Some(flag) = take(&mut text, "-+ 0,") {
            match flag {
                '-' => spec.align = Some('<'),
                '0' => spec.pads_with_zeros = true,
                ',' => spec.groups_thousands = true,
                sign => spec.sign = Some(sign),
            }
        }
        spec.finish(&mut text)?;
        spec.kind?;
        spec.align = spec
            .align
            .or((!spec.pads_with_zeros || spec.kind == Some('s')).then_some('>'));
        pieces.push(Piece::Value(spec));
    }
    Some(pieces)
}

fn parse_braces(mut text: &str) -> Option<Vec<Piece>> {
    let (mut pieces, mut arguments) = (Vec::new(), 0..);
    while let Some(first) = take_any(&mut text) {
        if first == '}' {
            take(&mut text, "}")?;
        }
        if first != '{' || take(&mut text, "{").is_some() {
            pieces.push(Piece::Character(first));
            continue;
        }
        let argument = take_number(&mut text).or_else(|| arguments.next())?;
        let mut spec = Spec {
            argument,
            ..Spec::default()
        };
        if take(&mut text, ":").is_some() {
            if !text.starts_with('}')
                && text
                    .chars()
                    .nth(1)
                    .is_some_and(|second| "<>^".contains(second))
            {
                spec.fill = take_any(&mut text);
            }
            spec.align = take(&mut text, "<>^");
            spec.sign = take(&mut text, "+ ");
            spec.pads_with_zeros = take(&mut text, "0").is_some();
            spec.finish(&mut text)?;
        }
        take(&mut text, "}")?;
        pieces.push(Piece::Value(spec));
    }
    Some(pieces)
}

/// An argument as text, and also as a number if it is one.
struct Argument {
    text: ArrayRef,
    number: Option<ArrayRef>,
}

impl Argument {
    fn new(values: ArrayRef) -> Result<Self> {
        let data_type = values.data_type();
        let (values, number) =
            if data_type.is_integer() || *data_type == DataType::Decimal128(38, 0) {
                (
                    values.clone(),
                    Some(convert(&values, &DataType::Decimal128(38, 0))?),
                )
            } else if data_type.is_numeric() {
                let doubles = convert(&values, &DataType::Float64)?;
                (doubles.clone(), Some(doubles))
            } else {
                (values, None)
            };
        Ok(Self {
            text: spelt(&values)?,
            number,
        })
    }

    /// `None` if the specification is not for a value of this type.
    fn write(&self, row: usize, spec: &Spec, out: &mut String) -> Option<()> {
        let text = self.text.as_string_view().value(row);
        let Some(number) = &self.number else {
            let is_plain = spec.sign.is_none()
                && !spec.groups_thousands
                && (spec.align.is_some() || !spec.pads_with_zeros);
            let text: String = text
                .chars()
                .take(spec.precision.unwrap_or(usize::MAX))
                .collect();
            return (is_plain && matches!(spec.kind, None | Some('s')))
                .then(|| pad(&text, spec, '<', out));
        };
        let mut digits = match number.as_primitive_opt::<Decimal128Type>() {
            Some(integers) => integer(integers.value(row).unsigned_abs(), spec)?,
            None => double(
                number.as_primitive::<Float64Type>().value(row).abs(),
                text.trim_start_matches('-'),
                spec,
            )?,
        };
        if spec.groups_thousands {
            let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
            (1..whole)
                .rev()
                .filter(|at| (whole - at) % 3 == 0)
                .for_each(|at| digits.insert(at, ','));
        }
        let sign = String::from_iter(if text.starts_with('-') {
            Some('-')
        } else {
            spec.sign
        });
        let zeros = match spec.pads_with_zeros && spec.align.is_none() {
            true => spec.width.saturating_sub(sign.len() + digits.len()),
            false => 0,
        };
        pad(&(sign + &"0".repeat(zeros) + &digits), spec, '>', out);
        Some(())
    }
}

fn integer(value: u128, spec: &Spec) -> Option<String> {
    match (spec.kind, spec.precision, spec.groups_thousands) {
        (None | Some('d' | 'i'), None, _) => Some(value.to_string()),
        (Some('b'), None, false) => Some(format!("{value:b}")),
        (Some('o'), None, false) => Some(format!("{value:o}")),
        (Some('x'), None, false) => Some(format!("{value:x}")),
        (Some('X'), None, false) => Some(format!("{value:X}")),
        _ => None,
    }
}

fn double(value: f64, shortest: &str, spec: &Spec) -> Option<String> {
    let precision = spec.precision.unwrap_or(6);
    match spec.kind {
        Some('e' | 'f') if !value.is_finite() => Some(shortest.to_owned()),
        Some('f') => Some(format!("{value:.precision$}")),
        Some('e') => {
            let written = format!("{value:.precision$e}");
            let (digits, exponent) = written.split_once('e')?;
            Some(format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?))
        }
        None if spec.precision.is_none() => Some(shortest.to_owned()),
        _ => None,
    }
}

fn pad(text: &str, spec: &Spec, default_align: char, out: &mut String) {
    let room = spec.width.saturating_sub(text.chars().count());
    let before = match spec.align.unwrap_or(default_align) {
        '<' => 0,
        '^' => room / 2,
        _ => room,
    };
    let fill = spec.fill.unwrap_or(' ');
    out.extend(std::iter::repeat_n(fill, before));
    out.push_str(text);
    out.extend(std::iter::repeat_n(fill, room - before));
}

fn render(call: &Call, parse: fn(&str) -> Option<Vec<Piece>>) -> Result<ArrayRef> {
    let arguments = (1..call.arity()).map(|position| Argument::new(call.array(position)?));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let (template, mut parsed) = (call.text(0), Compiled::new());
    call.strict().texts(|row, out| {
        let pieces = parsed.get(template.at(row), |template| {
            parse(template).ok_or_else(|| {
                call.error(format_args!(
                    "the template '{template}' is malformed, or has an unsupported specifier"
                ))
            })
        })?;
        for piece in pieces.iter() {
            match piece {
                Piece::Character(character) => out.push(*character),
                Piece::Value(spec) => {
                    let number = spec.argument + 1;
                    let argument = arguments.get(spec.argument).ok_or_else(|| {
                        call.error(format_args!("the template needs a value {number}"))
                    })?;
                    let is_twos_complement = call.name == "printf"
                        && matches!(spec.kind, Some('b' | 'o' | 'x' | 'X'))
                        && argument.text.as_string_view().value(row).starts_with('-');
                    (argument
                        .write(row, spec, out)
                        .filter(|()| !is_twos_complement))
                    .ok_or_else(|| {
                        call.error(format_args!("value {number} does not suit its specifier"))
                    })?;
                }
            }
        }
        Ok(())
    })
}
