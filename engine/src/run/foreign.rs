//! The life of a query that a front end planned itself.

use std::sync::Arc;

use datafusion::execution::config::SessionConfig;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use trawl_resources::Outcome;

use super::execution::Execution;
use super::{Life, Rows, during, job};
use crate::Result;
use crate::activity::Lane;
use crate::context::Context;
use crate::error::from_datafusion;

pub(crate) async fn foreign(
    life: Life,
    context: &Context,
    planning: impl Future<Output = Result<Arc<dyn ExecutionPlan>>>,
) -> Result<Rows> {
    let started = async {
        let attempt = life.query.next_attempt()?;
        let plan = during(&attempt, planning).await?;
        // Only now: planning runs queries of its own, which would wait for this one's place.
        life.record.admit(Lane::Main).await?;
        let host = job::host(context, &attempt);
        let batches = execute_stream(host.runnable(plan)?, host.task(SessionConfig::new()))
            .map_err(from_datafusion)?;
        let schema = batches.schema();
        let execution = Arc::new(Execution::new(batches.map_err(from_datafusion).boxed()));
        attempt.publish(execution.clone());
        Ok((attempt, execution, schema))
    };
    let (attempt, execution, schema) = started.await.map_err(|error| life.fail(error))?;
    life.record.deliver(0);
    let batches = stream::try_unfold((life, attempt, execution), async |run| {
        let (life, attempt, execution) = &run;
        life.record.resume();
        attempt.start();
        loop {
            match during(attempt, execution.next()).await {
                Ok(Some(batch)) if batch.num_rows() == 0 => {}
                Ok(Some(batch)) => {
                    life.record.deliver(batch.num_rows());
                    return Ok(Some((batch, run)));
                }
                Ok(None) => return life.end(Outcome::Finished).map(|()| None),
                Err(error) => return Err(life.fail(error)),
            }
        }
    });
    let mut rows = Rows::ready(None, context);
    (rows.schema, rows.batches) = (schema, batches.boxed().fuse());
    Ok(rows)
}
