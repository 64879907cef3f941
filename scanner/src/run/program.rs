//! What a scan computes: its filter and its output, over the fields that it decodes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, NullArray, RecordBatch, RecordBatchOptions, UInt64Array,
};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use trawl_resources::Share;

use super::{ScanMetrics, evaluate};
use crate::descriptor::{ProjectedField, Projection, ScanDescriptor};
use crate::filter::{Filter, JoinKeys, Values};
use crate::schema::has_twin;
use crate::storage::IoStats;

type Expr = Arc<dyn PhysicalExpr>;

/// What the plan asks of a scan, over the columns of its relation.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub outputs: ProjectionExprs,
    pub filters: Vec<Expr>,
    pub dynamic_filters: Vec<Expr>,
    pub join_keys: JoinKeys,
    pub fetch: Option<usize>,
    /// Whether a limit further up can stop the scan.
    pub may_end_early: bool,
    /// Whether an operator above may keep the batches. They then must not share larger buffers,
    /// which they would keep alive and be charged for.
    pub retained: bool,
    /// Outputs that are plain fields, to be given as dictionaries with 32-bit keys.
    pub dictionaries: Vec<usize>,
    /// Adds a last output that identifies each row to a later scan of the same splits.
    pub row_ids: bool,
    /// Reads just the rows with these ids, which ascend.
    pub only_rows: Option<Arc<[u64]>>,
}

/// A [`Request`] over the decoded fields, called inputs. Those that the output needs come first.
pub(crate) struct Compiled {
    pub projection: Projection,
    output_inputs: usize,
    outputs: Vec<Expr>,
    filters: Vec<Expr>,
    dynamic_filters: Vec<Expr>,
}

impl Request {
    pub fn new(outputs: ProjectionExprs) -> Self {
        Self {
            outputs,
            filters: Vec::new(),
            dynamic_filters: Vec::new(),
            join_keys: JoinKeys::default(),
            fetch: None,
            may_end_early: false,
            retained: true,
            dictionaries: Vec::new(),
            row_ids: false,
            only_rows: None,
        }
    }

    /// `columns` are those that the expressions index; `twins` says which differ from another only by case.
    pub fn compile(&self, columns: &Fields, twins: &[bool]) -> Result<Compiled> {
        let (mut inputs, mut by_path) = (Vec::new(), HashMap::new());
        let mut rewrite = |inputs: &mut Vec<ProjectedField>, expr: Expr| {
            let rewritten = expr.transform_down(|expr| {
                let Some(field) = as_field(&expr, columns, twins) else {
                    return Ok(Transformed::no(expr));
                };
                let input = *by_path.entry(field.path.clone()).or_insert_with(|| {
                    inputs.push(field);
                    inputs.len() - 1
                });
                let column = Arc::new(Column::new(&input.to_string(), input));
                Ok(Transformed::new(
                    column as Expr,
                    true,
                    TreeNodeRecursion::Jump,
                ))
            });
            rewritten.data()
        };
        let outputs = self
            .outputs
            .expr_iter()
            .map(|expr| rewrite(&mut inputs, expr))
            .collect::<Result<_>>()?;
        let output_inputs = inputs.len();
        let mut all = |exprs: &[Expr]| {
            exprs
                .iter()
                .map(|expr| rewrite(&mut inputs, expr.clone()))
                .collect::<Result<_>>()
        };
        let (filters, dynamic_filters) = (all(&self.filters)?, all(&self.dynamic_filters)?);
        Ok(Compiled {
            projection: Projection(inputs),
            output_inputs,
            outputs,
            filters,
            dynamic_filters,
        })
    }
}

/// The column, or the struct field inside one, that `expr` merely names.
pub(crate) fn as_field(expr: &Expr, columns: &Fields, twins: &[bool]) -> Option<ProjectedField> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        let field = columns.get(column.index())?;
        return Some(ProjectedField {
            path: vec![field.name().clone()],
            exact: twins[column.index()],
            data_type: field.data_type().clone(),
        });
    }
    let (parent, names) = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?
        .args()
        .split_first()?;
    let mut field = as_field(parent, columns, twins)?;
    for name in names {
        let name = name.downcast_ref::<Literal>()?.value().try_as_str()??;
        let DataType::Struct(children) = field.data_type else {
            return None;
        };
        field.exact |= has_twin(&children, name);
        field.data_type = children.find(name)?.1.data_type().clone();
        field.path.push(name.to_owned());
    }
    Some(field)
}

pub(crate) struct Program {
    /// The decoded fields, each named by its position.
    pub inputs: SchemaRef,
    pub filter: Filter,
    pub fetch: Option<usize>,
    pub may_end_early: bool,
    pub row_ids: bool,
    pub only_rows: Option<Arc<[u64]>>,
    pub batch_rows: usize,
    pub shortcuts: bool,
    pub memory: Share,
    pub stats: Arc<IoStats>,
    pub metrics: ScanMetrics,
    input_names: Vec<String>,
    output_inputs: Vec<usize>,
    output_input_schema: SchemaRef,
    outputs: Vec<Expr>,
    output_schema: SchemaRef,
    retained: bool,
    /// For each output, its input if it is given as a dictionary.
    dictionaries: Vec<Option<usize>>,
    /// For each input of the output, whether some output needs its plain form.
    is_expanded: Vec<bool>,
}

impl Program {
    pub fn new(
        descriptor: &ScanDescriptor,
        (request, compiled): (&Request, Compiled),
        output_schema: SchemaRef,
        (memory, stats): (Share, Arc<IoStats>),
        metrics: ScanMetrics,
    ) -> Result<Self> {
        let fields = &descriptor.projection.0;
        let input = |(at, field): (usize, &ProjectedField)| {
            Field::new(at.to_string(), field.data_type.clone(), true)
        };
        let inputs = Arc::new(Schema::new(
            fields.iter().enumerate().map(input).collect::<Fields>(),
        ));
        let output_inputs: Vec<_> = (0..compiled.output_inputs).collect();
        let as_dictionary = |(at, output): (usize, &Expr)| {
            Some(
                output
                    .downcast_ref::<Column>()
                    .filter(|_| request.dictionaries.contains(&at))?
                    .index(),
            )
        };
        let dictionaries: Vec<_> = compiled
            .outputs
            .iter()
            .enumerate()
            .map(as_dictionary)
            .collect();
        let mut is_expanded = vec![false; output_inputs.len()];
        for (output, _) in compiled
            .outputs
            .iter()
            .zip(&dictionaries)
            .filter(|(_, input)| input.is_none())
        {
            collect_columns(output)
                .iter()
                .for_each(|column| is_expanded[column.index()] = true);
        }
        let plain = |input: &usize| {
            if is_expanded[*input] {
                inputs.field(*input).clone()
            } else {
                Field::new("", DataType::Null, true)
            }
        };
        Ok(Self {
            output_input_schema: Arc::new(Schema::new(
                output_inputs.iter().map(plain).collect::<Fields>(),
            )),
            dictionaries,
            is_expanded,
            row_ids: request.row_ids,
            only_rows: request.only_rows.clone(),
            filter: Filter::new(
                inputs.clone(),
                &compiled.filters,
                compiled.dynamic_filters,
                request.join_keys.clone(),
            )?,
            fetch: request.fetch,
            may_end_early: request.may_end_early,
            batch_rows: descriptor.options.batch_size(),
            shortcuts: descriptor.shortcuts,
            input_names: fields.iter().map(|field| field.path.join(".")).collect(),

            outputs: compiled.outputs,
            retained: request.retained,
            output_inputs,
            output_schema,
            inputs,
            memory,
            stats,
            metrics,
        })
    }

    pub fn input_name(&self, input: usize) -> &str {
        &self.input_names[input]
    }

    pub fn output_inputs(&self) -> &[usize] {
        &self.output_inputs
    }

    /// The limit, if every row counts towards it.
    pub fn unfiltered_limit(&self) -> Option<usize> {
        self.fetch.filter(|_| self.filter.is_empty())
    }

    /// The scan's output for `rows` rows of [`Self::output_inputs`].
    pub fn output(
        &self,
        columns: &[Values],
        ids: Option<UInt64Array>,
        rows: usize,
    ) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let data_type = |input: usize| self.inputs.field(input).data_type();
        let plain = |(input, values): (usize, &Values)| match self.is_expanded[input] {
            true => values.expand(data_type(input), rows),
            false => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
        };
        let arrays = columns
            .iter()
            .enumerate()
            .map(plain)
            .collect::<Result<_, _>>()?;
        let inputs =
            RecordBatch::try_new_with_options(self.output_input_schema.clone(), arrays, &options)?;
        let output = |(expr, dictionary): (&Expr, &Option<usize>)| match *dictionary {
            Some(input) => Ok(columns[input].as_dictionary(data_type(input), rows)?),
            None if self.retained => compact(evaluate(expr, &inputs)?),
            None => evaluate(expr, &inputs),
        };
        let mut arrays = self
            .outputs
            .iter()
            .zip(&self.dictionaries)
            .map(output)
            .collect::<Result<Vec<_>>>()?;
        arrays.extend(ids.map(|ids| Arc::new(ids) as ArrayRef));
        Ok(RecordBatch::try_new_with_options(
            self.output_schema.clone(),
            arrays,
            &options,
        )?)
    }
}

/// Copies an array that uses little of the buffers that it holds.
fn compact(array: ArrayRef) -> Result<ArrayRef> {
    let is_sparse =
        |used_bytes: usize| array.get_buffer_memory_size() > used_bytes + used_bytes / 2 + 1024;
    let view_bytes = 16 * array.len();
    Ok(if let Some(text) = array.as_string_view_opt() {
        if is_sparse(view_bytes + text.total_buffer_bytes_used()) {
            Arc::new(text.gc())
        } else {
            array
        }
    } else if let Some(bytes) = array.as_binary_view_opt() {
        if is_sparse(view_bytes + bytes.total_buffer_bytes_used()) {
            Arc::new(bytes.gc())
        } else {
            array
        }
    } else if array.data_type().is_nested() || is_sparse(array.to_data().get_slice_memory_size()?) {
        // Joining one array alone would only slice it.
        concat(&[&array, &array.slice(0, 0)])?
    } else {
        array
    })
}
