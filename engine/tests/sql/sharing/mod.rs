//! One engine with several users.

mod limits;
mod readers;
mod stopping;
mod system;
mod users;
mod writing;

use futures::TryStreamExt;
use trawl_engine::{Config, Error, ErrorKind, Grant, Result, Rows, Session, statements};

use crate::harness::{Lake, lines};

/// Has more rows than any test reads.
const ENDLESS: &str = "from range(1000000000000)";

/// A server that allows `{dir}/data`. Ann is granted the catalog `lake`; nobody is granted `vault`.
struct Team {
    lake: Lake,
    admin: Client,
    ann: Client,
}

#[derive(Clone)]
struct Client {
    session: Session,
    dir: String,
}

impl Team {
    async fn new() -> Self {
        Self::with(Config::default(), &[]).await
    }

    async fn with(config: Config, also_allowed: &[String]) -> Self {
        let lake = Lake::with_config(config);
        for (folder, n) in [
            ("data", 1),
            ("data2", 2),
            ("lake/db/t", 3),
            ("vault/db/pay", 4),
        ] {
            lake.write_sql(&format!("{folder}/0.parquet"), &format!("select {n} n"))
                .await;
        }
        let dir = lake
            .path("")
            .to_str()
            .unwrap()
            .trim_end_matches('/')
            .to_owned();
        let allow = [&[format!("{dir}/data")], also_allowed].concat();
        let grant = Grant::prefixes(&allow, &[lake.engine.home().path().to_owned()]);
        let session = lake.engine.server_session(grant.unwrap());
        let admin = Client { session, dir };
        let setup = "create catalog lake properties ('type' = 'files', 'warehouse' = '{dir}/lake'); \
            create catalog vault properties ('type' = 'files', 'warehouse' = '{dir}/vault'); \
            create user ann password 'CANARY'; grant select on catalog lake to ann";
        admin.expect(setup, &[]).await;
        let mut team = Self {
            ann: admin.clone(),
            lake,
            admin,
        };
        team.ann = team.sign_in("ann", "CANARY").await.unwrap();
        team
    }

    async fn sign_in(&self, name: &str, password: &str) -> Result<Client> {
        let user = self
            .lake
            .engine
            .authenticate(name, &password.into())
            .await?;
        let (session, dir) = (self.admin.session.fork_as(&user), self.admin.dir.clone());
        Ok(Client { session, dir })
    }
}

impl Client {
    /// Only the last statement of `sql` may be a query. Its rows are not polled.
    async fn start(&self, sql: &str) -> Result<Rows> {
        let mut last = None;
        for statement in statements(&sql.replace("{dir}", &self.dir)) {
            last = Some(self.session.execute(&statement?).await?);
        }
        Ok(last.unwrap())
    }

    async fn rows(&self, sql: &str) -> Result<Vec<String>> {
        let batches: Vec<_> = self.start(sql).await?.try_collect().await?;
        Ok(batches.iter().flat_map(lines).collect())
    }

    async fn expect(&self, sql: &str, rows: &[&str]) {
        let found = self.rows(sql).await;
        assert_eq!(
            found.unwrap_or_else(|error| panic!("{sql}: {error}")),
            rows,
            "{sql}"
        );
    }

    async fn refused(&self, sql: &str, kind: ErrorKind) -> Error {
        let error = self.rows(sql).await.expect_err(sql);
        assert_eq!(error.kind(), kind, "{sql}: {error}");
        error
    }
}
