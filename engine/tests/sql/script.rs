//! What a shell asks of SQL text: its statements, its secrets, and the places of its faults.

use trawl_engine::{is_complete, redact, split, statements};

use crate::harness::Lake;

#[test]
fn a_semicolon_ends_a_statement_only_outside_quotes_and_comments() {
    let sql = "-- é;\nselect 'é;' ;; /* ; */ from t\r\n; select 'open; 1";
    let parts: Vec<_> = split(sql).into_iter().map(|bytes| &sql[bytes]).collect();
    assert_eq!(parts, ["select 'é;'", "from t", "select 'open; 1"]);
    for (sql, is_it) in [
        ("select 1; -- done", true),
        ("select 1; select", false),
        ("select 1 -- ;", false),
        ("select 1; select ';", false),
        ("select 1; /* ;", false),
        ("", false),
    ] {
        assert_eq!(is_complete(sql), is_it, "{sql}");
    }
}

#[test]
fn a_redacted_text_has_no_secret_and_moves_nothing() {
    for sql in [
        "from read_files('s3://b/k', 's3.secret-key' => 'hunter2') x",
        "form read_files('s3://b/k', 's3.secret-key' => 'hunter2') x",
        "from read_files('s3://b/k', 's3.secret-key' => hunter2; hunter2) x",
        "from read_files('s3://b/k', 's3.secret-key => 'hunter2') x",
        "from 'https://me:hunter2@host/a?sig=hunter2' x",
        "create user ann password 'hunter2'; select 1 x",
        "create user ann pasword 'hunter2' x",
        "create catalog c properties ('type' = 'paimon', 's3.secret-key' = 'hunter2'); select 1 x",
        "create secret (type s3, key_id 'hunter2', secret 'hunter2'); select 1 x",
        "copy (select 1) to 's3://b/a.csv' ('s3.secret-key' 'hunter2'); select 1 x",
        "set s3_secret_access_key = 'hunter2'; select 1 x",
        "-- create user ann password 'hunter2'\nselect 1 x",
        "alter user ann password 'hunter2",
    ] {
        let shown = redact(sql);
        assert!(!shown.contains("hunter2"), "{shown}");
        assert_eq!(shown.len(), sql.len(), "{shown}");
    }
    for sql in [
        "SELECT password,  'é' -- why\n  FROM 's3://b/k' WHERE token = 'abc';",
        "create view v as select 'a', 1; selct 'b', 2",
    ] {
        assert_eq!(redact(sql), sql);
    }
}

#[test]
fn named_parameters_are_numbered_as_they_first_appear() {
    let statement = statements("select $b, $a, $B").next().unwrap().unwrap();
    assert_eq!(statement.parameter_names(), ["b", "a"]);
    assert_eq!(statement.parameters(), 2);
}

#[tokio::test]
async fn an_error_has_the_place_of_its_cause() {
    let lake = Lake::new();
    for (sql, cause) in [
        ("select 1;\nselect 'é' form t", "t"),
        ("select 1 +\n  rnge from range(1)", "rnge"),
        (
            "select (select a from (select 1 a)), r.a from range(1) r(x)",
            "r.a",
        ),
        (
            "select range from range(1), range(1) where range > 0",
            "range",
        ),
        ("select * exclude (nope) from range(1)", "nope"),
        ("select uper('a')", "uper"),
        ("select 1 + lag() over ()", "lag"),
        ("select 1::integr", "integr"),
        ("with c as (select 1) from c, main.nope", "main.nope"),
        ("from read_parqet('a')", "read_parqet"),
        ("from read_files('a', filenam => true)", "filenam"),
        ("from range(1) with ordinality", "ordinality"),
    ] {
        let error = lake.refused(sql, &[]).await;
        let at = error.place().unwrap_or_else(|| panic!("{sql}: {error}"));
        let line = sql.lines().nth(at.line as usize - 1).unwrap();
        let found = line.chars().skip(at.column as usize - 1);
        let found: String = found.take(at.length as usize).collect();
        assert_eq!(found, cause, "{sql}: {error}");
    }
}

#[tokio::test]
async fn no_error_quotes_the_password_in_a_url() {
    let lake = Lake::new();
    for sql in [
        "'@'::int",
        "'@' = current_date",
        "\"@\"",
        "\"@\"(1)",
        "1::\"@\"",
    ] {
        let sql = format!("select {}", sql.replace('@', "https://me:hunter2@host/a"));
        let error = lake.refused(&sql, &["host"]).await;
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_fault_in_a_view_has_no_place() {
    let lake = Lake::new();
    lake.write_sql("t.parquet", "select 1 a").await;
    lake.rows("create view v as select a from '{dir}/t.parquet'")
        .await;
    lake.write_sql("t.parquet", "select 1 b").await;
    let error = lake.refused("select a from v", &["view", "column a"]).await;
    assert_eq!(error.place(), None);
}
