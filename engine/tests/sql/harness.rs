//! An engine over a temporary folder. In SQL, `{dir}` stands for that folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use futures::future::join_all;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;
use tokio::runtime::Handle;
use trawl_cluster::{Coordinator, Peers, Worker};
use trawl_engine::distributed::Executor;
use trawl_engine::{Config, Engine, Error, Live, Result, Rows, Session, statements};
use trawl_server::{Server, Token};

/// Only bounds how long a leak takes to be reported.
const PATIENCE: Duration = Duration::from_secs(60);

/// With this variable, the URLs of running workers, every scan of every test goes to them.
const WORKERS: &str = "TRAWL_TEST_WORKERS";
const MIN_SCAN_BYTES: &str = "cluster.min-scan-bytes";

/// Of those workers, or else of three in this process. It outlives each test's runtime.
static CLUSTER: LazyLock<Arc<dyn Executor>> = LazyLock::new(|| {
    let (sender, receiver) = std::sync::mpsc::channel();
    let coordinate = async move {
        let token = std::env::var("TRAWL_CLUSTER_TOKEN").unwrap_or("for-tests".into());
        let peers = Peers::new(Token::new(&token).unwrap(), None).unwrap();
        let workers = match std::env::var(WORKERS) {
            Ok(urls) => urls.split(',').map(str::to_owned).collect(),
            Err(_) => join_all([&peers; 3].map(start_worker)).await,
        };
        let coordinator = Coordinator::start(peers, &workers, &["/".into()]).await;
        let coordinator: Arc<dyn Executor> = Arc::new(coordinator.unwrap());
        for node in coordinator.nodes(None).await {
            assert_eq!(node.fault, None, "{}", node.url);
        }
        sender.send(coordinator).unwrap();
        std::future::pending::<()>().await
    };
    std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(coordinate));
    receiver.recv().unwrap()
});

async fn start_worker(peers: &Peers) -> String {
    let server = Server::bind_worker("127.0.0.1:0", None).await.unwrap();
    let (url, engine) = (server.url(), Engine::new(Config::default()).unwrap());
    let worker = Worker::start(engine, peers.clone(), Handle::current());
    tokio::spawn(async move { worker.serve(server).await });
    url
}

pub struct Lake {
    pub engine: Engine,
    pub session: Session,
    dir: TempDir,
}

/// From [`Lake::alone`].
#[must_use]
pub struct Alone<'a>(&'a Lake);

impl Drop for Alone<'_> {
    fn drop(&mut self) {
        self.0.session.set(MIN_SCAN_BYTES, "0").unwrap();
    }
}

impl Lake {
    pub fn new() -> Self {
        Self::with_config(Config::default())
    }

    pub fn with_config(config: Config) -> Self {
        let executor = std::env::var_os(WORKERS).map(|_| CLUSTER.clone());
        Self::of(Config { executor, ..config })
    }

    /// One that has workers in every run of the tests.
    pub fn with_workers() -> Self {
        Self::of(Config {
            executor: Some(CLUSTER.clone()),
            ..Config::default()
        })
    }

    fn of(config: Config) -> Self {
        let (dir, has_workers) = (TempDir::new().unwrap(), config.executor.is_some());
        let engine = Engine::new(Config {
            home: Some(dir.path().join("_home")),
            ..config
        })
        .unwrap();
        let session = engine.local_session();
        if has_workers {
            session.set(MIN_SCAN_BYTES, "0").unwrap();
        }
        Self {
            session,
            engine,
            dir,
        }
    }

    /// Keeps queries from any workers while it is held: for assertions about one process's own
    /// requests, figures or memory.
    pub fn alone(&self) -> Alone<'_> {
        self.session.set(MIN_SCAN_BYTES, "1000 GB").unwrap();
        Alone(self)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes `batch` as a Parquet file, in place of any file of that name.
    pub fn write(&self, name: &str, batch: &RecordBatch) {
        self.write_with(name, batch, WriterProperties::default());
    }

    pub fn write_with(&self, name: &str, batch: &RecordBatch, properties: WriterProperties) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::create(path).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
    }

    /// Writes the result of `sql` as a Parquet file.
    pub async fn write_sql(&self, name: &str, sql: &str) {
        self.write(name, &self.batch(sql).await);
    }

    /// Runs all but the last statement of `sql`, and returns the last one's rows unpolled.
    pub async fn start(&self, sql: &str) -> Result<Rows> {
        let sql = sql.replace("{dir}", self.dir.path().to_str().unwrap());
        let mut last: Option<Rows> = None;
        for statement in statements(&sql) {
            if let Some(rows) = last {
                rows.try_collect::<Vec<_>>().await?;
            }
            last = Some(self.session.execute(&statement?).await?);
        }
        Ok(last.expect("there is a statement"))
    }

    /// Runs `sql` to its end, and asserts that it left nothing behind.
    pub async fn try_batch(&self, sql: &str) -> Result<RecordBatch> {
        let result = async {
            let rows = self.start(sql).await?;
            let schema = rows.schema();
            let batches: Vec<_> = rows.try_collect().await?;
            Ok(concat_batches(&schema, &batches).unwrap())
        };
        let result = result.await;
        self.assert_idle().await;
        result
    }

    pub async fn batch(&self, sql: &str) -> RecordBatch {
        self.try_batch(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))
    }

    /// Each row as its values joined by `|`, with NULL spelt out.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        lines(&self.batch(sql).await)
    }

    pub async fn expect(&self, sql: &str, rows: &[&str]) {
        assert_eq!(self.rows(sql).await, rows, "{sql}");
    }

    pub async fn columns(&self, sql: &str) -> Vec<String> {
        self.batch(sql)
            .await
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect()
    }

    /// The last figure called `name` that `EXPLAIN ANALYZE` gives for `sql`.
    pub async fn figure(&self, sql: &str, name: &str) -> f64 {
        let plan = self
            .rows(&format!("explain analyze {sql}"))
            .await
            .join("\n");
        let label = |before: &str| format!("{before}{name}=");
        let (_, rest) = (plan
            .rsplit_once(&label(" "))
            .or_else(|| plan.rsplit_once(&label("["))))
        .unwrap_or_else(|| panic!("no {name} in:\n{plan}"));
        let figure = rest.split([',', ']', '\n']).next().unwrap();
        figure
            .parse()
            .unwrap_or_else(|_| panic!("{name} is {figure}"))
    }

    /// Asserts that `sql` fails with a message that holds each of `words`.
    pub async fn refused(&self, sql: &str, words: &[&str]) -> Error {
        let error = match self.try_batch(sql).await {
            Ok(batch) => panic!("{sql}\nwas answered: {:?}", lines(&batch)),
            Err(error) => error,
        };
        for word in words {
            assert!(
                error.to_string().contains(word),
                "{sql}\nlacks {word:?} in: {error}"
            );
        }
        error
    }

    /// Waits for aborted tasks to unwind, and asserts that no query, usage or byte is then held.
    pub async fn assert_idle(&self) {
        let held = || (self.engine.live(), self.engine.reserved_bytes());
        let started = Instant::now();
        while held() != (Live::default(), 0) && started.elapsed() < PATIENCE {
            tokio::task::yield_now().await;
        }
        assert_eq!(held(), (Live::default(), 0));
    }
}

/// Every file under `root`, by its path within it.
pub fn files_under(root: impl AsRef<Path>) -> Vec<(String, Vec<u8>)> {
    let root = root.as_ref().to_owned();
    let (mut paths, mut files) = (vec![root.clone()], Vec::new());
    while let Some(path) = paths.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let within = path.strip_prefix(&root).unwrap().to_str().unwrap();
                files.push((within.to_owned(), std::fs::read(&path).unwrap()));
            }
        }
    }
    files.sort();
    files
}

pub fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
        .collect();
    let line = |row| {
        columns
            .iter()
            .map(|column| column.value(row).to_string())
            .collect::<Vec<_>>()
            .join("|")
    };
    (0..batch.num_rows()).map(line).collect()
}
