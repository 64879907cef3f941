//! What the values become.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, TimeUnit};
use serde_json::{Value, json};

use super::{File, WHOLE, read};
use crate::json::shape::{map_entries, map_pair};

/// The type and the values of the column `a`, which has these values.
fn column(values: &[&str]) -> (DataType, Value) {
    let lines: Vec<_> = values.iter().map(|it| format!("{{\"a\":{it}}}")).collect();
    let (columns, rows) = read(&lines.join("\n"), &[]).unwrap();
    let values = rows.as_array().unwrap().iter().map(|row| row["a"].clone());
    (columns[0].data_type.clone(), values.collect())
}

fn names(text: &str, arguments: &[(&str, &str)]) -> Vec<String> {
    let (columns, _) = read(text, arguments).unwrap();
    columns.into_iter().map(|it| it.name).collect()
}

fn wide(keys: usize, value: impl Fn(usize) -> &'static str) -> String {
    let members = (0..keys).map(|key| format!("\"k{key}\":{}", value(key)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

#[test]
fn every_layout_gives_the_same_rows() {
    for text in [
        "{\"a\":1}\n{\"a\":2}",
        "\r\n{\"a\":1}\r\n\r\n \t\r\n{\"a\":2}\r\n\r\n",
        "{\"a\":1}\r{\"a\":2}\r",
        "{\"a\":1}{\"a\":2}",
        "{\n  \"a\": 1\n}\n{\n  \"a\"\n:\n2\n}\n",
        "[{\"a\":1},{\"a\":2}]",
        " [\n {\"a\": 1}\n ,\n {\"\\u0061\": 2}\n]\n\n",
    ] {
        let (_, rows) = read(text, &[]).unwrap();
        assert_eq!(rows, json!([{"a": 1}, {"a": 2}]), "{text}");
    }
    for empty in ["", " \n", "[]", "[\n]\n"] {
        assert_eq!(read(empty, &[]).unwrap().1, json!([]));
    }
}

#[test]
fn values_that_are_not_objects_are_one_column() {
    let rows = |text, arguments| read(text, arguments).unwrap().1;
    assert_eq!(
        rows("[null,12]", &[]),
        json!([{"json": null}, {"json": 12}])
    );
    assert_eq!(rows("[1]\n[]", &[]), json!([{"json": [1]}, {"json": []}]));
    let whole = [("format", "unstructured")];
    assert_eq!(rows("[1,2]", &whole), json!([{"json": [1, 2]}]));
    let unpacked = [("records", "false")];
    assert_eq!(rows("{\"a\":1}", &unpacked), json!([{"json": {"a": 1}}]));
    assert_eq!(rows("null {\"a\":1}", &[]), json!([{"a": null}, {"a": 1}]));
}

#[test]
fn no_number_is_rounded() {
    let most = "9223372036854775807";
    assert_eq!(column(&[most, "-0"]), (Int64, json!([i64::MAX, 0])));
    assert_eq!(column(&["1", "2.5e1"]), (Float64, json!([1.0, 25.0])));
    let past = ["18446744073709551615", "-1"];
    assert_eq!(column(&past), (Decimal128(38, 0), json!(past)));
    let widened = json!(["9007199254740993.0", "0.5"]);
    assert_eq!(
        column(&["9007199254740993", "0.5"]),
        (Decimal128(38, 1), widened)
    );
    let long = ["0.12345678901234567890123"];
    assert_eq!(column(&long), (Decimal128(38, 23), json!(long)));
    assert_eq!(column(&["1e400"]), (Utf8View, json!(["1e400"])));
    let not_finite = column(&["\"NaN\"", "1", "-Infinity", "\"Infinity\""]);
    assert_eq!(not_finite, (Float64, json!(["NaN", 1.0, "-inf", "inf"])));
}

#[test]
fn strings_stay_strings_unless_all_are_dates_or_times() {
    for text in ["12", "true", "NaN", "", " x ", "03/04/2026", "2026-02-30"] {
        assert_eq!(column(&[&format!("{text:?}")]), (Utf8View, json!([text])));
    }
    assert_eq!(column(&["\"2026-04-03\"", "null"]).0, Date32);
    assert_eq!(column(&["\"2026-04-03\"", "\"\""]).0, Utf8View);
    assert_eq!(column(&["\"NaN\"", "\"2026-04-03\""]).0, Utf8View);
    let instant = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let (kind, values) = column(&["\"2026-04-03T12:00:00+02:00\""]);
    assert_eq!((kind, values), (instant, json!(["2026-04-03T10:00:00Z"])));
    let escaped = r#""\"\\\/\b\f\n\r\t\u00e9\ud83d\ude00\u0000""#;
    assert_eq!(column(&[escaped]).1, json!(["\"\\/\x08\x0c\n\r\té😀\0"]));
}

#[test]
fn mixed_values_are_kept_as_json() {
    let mixed = column(&["1", "\"1\"", "{ \"b\" : [true, \"\\u00e9 \\n\"] }", "null"]);
    assert_eq!(
        mixed,
        (Utf8View, json!([1, "1", {"b": [true, "é \n"]}, null]))
    );
    let (kind, values) = column(&["[{\"s\":\"1\",\"m\":1},{\"m\":\"1\"}]"]);
    let fields = ["s", "m"].map(|name| Field::new(name, Utf8, true));
    assert_eq!(
        kind,
        DataType::new_list(Struct(fields.to_vec().into()), true)
    );
    assert_eq!(values, json!([[{"s": "1", "m": 1}, {"s": null, "m": "1"}]]));
}

#[test]
fn keys_keep_their_order_their_case_and_their_repeats() {
    let text = "{\"z\":1,\"Z\":2}\n{\"a\":{\"k\":3,\"k\":4},\"z\":5,\"z\":6}";
    assert_eq!(names(text, &[]), ["z", "Z", "a", "z_1"]);
    let expected = json!([
        {"z": 1, "Z": 2, "a": null, "z_1": null},
        {"z": 5, "Z": null, "a": {"k": 3, "k_1": 4}, "z_1": 6},
    ]);
    assert_eq!(read(text, &[]).unwrap().1, expected);
}

#[test]
fn an_object_with_many_keys_of_one_kind_is_a_map() {
    assert!(matches!(column(&[&wide(200, |_| "1")]).0, Struct(_)));
    let (kind, values) = column(&[&wide(201, |_| "1"), "{}", "{\"x\":2}"]);
    assert!(matches!(kind, Map(..)));
    assert_eq!(
        [&values[0]["k200"], &values[2]],
        [&json!(1), &json!({"x": 2})]
    );
    let varied = |key: usize| if key < 250 { "1" } else { "true" };
    assert!(matches!(column(&[&wide(300, varied)]).0, Struct(_)));
    assert!(matches!(column(&[&wide(10_001, varied)]).0, Map(..)));
    assert_eq!(column(&["{}"]).1, json!([{}]));

    assert_eq!(names(&wide(300, |_| "1"), &[]).len(), 300);
    assert_eq!(names(&wide(10_001, |_| "1"), &[]), ["json"]);
}

#[test]
fn maps_of_maps_are_not_held_as_structs_while_they_are_surveyed() {
    let row = wide(720, |_| "1");
    let rows = (0..720).map(|key| format!("\"{key}\":{row}"));
    let text = format!("{{\"a\":{{{}}}}}", rows.collect::<Vec<_>>().join(","));
    let request = File::open(&text, &[], WHOLE).unwrap().request().unwrap();
    let map_of = |values| Map(map_entries(map_pair(values)), false);
    assert_eq!(request.columns[0].data_type, map_of(map_of(Int64)));
}

#[test]
fn values_below_the_maximum_depth_are_json() {
    let text = "{\"a\":{\"b\":\"x\"}}";
    for (depth, name, verbatim) in [
        ("0", "json", 1),
        ("1", "a", 1),
        ("2", "a", 1),
        ("3", "a", 0),
    ] {
        let (columns, _) = read(text, &[("maximum_depth", depth)]).unwrap();
        assert_eq!(
            (&*columns[0].name, columns[0].verbatim.len()),
            (name, verbatim)
        );
        assert_eq!(columns[0].data_type.is_nested(), depth > "1");
    }
    let deep = format!("{}1{}", "[".repeat(100), "]".repeat(100));
    assert_eq!(column(&[&deep]).1[0].to_string(), deep);
}

#[test]
fn a_declared_type_takes_any_value_that_spells_one() {
    let text = r#"{"n":"12","t":{"x": 1},"s":{"ID":1,"other":2}} {"n":3.0,"t":"x","late":1}"#;
    let file = File::open(text, &[], WHOLE).unwrap();
    let mut request = file.request().unwrap();
    let types = [
        Int64,
        Utf8View,
        Struct(vec![Field::new("id", Int64, true)].into()),
    ];
    request.columns.truncate(types.len());
    for (column, data_type) in request.columns.iter_mut().zip(types) {
        (column.data_type, column.is_declared) = (data_type, true);
        column.verbatim.clear();
    }
    (request.known, request.own) = (None, Vec::new());
    let expected = [
        json!({"n": 12, "t": "{\"x\":1}", "s": {"id": 1}}),
        json!({"n": 3, "t": "x", "s": null}),
    ];
    assert_eq!(file.rows(&request).unwrap(), expected);
}
