//! Queries that read only `pg_catalog`, or call only its functions.
//!
//! They are in PostgreSQL's dialect, so the engine never sees them. One is `recognize`d, and
//! `rewrite` turns it into what DataFusion can plan; `prune` drops the parts that ask about things
//! that Trawl never has. It runs in a context of its own, which holds only `tables` and `functions`
//! made from the `objects` that the user's own session lists. `narrow` finds whose columns it needs.

mod functions;
mod narrow;
mod objects;
mod prune;
mod recognize;
mod rewrite;
mod tables;
mod tree;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::context::{SQLOptions, SessionConfig, SessionContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Query};
use trawl_engine::distributed::from_datafusion;
use trawl_engine::{Error, Nesting, Result, ScalarValue, Session};

use self::objects::Objects;
use self::recognize::Mentions;
use super::cursor::Source;
use super::settings::VERSION;

/// These make large values from small ones, while planning too, where memory is not counted.
const WITHHELD: [&str; 7] = [
    "array_repeat",
    "array_resize",
    "generate_series",
    "lpad",
    "range",
    "repeat",
    "rpad",
];

/// These tables are small, and should sort under a small memory limit.
const SORT_RESERVE_BYTES: usize = 256 << 10;

/// What a query can ask about its own connection.
pub(super) struct Surroundings {
    pub session: Session,
    pub catalog: String,
    pub database: String,
    pub pid: i32,
    pub settings: BTreeMap<&'static str, String>,
}

pub(super) struct Lookup {
    sql: String,
    query: Box<Query>,
    nesting: Nesting,
    pub parameters: usize,
}

impl Lookup {
    /// Lists nothing.
    pub async fn describe(&self, at: Surroundings, values: Vec<ScalarValue>) -> Result<SchemaRef> {
        let (query, mentions) = self.rewritten(&at, &values)?;
        let plan = self.plan(query, &mentions, Objects::none(at)).await?;
        Ok(as_named(&plan.schema()))
    }

    /// The rows, and what could not be listed.
    pub async fn execute(
        &self,
        at: Surroundings,
        values: Vec<ScalarValue>,
    ) -> Result<(Source, Vec<String>)> {
        let (session, mut warnings) = (at.session.clone(), Vec::new());
        let planning = async {
            let (query, mentions) = self.rewritten(&at, &values)?;
            let mut objects = Objects::list(at, &mentions).await?;
            if mentions.reads("pg_attribute") {
                let wanted = self.nesting.with_stack(|| narrow::tables(&query, &objects));
                objects.describe(wanted).await?;
            }
            warnings = std::mem::take(&mut objects.warnings);
            self.plan(query, &mentions, objects).await
        };
        let mut source = Source::of_rows(
            session
                .execute_foreign(&self.sql, Box::pin(planning))
                .await?,
        );
        source.schema = as_named(&source.schema);
        Ok((source, warnings))
    }

    fn rewritten(
        &self,
        at: &Surroundings,
        values: &[ScalarValue],
    ) -> Result<(Box<Query>, Mentions)> {
        if values.len() != self.parameters {
            let (wanted, given) = (self.parameters, values.len());
            return Err(Error::invalid(format!(
                "the statement takes {wanted} parameters, but was given {given}"
            )));
        }
        Ok(self.nesting.with_stack(|| {
            let mut query = self.query.clone();
            rewrite::query(&mut query, at, values);
            let mentions = Mentions::of(&query);
            (query, mentions)
        }))
    }

    async fn plan(
        &self,
        query: Box<Query>,
        mentions: &Mentions,
        objects: Objects,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let zone = objects.at.session.setting("timezone")?;
        let config = (SessionConfig::new().with_target_partitions(1))
            .with_sort_spill_reservation_bytes(SORT_RESERVE_BYTES)
            .set_str("datafusion.execution.time_zone", &zone)
            .set_str("datafusion.sql_parser.dialect", "postgresql")
            .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false);
        let context = SessionContext::new_with_config(config);
        for name in WITHHELD {
            context.deregister_udf(name);
        }
        tables::register(&context, mentions, &objects)?;
        functions::register(&context, objects);
        let mut planning = pin!(async move {
            let state = context.state();
            let statement = Statement::Statement(Box::new(ast::Statement::Query(query)));
            let plan = state.statement_to_plan(statement).await?;
            let only_queries = SQLOptions::new()
                .with_allow_ddl(false)
                .with_allow_dml(false);
            only_queries.verify_plan(&plan)?;
            state.create_physical_plan(&plan).await
        });
        let nesting = self.nesting;
        std::future::poll_fn(|task| nesting.with_stack(|| planning.as_mut().poll(task)))
            .await
            .map_err(from_datafusion)
    }
}

/// Without what made each name unique.
fn as_named(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| {
        let name = field.name().split(rewrite::UNIQUE).next();
        Field::new(name.unwrap_or_default(), field.data_type().clone(), true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
