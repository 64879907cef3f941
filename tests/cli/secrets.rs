//! A canary goes through every statement and failure, at the most verbose log level.

use std::fs;

use trawl_scanner::testing::{Fault, Loopback, S3Server};

use crate::sandbox::Sandbox;

const CANARY: &str = "wJq7canaryXv93kPzT1secretLm0";

/// In SQL, `{keys}` are the options that reach the server, `{wrong}` the same with the canary for
/// a secret, `{store}` the same with no secret, `{host}` is its address, and `{c}` is the canary.
struct Trial {
    sandbox: Sandbox,
    s3: S3Server,
}

impl Trial {
    /// With the catalog `lake`, which has `db.t`.
    fn new() -> Self {
        let (sandbox, s3) = (Sandbox::new(), S3Server::start());
        sandbox.stdout(&[
            "-o",
            "t.parquet",
            "select id, id % 2 odd from range(9) r(id)",
        ]);
        s3.put(
            "w/db/t/0.parquet",
            fs::read(sandbox.path("t.parquet")).unwrap(),
        );
        s3.put("w/db/damaged/0.parquet", "not Parquet at all");
        fs::write(sandbox.path("key"), S3Server::SECRET_KEY).unwrap();
        let trial = Self { sandbox, s3 };
        trial.run(0, "create catalog lake properties ('type' = 'files', 'warehouse' = 's3://bucket/w', {keys})");
        trial
    }

    #[track_caller]
    fn run(&self, status: i32, sql: &str) -> String {
        self.run_with(status, &[sql])
    }

    /// All that the run printed, which must hold no secret.
    #[track_caller]
    fn run_with(&self, status: i32, args: &[&str]) -> String {
        let (endpoint, (access, secret)) = (self.s3.endpoint(), self.s3.keys());
        let store = format!("'s3.endpoint' = '{endpoint}', 's3.access-key' = '{access}'");
        let fill = |text: &&str| {
            text.replace("{keys}", &format!("{store}, 's3.secret-key' = '{secret}'"))
                .replace(
                    "{wrong}",
                    &format!("{store}, 's3.secret-key' = '{{c}}', 's3.session-token' = '{{c}}'"),
                )
                .replace("{store}", &store)
                .replace("{host}", &endpoint["http://".len()..])
                .replace("{c}", CANARY)
        };
        let mut command = self.sandbox.command(&[]);
        command.args(args.iter().map(fill));
        command.envs([
            ("RUST_LOG", "trace"),
            ("RUST_BACKTRACE", "1"),
            ("GOOD", secret),
            ("BAD", CANARY),
        ]);
        let output = command.output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        for hidden in [CANARY, secret, access, "Signature=", "AWS4-HMAC"] {
            assert!(
                !printed.to_lowercase().contains(&hidden.to_lowercase()),
                "{args:?} printed:\n{printed}"
            );
        }
        assert_eq!(
            output.status.code(),
            Some(status),
            "{args:?} printed:\n{printed}"
        );
        printed
    }

    /// Every statement that reads `relation`, which has the column `id`.
    #[track_caller]
    fn read(&self, status: i32, relation: &str) -> String {
        let forms = [
            "from @",
            "describe @",
            "explain from @",
            "explain analyze select (select max(id + 1) from @)",
        ];
        let statements = forms.map(|form| form.replace('@', relation));
        match status {
            0 => self.run(0, &statements.join(";")),
            _ => statements.map(|sql| self.run(status, &sql)).concat(),
        }
    }

    #[track_caller]
    fn list_everything(&self) -> String {
        let tables = ["schemata", "tables", "columns", "views"]
            .map(|table| format!("from information_schema.{table};"));
        self.run(
            0,
            &format!("{} show catalogs; from system.options", tables.concat()),
        )
    }
}

#[test]
fn no_statement_that_succeeds_shows_a_secret() {
    let trial = Trial::new();
    trial.run(
        0,
        "create external table e location 's3://bucket/w/db/t' options ({keys});
         create external table by_file location 's3://bucket/w/db/t' options ({store}, 's3.secret-key' = '${file:key}');
         create view v as from /* {c} */ read_files('s3://bucket/w/db/t', {keys});
         create view w as from lake.db.t@options({store}, \"S3.Secret-Key\" => '${env:GOOD}') -- {c}",
    );
    for relation in [
        "lake.db.t",
        "lake.db.t@options({keys})",
        "e",
        "by_file",
        "v",
        "w",
    ] {
        trial.read(0, relation);
    }
    let shown = trial.run(
        0,
        "show create catalog lake; show create table e; show create table lake.db.t; show create view v; show create view w;
         describe catalog lake; use lake.db; show databases; show tables; alter catalog lake set properties ('s3.secret-key' = '${env:GOOD}');
         show create catalog lake; alter table local.main.e set options ({wrong}); show create table local.main.e",
    );
    assert_eq!(
        shown.matches("'s3.secret-key' = '***'").count(),
        5,
        "{shown}"
    );
    assert!(
        trial
            .list_everything()
            .contains("read_files('s3://bucket/w/db/t'")
    );
    trial.run(0, "alter view v rename to x; drop view x; drop table e; alter catalog lake rename to sea; drop catalog sea");
}

#[test]
fn a_scans_debug_line_is_its_batch_size_and_number_of_fields() {
    let printed = Trial::new().run(
        0,
        "select sum(odd) from lake.db.t@options({keys}, 'read.batch-size' = '5')",
    );
    let logged: Vec<_> = printed
        .lines()
        .filter(|line| line.contains("DEBUG"))
        .collect();
    assert!(
        matches!(logged[..], [line] if line.ends_with(": scan batch_size=5 fields=1")),
        "{printed}"
    );
}

#[test]
fn no_mistyped_statement_shows_a_secret() {
    let trial = Trial::new();
    trial.run(0, "create external table e location 's3://bucket/w/db/t'");
    for place in [
        "create catalog c properties ('type' = 'files', 'warehouse' = 'w', @)",
        "alter catalog lake set properties (@)",
        "create external table x location 'x' options (@)",
        "alter table e set options (@)",
        "from lake.db.t@options(@)",
        "create view v as from read_files('s3://bucket/w/db/t', @)",
    ] {
        for mistake in [
            "'s3.secrte-key' = '{c}'",
            "'password' = '{c}'",
            "'{c}' = 's3.secret-key'",
            "'s3.secret-key = {c}' = ''",
            "'read.batch-size' = '{c}'",
            "'s3.endpoint' = '{c}'",
            "'s3.secret-key' = '{c}', 's3.secret-key' = '{c}'",
            "'s3.secret-key' '{c}'",
            "'s3.secret-key' = {c}",
            "'s3.secret-key' = \"{c}\"",
            "'s3.secret-key' = '{c}",
            "'s3.secret-key = '{c}', 's3.region = 'r'",
            "'s3.secret-key' = 'x') {c} {c} (",
            "'azure.account-key' '{c}'",
            "'azure.connection-string' = AccountKey={c}",
            "'gcs.service-account-key' = '{c}'",
        ] {
            trial.run(1, &place.replace("@)", &format!("{mistake})")));
        }
    }
    for sql in [
        "alter catalog lake unset properties ('{c}')",
        "alter catalog lake unset properties ('s3.secret-key' = '{c}')",
        "alter catalog lake set properties ('type' = '{c}')",
        "alter catalog lake set properties ('test-connection' = '{c}')",
        "alter catalog lake set properties ('s3.secret-key' = '${vault:{c}}')",
        "alter catalog lake set properties ('table-option.read.batch-size' = '${env:BAD}')",
        "alter catalog nowhere set properties ({wrong})",
        "create catalog lake properties ({wrong})",
        "create catalog '{c}' properties ({wrong})",
        "creat catalog c properties ({wrong})",
        "explain alter catalog lake set properties ({wrong})",
        "select id@options({wrong}) from lake.db.t",
        "select nothing from lake.db.t@options({keys})",
        "from lake.db.t x@options({wrong})",
        "set s3.secret-key = '{c}'",
    ] {
        trial.run(1, sql);
    }
    let sql = "alter catalog lake set properties ({wrong})";
    for args in [
        &["select 1", sql][..],
        &["-f", sql],
        &["--format", sql],
        &["--memory-limit", sql],
        &["serve", sql],
    ] {
        trial.run_with(2, args);
    }
}

#[test]
fn no_refusal_or_failure_of_a_store_shows_a_secret() {
    let trial = Trial::new();
    let unchecked = "'type' = 'files', 'warehouse' = 's3://bucket/w', 'test-connection' = 'false'";
    trial.run(
        0,
        &format!(
            "create catalog wrong properties ({unchecked}, {{wrong}});
             create external table e location 's3://bucket/w/db/t' options ({{store}}, 's3.secret-key' = '${{env:BAD}}')"
        ),
    );
    for relation in [
        "wrong.db.t",
        "e",
        "lake.db.t@options({wrong})",
        "lake.db.damaged",
        "lake.db.missing",
    ] {
        trial.read(1, relation);
    }
    for sql in [
        "alter catalog lake set properties ({wrong})",
        "create catalog c properties ('type' = 'files', 'warehouse' = 's3://bucket/w', {wrong})",
        "create view v as from read_files('s3://bucket/w/db/t', {wrong})",
        "show tables from wrong.db",
        "use wrong.db",
    ] {
        assert!(trial.run(1, sql).contains("access denied"), "{sql}");
    }
    assert!(
        trial
            .list_everything()
            .contains("left out of information_schema")
    );

    // A store may echo what it was sent, in a listing or a read, and in an error worth a retry.
    let (access, secret) = trial.s3.keys();
    let echo =
        |code| format!("<Code>{code}</Code><Message>{access} signed with {secret}</Message>");
    for is_listing in [true, false] {
        for (fault, status) in [
            (Fault::Status(403, echo("SignatureDoesNotMatch")), 1),
            (Fault::Status(400, echo("InvalidRequest")), 1),
            (Fault::Status(503, echo("SlowDown")), 0),
            (Fault::Reset, 0),
            (Fault::CutBody(10), 0),
        ] {
            trial
                .s3
                .inject(move |request| request.is_listing == is_listing, fault);
            trial.run(status, "from lake.db.t");
        }
    }
    let _silence = trial.s3.hold(|_| true);
    assert!(
        trial
            .run(
                1,
                "set query.timeout = '100ms'; alter catalog lake set properties ({keys})"
            )
            .contains("timed out")
    );
}

#[test]
fn no_password_or_signature_in_a_url_is_shown() {
    let trial = Trial::new();
    let bytes = fs::read(trial.sandbox.path("t.parquet")).unwrap();
    let web =
        Loopback::start(move |_| std::future::ready(Ok(http::Response::new(bytes.clone().into()))));
    let signed = format!(
        "{}/t.parquet?X-Amz-Signature={{c}}",
        web.url().replace("://", "://user:{c}@")
    );
    let sql = format!(
        "create external table e location '{signed}'; create view v as from '{signed}'; show create table e; show create view v"
    );
    assert_eq!(trial.run(0, &sql).matches("://***@").count(), 2);
    for relation in [
        "e",
        "v",
        &format!("read_files('{signed}', filename => true)"),
    ] {
        trial.read(0, relation);
    }
    for url in [
        "http://user:{c}@{host}/bucket/x?X-Amz-Signature={c}",
        "s3://key:{c}@bucket/w",
        "ftp://user:{c}@{host}/x",
    ] {
        let catalog = format!(
            "create catalog c properties ('type' = 'files', 'warehouse' = '{url}', {{keys}}"
        );
        trial.run(1, &format!("{catalog})"));
        let sql = format!(
            "{catalog}, 'test-connection' = 'false'); create external table c.db.e location '{url}';
             show create catalog c; show create table c.db.e"
        );
        trial.run(0, &sql);
        for relation in [
            "c.db.t",
            "c.db.e",
            &format!("\"{url}\""),
            &format!("c.db.\"{url}\""),
        ] {
            trial.run(1, &format!("from {relation}"));
        }
        trial.run(1, &format!("use \"{url}\""));
        trial.run(
            1,
            &format!("alter catalog lake set properties ('s3.endpoint' = '{url}')"),
        );
        trial.list_everything();
        trial.run(0, "drop catalog c");
    }
}
