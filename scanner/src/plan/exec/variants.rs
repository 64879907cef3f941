//! The same scan, reshaped for the operator above it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;

use super::{Expr, ScanExec};
use crate::descriptor::ProjectedField;
use crate::error::{ended, external};
use crate::run::as_field;

impl ScanExec {
    pub(in crate::plan) fn in_order(&self) -> Self {
        self.with(|scan| {
            scan.ordered = true;
            scan.set_shape(self.schema(), 1);
        })
    }

    pub(in crate::plan) fn under_limit(&self) -> Self {
        self.with(|scan| scan.request.may_end_early = true)
    }

    pub(in crate::plan) fn not_retained(&self) -> Self {
        self.with(|scan| scan.request.retained = false)
    }

    /// This scan with the outputs `keys` as dictionaries, and where they then are; `None` unless
    /// each has few values. Those also among `kept` get a second output.
    pub(in crate::plan) fn with_dictionaries(
        &self,
        keys: &[usize],
        kept: &[usize],
    ) -> Result<Option<(Self, Vec<usize>)>> {
        if !self.files.context.shortcuts {
            return Ok(None);
        }
        let usage = self
            .files
            .resource
            .acquire()
            .map_err(|outcome| external(ended(outcome)))?;
        let has_few_values = |field: &ProjectedField| match (self.files.splits.first(), &usage.own)
        {
            (Some(first), _) => (usage.io.opened(&first.file))
                .is_some_and(|sample| sample.has_few_values(first.columns.as_deref(), field)),
            (None, Some(own)) => field.path.len() == 1 && own.has_few_values(&field.path[0]),
            (None, None) => false,
        };
        let (mut outputs, mut fields) = (
            self.request.outputs.as_ref().to_vec(),
            self.schema().fields().to_vec(),
        );
        let mut positions = Vec::new();
        for &key in keys {
            let field = as_field(&outputs[key].expr, self.columns.fields(), &self.twins);
            let Some(field) = field.filter(|field| {
                !field.data_type.is_nested() && !field.data_type.is_null() && has_few_values(field)
            }) else {
                return Ok(None);
            };
            let position = if kept.contains(&key) {
                outputs.len()
            } else {
                key
            };
            if position != key {
                outputs.push(outputs[key].clone());
                fields.push(fields[key].clone());
            }
            fields[position] = Arc::new(Field::new_dictionary(
                fields[key].name(),
                DataType::UInt32,
                field.data_type,
                true,
            ));
            positions.push(position);
        }
        let scan = self.with(|scan| {
            scan.request.outputs = outputs.into();
            scan.request.dictionaries = positions.clone();
            scan.set_schema(Arc::new(Schema::new(fields)));
        });
        Ok(Some((scan, positions)))
    }

    /// A scan of just `keys`, which are over this one's outputs, and row ids. `None` unless that
    /// decodes fewer fields.
    pub(in crate::plan) fn with_row_ids(&self, keys: &[Expr]) -> Result<Option<Self>> {
        if self.request.fetch.is_some()
            || self.ordered
            || self.files.own_splits > 0
            || !keys.iter().all(|key| self.can_evaluate(key))
        {
            return Ok(None);
        }
        let named = |key: &Expr| {
            Ok(ProjectionExpr::new(
                self.request.outputs.unproject_expr(key)?,
                fmt_sql(key.as_ref()).to_string(),
            ))
        };
        let outputs = ProjectionExprs::new(keys.iter().map(named).collect::<Result<Vec<_>>>()?);
        let mut fields = outputs.project_schema(&self.columns)?.fields().to_vec();
        fields.push(Arc::new(Field::new("row_id", DataType::UInt64, false)));
        let scan = self.with(|scan| {
            scan.request.outputs = outputs;
            scan.request.row_ids = true;
            scan.set_schema(Arc::new(Schema::new(fields)));
        });
        Ok(
            (scan.descriptor()?.projection.0.len() < self.descriptor()?.projection.0.len())
                .then_some(scan),
        )
    }

    /// The outputs of just these rows, in the order of their ids.
    pub(in crate::plan) fn only_rows(&self, ids: Arc<[u64]>) -> Self {
        self.in_order().with(|scan| {
            scan.request.filters.clear();
            scan.request.dynamic_filters.clear();
            scan.request.only_rows = Some(ids);
        })
    }
}
