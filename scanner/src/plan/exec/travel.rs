//! Sends some of a scan's splits to another process, and rebuilds the scan there.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::error::Result as PlanResult;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use trawl_options::StoreOptions;
use trawl_resources::{Error, Result, Usage};

use super::{Expr, ScanExec};
use crate::bind::opening;
use crate::descriptor::{ProjectedField, Projection, ScanDescriptor};
use crate::error::{ended, internal};
use crate::format::RelationIo;
use crate::parquet::OpenFile;
use crate::plan::BoundFiles;
use crate::run::RelationResource;
use crate::storage::{Access, File, Grant};
use crate::{ScanContext, Scanner};

/// A split that statistics do not rule out.
#[derive(Clone, Debug)]
pub struct SplitLoad {
    /// Its number, for [`ScanExec::pack`].
    pub split: usize,
    pub file: Option<File>,
    pub rows: usize,
    /// The stored size of the columns that the scan names.
    pub stored_bytes: u64,
    /// Their size once decoded, before any filter.
    pub decoded_bytes: u64,
}

/// All of a scan but its expressions. Unlike the descriptor inside, it holds the store's
/// credentials: so it has no `Debug`, and travels only on the cluster's own channel.
///
/// A field added later must have a default, for a coordinator that does not send it.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    /// Its projection is the columns that the scan's expressions index.
    descriptor: ScanDescriptor,
    format: Option<String>,
    own_splits: Option<Box<RawValue>>,
    name: String,
    store: Vec<(String, String)>,
    grant: Grant,
    output_names: Vec<String>,
    fetch: Option<usize>,
    may_end_early: bool,
    retained: bool,
    ordered: bool,
    partitions: usize,
}

/// A parcel whose files are open and registered with an attempt.
pub struct Received {
    /// Of every column, as yet.
    scan: ScanExec,
    output_names: Vec<String>,
}

impl ScanExec {
    fn usage(&self) -> Result<Usage<RelationResource>> {
        self.files.resource.acquire().map_err(ended)
    }

    /// What is left to read, in the order of the scan.
    pub fn loads(&self) -> Result<Vec<SplitLoad>> {
        let usage = self.usage()?;
        let scan = (self.scan(&usage, &ExecutionPlanMetricsSet::new())).map_err(internal)?;
        let file = |split: usize| match self.files.splits.get(split) {
            Some(parquet) => Some(&parquet.file),
            None => usage.own.as_ref()?.file(split - self.files.splits.len()),
        };
        let mut loads = Vec::new();
        for split in 0..scan.splits() {
            loads.extend(
                scan.plan(split)
                    .map_err(internal)?
                    .map(|planned| SplitLoad {
                        split,
                        file: file(split).cloned(),
                        rows: planned.rows,
                        stored_bytes: planned.weight_bytes,
                        decoded_bytes: planned.decoded_bytes,
                    }),
            );
        }
        Ok(loads)
    }

    /// Whether another process can read its files. `is_shared` says so of a resolved local path.
    pub fn can_travel(&self, is_shared: &dyn Fn(&Path) -> bool) -> Result<bool> {
        let usage = self.usage()?;
        let own = usage.own.iter();
        let own = own.flat_map(|own| (0..own.count()).filter_map(|split| own.file(split)));
        let mut files = self.files.splits.iter().map(|split| &split.file).chain(own);
        Ok(files.all(|file| usage.io.reader().can_travel(file, is_shared)))
    }

    /// Whether it gives its rows as one partition, in the order of its splits.
    pub fn is_ordered(&self) -> bool {
        self.ordered
    }

    pub fn is_filtered(&self) -> bool {
        !self.request.filters.is_empty()
    }

    /// Whether a limit or a filter that is built as the query runs may spare some of its [`loads`](Self::loads).
    pub fn may_read_less(&self) -> bool {
        let request = &self.request;
        request.may_end_early || request.fetch.is_some() || !request.dynamic_filters.is_empty()
    }

    /// This scan with `partitions` fragments, however few its splits. It must not be ordered yet.
    #[must_use]
    pub fn with_partitions(&self, partitions: usize) -> Self {
        self.with(|scan| {
            scan.parallelism = partitions;
            scan.set_shape(self.schema(), partitions);
        })
    }

    /// Its outputs and then its filters, for [`Received::into_scan`].
    pub fn expressions(&self) -> Result<Vec<Expr>> {
        let request = &self.request;
        if self.is_specialized() || request.only_rows.is_some() {
            return Err(Error::bug(
                "a scan that is fused with its consumer cannot travel",
            ));
        }
        Ok((request
            .outputs
            .expr_iter()
            .chain(request.filters.iter().cloned()))
        .collect())
    }

    /// This scan of `splits` alone, which ascend.
    pub fn pack(&self, splits: &[usize]) -> Result<Parcel> {
        let (usage, files) = (self.usage()?, &self.files);
        let (parquet, own) = splits.split_at(splits.partition_point(|at| *at < files.splits.len()));
        let own: Vec<_> = own.iter().map(|split| split - files.splits.len()).collect();
        let column = |(field, exact): (&Arc<Field>, &bool)| ProjectedField {
            path: vec![field.name().clone()],
            exact: *exact,
            data_type: field.data_type().clone(),
        };
        let columns = self.columns.fields().iter().zip(&*self.twins).map(column);
        let (store, grant) = usage.io.reader().access();
        Ok(Parcel {
            descriptor: ScanDescriptor {
                splits: parquet.iter().map(|at| files.splits[*at].clone()).collect(),
                ..self.describe(Projection(columns.collect()))
            },
            format: files.format.map(str::to_owned),
            own_splits: (usage.own.as_ref().filter(|_| !own.is_empty()))
                .map(|splits| splits.encode(&own))
                .transpose()?,
            name: files.name.clone(),
            store: store.exposed(),
            grant: grant.clone(),
            output_names: (self.request.outputs.iter().map(|it| it.alias.clone())).collect(),
            fetch: self.request.fetch,
            may_end_early: self.request.may_end_early,
            retained: self.request.retained,
            ordered: self.ordered,
            partitions: self.parallelism,
        })
    }
}

impl Scanner {
    /// Reads the footers of the parcel's files, at the versions that its sender pinned, and registers
    /// a resource with the attempt. The parcel's own grant takes the place of the context's.
    pub async fn receive(&self, context: &ScanContext, parcel: Parcel) -> Result<Received> {
        let descriptor = &parcel.descriptor;
        let mut store = StoreOptions::default();
        for (key, value) in &parcel.store {
            (store.set(key, value)).map_err(|error| Error::invalid(error.to_string()))?;
        }
        let reader = self.storage.reader(Access {
            query: context.attempt.key().query,
            grant: parcel.grant.clone(),
            store,
            use_caches: context.shortcuts,
            stats: context.stats.clone(),
        });
        let io = RelationIo::new(
            (reader, self.caches.clone()),
            context,
            descriptor.options.clone(),
        );
        let format = parcel.format.as_deref().map(|name| self.format(name));
        let format = format.transpose()?;
        let own = format.as_ref().zip(parcel.own_splits.as_deref());
        let own = own
            .map(|(format, splits)| format.decode(splits))
            .transpose()?;

        let mut files: Vec<_> = descriptor.splits.iter().map(|it| it.file.clone()).collect();
        files.dedup();
        let tail_bytes = files.first().map_or(0, |it| io.loader().tail_bytes(it));
        let opened = opening::open_enough(
            stream::iter(files)
                .map(|file| Ok(io.loader().open(file)))
                .boxed(),
            opening::in_flight(&context.memory, tail_bytes),
            None,
            |open: &Arc<OpenFile>| open.rows(),
        );
        let opened = opened.await?;
        io.hold(&opened);
        for split in descriptor.splits.iter() {
            split.check(&*io.open(&split.file).await?)?;
        }

        let fields = descriptor.projection.0.iter();
        let columns = fields.map(|it| Field::new(&it.path[0], it.data_type.clone(), true));
        let columns = Schema::new(columns.collect::<Fields>());
        let files = BoundFiles {
            name: parcel.name.clone(),
            format: format.map(|format| format.name()),
            splits: descriptor.splits.clone(),
            own_splits: own.as_ref().map_or(0, |own| own.count()),
            files: opened.len(),
            row_groups: descriptor.splits.iter().map(|it| it.row_groups.len()).sum(),
            rows: opened
                .iter()
                .map(|open| open.rows())
                .fold(0, usize::saturating_add),
            rows_are_exact: false,
            partitions_pruned: 0,
            files_pruned: 0,
            options: descriptor.options.clone(),
            filename: descriptor.filename,
            wants_estimates: false,
            resource: (context.attempt).register(RelationResource::new(parcel.name, io, own)),
            context: context.clone(),
        };
        let all: Vec<_> = (0..columns.fields().len()).collect();
        let mut scan = ScanExec::new(Arc::new(files), &columns, &all, 1).map_err(internal)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let partitions = if parcel.ordered {
            1
        } else {
            parcel.partitions.max(1)
        };
        scan.set_shape(scan.schema(), partitions);
        (scan.ordered, scan.parallelism) = (parcel.ordered, parcel.partitions.clamp(1, cores));
        scan.twins = descriptor.projection.0.iter().map(|it| it.exact).collect();
        scan.request.fetch = parcel.fetch;
        (scan.request.may_end_early, scan.request.retained) =
            (parcel.may_end_early, parcel.retained);
        Ok(Received {
            scan,
            output_names: parcel.output_names,
        })
    }
}

impl Received {
    /// What the scan's expressions index.
    pub fn columns(&self) -> &SchemaRef {
        &self.scan.columns
    }

    /// Completes the scan with what [`ScanExec::expressions`] gave.
    pub fn into_scan(self, mut expressions: Vec<Expr>) -> PlanResult<ScanExec> {
        let Self {
            mut scan,
            output_names,
        } = self;
        scan.request.filters = expressions.split_off(output_names.len().min(expressions.len()));
        let outputs = expressions.into_iter().zip(output_names);
        let outputs =
            ProjectionExprs::new(outputs.map(|(expr, name)| ProjectionExpr::new(expr, name)));
        let schema = Arc::new(outputs.project_schema(&scan.columns)?);
        scan.request.outputs = outputs;
        scan.set_schema(schema);
        Ok(scan)
    }
}
