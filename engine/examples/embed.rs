//! Runs SQL inside a program: `cargo run -p trawl-engine --example embed -- 'logs/*.parquet'`.

use arrow::util::pretty::print_batches;
use futures::TryStreamExt;
use trawl_engine::{Config, Engine, ScalarValue, statements};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name some Parquet files")?;
    let path = path.replace('\'', "''");

    // One engine for the process: its sessions share the memory limit and the caches.
    let session = Engine::new(Config::default())?.local_session();

    let sql = format!("create temp view logs as from '{path}'; from logs limit $1");
    for statement in statements(&sql) {
        let statement = statement?;
        let values = vec![ScalarValue::from(5); statement.parameters()];
        // Arrow batches are computed as they are asked for, and dropping `rows` cancels the query.
        let mut rows = session.execute_with(&statement, values).await?;
        while let Some(batch) = rows.try_next().await? {
            print_batches(&[batch])?;
        }
    }
    Ok(())
}
