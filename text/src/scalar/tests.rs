use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Builder, Evidence, Kinds, Spelling, plain, sql_name};
use crate::testing::options;

/// The type of a column of `values`, then how each reads; or else the doubt.
fn column(values: &[&str], arguments: &[(&str, &str)]) -> String {
    let (options, mut evidence) = (options(arguments), Evidence::default());
    for value in values {
        let mut one = Evidence::default();
        one.observe(value, Kinds::ALL, &options);
        evidence.merge(&one);
    }
    let settled = evidence.settled();
    if let Some(doubt) = settled.doubt {
        return doubt;
    } else if settled.data_type == DataType::Utf8View {
        return "text".to_owned();
    }
    let mut builder = Builder::new(&settled.data_type, settled.spelling, false, &options, 0);
    assert!(values.iter().all(|value| builder.push(value)), "{values:?}");
    let array = builder.finish();
    let shown = (0..values.len()).map(|row| array_value_to_string(&array, row).unwrap());
    let shown: Vec<_> = shown.collect();
    format!("{} {}", sql_name(&settled.data_type), shown.join(" "))
}

fn expect(cases: &[(&[&str], &str)]) {
    for (values, read) in cases {
        assert_eq!(column(values, &[]), *read, "{values:?}");
    }
}

#[test]
fn numbers_are_read_in_their_usual_spellings() {
    expect(&[
        (&["1", "-2", "+3", "−4", "0"], "BIGINT 1 -2 3 -4 0"),
        (&["1", ".5", "5.", "-1e3"], "DOUBLE 1.0 0.5 5.0 -1000.0"),
        (&["1.234", "NaN", "-inf"], "DOUBLE 1.234 NaN -inf"),
        (&["1,234", "12,5"], "DOUBLE 1.234 12.5"),
        (&["1,234", "12.5"], "DOUBLE 1234.0 12.5"),
        (&["1.234", "1.234,5"], "DOUBLE 1234.0 1234.5"),
        (&["1,234", "1,234,567"], "BIGINT 1234 1234567"),
        (&["1\u{a0}234,5", "1 000,25"], "DOUBLE 1234.5 1000.25"),
        (&["1'234.50"], "DOUBLE 1234.5"),
        (&["(1,234.50)", "4.25-"], "DOUBLE -1234.5 -4.25"),
        (&["TRUE", "false"], "BOOLEAN true false"),
    ]);
}

#[test]
fn codes_stay_text() {
    for code in [
        "007",
        "-01",
        "00.5",
        "+4915112345678",
        "9223372036854775808",
        "192.168.100.200",
        "555 123 456",
        "1.2.10",
        "1,23,4",
        "1e",
        "0x1f",
        "(1)",
        "(-1.5)",
        "-",
        ".",
    ] {
        assert_eq!(column(&["1", code], &[]), "text", "{code}");
    }
}

#[test]
fn a_double_is_chosen_only_if_it_prints_as_the_digits_written() {
    expect(&[
        (&["0.30000000000000004"], "DOUBLE 0.30000000000000004"),
        (&["0.10000000000000001"], "DOUBLE 0.1"),
        (&["1.000000000000000056e-01"], "DOUBLE 0.1"),
        (&["2.500000000000000000000"], "DOUBLE 2.5"),
        (&["5.684341886080802e-14"], "DOUBLE 5.684341886080802e-14"),
        (
            &["9007199254740993", "0.5"],
            "DECIMAL(38,1) 9007199254740993.0 0.5",
        ),
        (
            &["12345678901234567.89"],
            "DECIMAL(38,2) 12345678901234567.89",
        ),
        (
            &["0.1234567890123456789"],
            "DECIMAL(38,19) 0.1234567890123456789",
        ),
        (&["0.1234567890123456789012345678901234567891"], "text"),
        (&["1e400"], "text"),
        (&["1e-400"], "text"),
    ]);
}

#[test]
fn dates_and_times_are_read_in_their_usual_spellings() {
    let april = "DATE 2026-04-03 2026-04-13";
    expect(&[
        (&["2026-04-03", "2026/4/13"], april),
        (&["03/04/2026", "13/04/2026"], april),
        (&["4/3/26", "4/13/26"], april),
        (&["3 April 2026", "13-APR-26"], april),
        (&["Friday, April 3rd, 2026", "Apr. 13 2026"], april),
        (&["03.04.2026"], "DATE 2026-04-03"),
        (&["04/04/2026"], "DATE 2026-04-04"),
        (&["13/04/2026", "04/13/2026"], "text"),
        (&["2026-02-30"], "text"),
        (
            &["2026-04-03", "4/13/2026 12:05 AM"],
            "TIMESTAMP 2026-04-03T00:00:00 2026-04-13T00:05:00",
        ),
        (
            &["2026-04-03T10:00:00.5+0530"],
            "TIMESTAMPTZ 2026-04-03T04:30:00.500Z",
        ),
        (
            &["2026-04-03 10:00:00 UTC"],
            "TIMESTAMPTZ 2026-04-03T10:00:00Z",
        ),
        (
            &["2026-04-03 10:00:00.123456789"],
            "Timestamp(ns) 2026-04-03T10:00:00.123456789",
        ),
        (&["2026-04-03 10:00:00Z", "2026-04-03 10:00:00"], "text"),
        (&["9:05", "1:30:15 pm"], "TIME 09:05:00 13:30:15"),
        (&["25:00"], "text"),
    ]);
}

#[test]
fn a_doubt_names_the_option_that_settles_it() {
    assert!(column(&["03/04/2026"], &[]).ends_with("dateformat => '%d/%m/%Y' or '%m/%d/%Y'"));
    assert!(column(&["13-04-26"], &[]).ends_with("dateformat => '%d-%m-%y' or '%y-%m-%d'"));
    assert!(column(&["1,234"], &[]).ends_with("decimal_separator => '.' or ','"));
    for (value, argument, read) in [
        ("03/04/2026", ("dateformat", "%m/%d/%Y"), "DATE 2026-03-04"),
        (
            "3/4/2026 9:00",
            ("dateformat", "%d/%m/%Y"),
            "TIMESTAMP 2026-04-03T09:00:00",
        ),
        ("20260403", ("dateformat", "%Y%m%d"), "DATE 2026-04-03"),
        (
            "03.04.26 09h30",
            ("timestampformat", "%d.%m.%y %Hh%M"),
            "TIMESTAMP 2026-04-03T09:30:00",
        ),
        ("1,234", ("decimal_separator", ","), "DOUBLE 1.234"),
        ("1,234", ("decimal_separator", "."), "BIGINT 1234"),
        ("1.234.567", ("thousands", "."), "BIGINT 1234567"),
        ("1,234", ("thousands", ""), "DOUBLE 1.234"),
    ] {
        assert_eq!(column(&[value], &[argument]), read);
    }
}

#[test]
fn a_value_that_a_type_would_change_is_refused() {
    use DataType::*;
    let options = options(&[]);
    for (data_type, value, fits_inferred, fits_declared) in [
        (Int64, "007", false, true),
        (Int64, "1.0", false, true),
        (Int64, "1.5", false, false),
        (Int64, "1,234", false, false),
        (Int8, "128", false, false),
        (UInt64, "18446744073709551615", true, true),
        (UInt64, "-1", false, false),
        (Float64, "9007199254740993", false, true),
        (Float32, "1e39", false, false),
        (Decimal128(5, 2), "1.500", true, true),
        (Decimal128(5, 2), "1.005", false, false),
        (Decimal128(5, 2), "1000", false, false),
        (Date32, "2026-04-03 00:00", false, true),
        (Date32, "2026-04-03 00:01", false, false),
        (Date32, "03/04/2026", false, false),
        (Boolean, "1", false, true),
    ] {
        let fits = |is_declared| {
            Builder::new(&data_type, Spelling::default(), is_declared, &options, 0).push(value)
        };
        assert_eq!(
            [fits(false), fits(true)],
            [fits_inferred, fits_declared],
            "{value}"
        );
    }
}

#[test]
fn the_quick_parsers_agree_with_the_standard_ones() {
    let mut random = StdRng::seed_from_u64(9);
    let mut answered = 0;
    for _ in 0..100_000 {
        let value = random.random::<f64>() * 10f64.powi(random.random_range(-3..18));
        let mut text = match random.random_range(0..3) {
            0 => format!("{value}"),
            1 => format!("{:.1$}", -value, random.random_range(0..18)),
            _ => format!("{}.{}", value as u64, random.random::<u32>()),
        };
        if random.random_ratio(1, 8) {
            let at = random.random_range(0..text.len());
            text.replace_range(at..=at, ["-", ".", "/", ":", " ", "é"][at % 6]);
        }
        let padded = format!("{text},12345678");
        if let Some(value) = plain::integer(padded.as_bytes(), 0, text.len()) {
            assert_eq!(Ok(value), text.parse());
        }
        if let Some(value) = plain::double(padded.as_bytes(), 0, text.len(), b'.') {
            assert_eq!(
                Ok(value.to_bits()),
                text.parse().map(f64::to_bits),
                "{text}"
            );
            let places = text.split_once('.').map_or(0, |it| it.1.len());
            assert_eq!(format!("{value:.places$}"), text.trim_end_matches('.'));
            answered += 1;
        }
    }
    assert!(answered > 50_000, "{answered}");
}

#[test]
fn the_quick_parser_of_timestamps_agrees_with_the_full_one() {
    let (options, mut random) = (options(&[]), StdRng::seed_from_u64(10));
    let micros = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None);
    let mut answered = 0;
    for _ in 0..20_000 {
        let mut text = b"2024-02-28 23:59:59.123456,12345678".to_vec();
        let end = random.random_range(18..=26);
        text[random.random_range(0..end)] = b"0123456789-:. T="[random.random_range(0..16)];
        text[end] = b',';
        let text = String::from_utf8(text).unwrap();
        let builder = || Builder::new(&micros, Spelling::default(), false, &options, 1);
        let (mut quick, mut full) = (builder(), builder());
        if quick.push_plain(&text, [(0, end)].into_iter()) == 1 {
            assert!(full.push(&text[..end]), "{text}");
            assert_eq!(&quick.finish(), &full.finish(), "{text}");
            answered += 1;
        }
    }
    assert!(answered > 2000, "{answered}");
}
