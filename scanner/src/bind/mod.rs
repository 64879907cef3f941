//! Binding: fixes each relation's files, their versions and its schema for one attempt.
//!
//! DataFusion wants a schema before it plans filters, yet filters decide which files give the schema.
//! So a statement is planned against a provisional schema, the files that this plan asks for are
//! bound, and it is planned again until the schema stands still.

mod columns;
mod demand;
mod relation;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::future::try_join_all;

use self::demand::Outline;
use self::relation::{Basis, Relation};
use crate::error::external;
use crate::storage::File;
use crate::{RelationSpec, ScanContext, Scanner};

/// Plans that may change the schema before every file is bound instead.
const MAX_ROUNDS: usize = 4;

/// Turns one table for each relation into an optimized logical plan.
pub type Planner<'a> = dyn Fn(&[Arc<dyn TableProvider>]) -> Result<LogicalPlan> + Sync + 'a;

pub struct Bound {
    pub plan: LogicalPlan,
    pub files: Vec<File>,
    pub warnings: Vec<String>,
}

impl Scanner {
    /// Binds `specs`, registering a resource for each with the attempt. `plan` may be called several
    /// times. Dropping the future stops every listing and read.
    ///
    /// # Errors
    /// If a path matches nothing, a needed footer cannot be read, or `plan` fails on the schema of
    /// every file.
    pub async fn bind(
        &self,
        context: &ScanContext,
        state: &SessionState,
        specs: Vec<RelationSpec>,
        plan: &Planner<'_>,
    ) -> Result<Bound> {
        let opening = specs
            .into_iter()
            .map(|spec| Relation::open(self, context, state, spec));
        let mut relations = try_join_all(opening).await.map_err(external)?;
        let mut rounds = 0;
        let (plan, outline) = loop {
            let tables: Vec<_> = relations
                .iter()
                .map(|relation| relation.table.clone() as _)
                .collect();
            let planned = match plan(&tables) {
                Ok(planned) => planned,
                Err(error) => {
                    let widened =
                        try_join_all(relations.iter_mut().map(|relation| relation.widen(state)))
                            .await;
                    if widened.map_err(external)?.contains(&true) {
                        continue;
                    }
                    let conflict = relations.iter().find_map(Relation::named_conflict);
                    return Err(conflict.map_or(error, |conflict| external(conflict.clone())));
                }
            };
            let outline = Outline::of(&planned)?;
            let meeting = relations.iter_mut().map(|relation| {
                let demand = outline.demand(&relation.table, &relation.keys);
                relation.meet(demand, state)
            });
            if !try_join_all(meeting)
                .await
                .map_err(external)?
                .contains(&true)
            {
                break (planned, outline);
            }
            rounds += 1;
            if rounds == MAX_ROUNDS {
                let everything = relations
                    .iter_mut()
                    .map(|relation| relation.rebase(Basis::Everything, state));
                try_join_all(everything).await.map_err(external)?;
            }
        };
        let finished = relations
            .into_iter()
            .map(|relation| relation.finish(context, outline.has_join));
        let (files, warnings): (Vec<_>, Vec<_>) = finished.unzip();
        Ok(Bound {
            plan,
            files: files.concat(),
            warnings: warnings.concat(),
        })
    }
}
