//! A relation of bare files while it is being bound: its listings, and the files opened so far.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, future, stream};
use trawl_resources::{Error, Result};

use super::demand::{Demand, PartitionFilter};
use super::heads::{Head, Heads};
use super::{Finished, columns, opening, zone};
use crate::format::RelationIo;
use crate::plan::{BoundFiles, BoundTable};
use crate::run::RelationResource;
use crate::schema::{partition_fields, partitions};
use crate::storage::{File, FolderFilter, Listing};
use crate::{RelationSpec, ScanContext};

/// How the columns that a plan is made against were found, cheapest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Basis {
    /// The partition keys and the statement's own names: no footer.
    Guess,
    /// The partition keys and the first footer.
    FirstFile,
    /// The files that a plan asked for.
    Demanded,
    Everything,
}

pub(super) struct Relation {
    spec: RelationSpec,
    io: RelationIo,
    files_in_flight: usize,
    zone: Arc<str>,
    listings: Vec<Listing>,
    first: File,
    heads: Heads,
    pub basis: Basis,
    /// What `files` were chosen for; `None` while the table is provisional.
    demand: Option<Demand>,
    files: Vec<Head>,
    partitions_pruned: usize,
    pub keys: Vec<Field>,
    pub table: Arc<BoundTable>,
}

impl Relation {
    /// Makes a table to plan against.
    pub async fn open(
        (io, heads): (RelationIo, Heads),
        state: &SessionState,
        spec: RelationSpec,
        (listings, first): (Vec<Listing>, File),
    ) -> Result<Self> {
        let is_partitioned = partitions(first.name()).next().is_some();
        let basis = match () {
            _ if spec.schema_from_all && spec.columns.is_none() => Basis::Everything,
            _ if is_partitioned => Basis::Guess,
            _ if spec.hints.may_stop_early => Basis::FirstFile,
            _ => Basis::Everything,
        };
        let mut relation = Self {
            files_in_flight: opening::in_flight(io.memory(), heads.opening_bytes(&io, &first)),
            zone: zone(state),
            table: Arc::new(BoundTable::new(
                Arc::new(arrow::datatypes::Schema::empty()),
                Vec::new(),
            )),
            heads,
            demand: None,
            files: Vec::new(),
            partitions_pruned: 0,
            keys: Vec::new(),
            basis,
            spec,
            io,
            listings,
            first,
        };
        relation.rebase(basis, state).await?;
        Ok(relation)
    }

    /// After a plan failed: looks at more files. False if it has seen them all.
    pub async fn widen(&mut self, state: &SessionState) -> Result<bool> {
        match self.basis {
            Basis::Everything if !self.heads.look_further(&self.files) => return Ok(false),
            Basis::Guess => self.rebase(Basis::FirstFile, state).await?,
            _ => self.rebase(Basis::Everything, state).await?,
        }
        Ok(true)
    }

    pub async fn rebase(&mut self, basis: Basis, state: &SessionState) -> Result<()> {
        if basis < Basis::Demanded {
            self.find_keys(&[]);
            let table = match basis {
                Basis::Guess => columns::table(
                    &self.spec,
                    columns::guessed(&self.spec),
                    &self.keys,
                    &self.zone,
                ),
                _ => self.first_file_table().await,
            };
            // What is wrong with the first file may not be wrong with the files that the query needs.
            if let Ok(table) = table {
                (self.basis, self.table) = (basis, Arc::new(table));
                return Ok(());
            }
        }
        self.basis = Basis::Everything;
        self.choose(Demand::default(), state).await.map(drop)
    }

    async fn first_file_table(&mut self) -> Result<BoundTable> {
        let first = [self.heads.open(&self.io, self.first.clone()).await?];
        self.heads.keep(&first);
        let stored = self.heads.columns(&first).await?;
        columns::table(&self.spec, stored, &self.keys, &self.zone)
    }

    /// Binds the files that `demand` asks for. True if that changed the table, so the plan is stale.
    pub async fn meet(&mut self, demand: Demand, state: &SessionState) -> Result<bool> {
        if self.basis == Basis::Everything || self.demand.as_ref() == Some(&demand) {
            return Ok(false);
        }
        self.basis = if demand == Demand::default() {
            Basis::Everything
        } else {
            Basis::Demanded
        };
        self.choose(demand, state).await
    }

    async fn choose(&mut self, demand: Demand, state: &SessionState) -> Result<bool> {
        let filter = PartitionFilter::new(&demand, state).map(Arc::new);
        let files = self.open_files(filter.clone(), demand.rows).await?;
        if self.basis != Basis::Everything {
            self.heads.keep(&files);
        }
        self.find_keys(&files);
        let table = match files.is_empty() {
            true => self.first_file_table().await,
            false => {
                let stored = self.heads.columns(&files).await?;
                columns::table(&self.spec, stored, &self.keys, &self.zone)
            }
        };
        let table = match table {
            Err(_) if self.basis != Basis::Everything => {
                self.basis = Basis::Everything;
                return Box::pin(self.choose(Demand::default(), state)).await;
            }
            table => table?,
        };
        self.partitions_pruned = filter.map_or(0, |filter| filter.pruned());
        (self.files, self.demand) = (files, Some(demand));
        let changed = !table.is_like(&self.table);
        if changed {
            self.table = Arc::new(table);
        }
        Ok(changed)
    }

    /// Opens files as they are listed, until they hold `rows` rows.
    async fn open_files(
        &self,
        filter: Option<Arc<PartitionFilter>>,
        rows: Option<usize>,
    ) -> Result<Vec<Head>> {
        let folder_filter = filter.clone().map(|filter| filter as Arc<dyn FolderFilter>);
        let listed = stream::iter(
            self.listings
                .iter()
                .map(|listing| listing.files(folder_filter.clone()))
                .collect::<Vec<_>>(),
        );
        // Folders that the path itself names are never listed, so they are tested here.
        let mut last_folder = (String::new(), true);
        let listed = listed.flatten().try_filter(move |file| {
            let folder = &file.name()[..file.name().rfind('/').map_or(0, |end| end + 1)];
            if let Some(filter) = filter.as_ref().filter(|_| last_folder.0 != folder) {
                last_folder = (folder.to_owned(), filter.keeps(folder));
            }
            future::ready(last_folder.1)
        });
        let openings = listed
            .map_ok(|file| self.heads.open(&self.io, file))
            .boxed();
        opening::open_enough(openings, self.files_in_flight, rows, |head| head.rows).await
    }

    fn find_keys(&mut self, files: &[Head]) {
        let mut names: Vec<_> = files.iter().map(|open| open.file.name()).collect();
        names.dedup_by_key(|name| name.rsplit_once('/').map(|(folder, _)| folder));
        let folders: Vec<_> = self.listings.iter().flat_map(Listing::folders).collect();
        let paths = [self.first.name()]
            .into_iter()
            .chain(names)
            .chain(folders.iter().map(String::as_str));
        self.keys = partition_fields(paths);
    }

    /// The error of a conflicting column that the statement names.
    pub fn named_conflict(&self) -> Option<&Error> {
        let schema = datafusion::catalog::TableProvider::schema(&*self.table);
        let names: HashSet<_> = self
            .spec
            .hints
            .names
            .iter()
            .map(|name| name.to_lowercase())
            .collect();
        self.table
            .conflict(|column| names.contains(&schema.field(column).name().to_lowercase()))
    }

    /// Hands the files to the attempt, and completes the table.
    pub fn finish(self, context: &ScanContext, wants_estimates: bool) -> Finished {
        let warnings = self.io.reader().take_warnings();
        let work = self.heads.into_work(&self.io, &self.files);
        let counted = self.files.iter().map(|head| head.rows);
        let rows = match &work.own {
            Some(own) => own.rows(),
            None => Ok(counted.fold(0, usize::saturating_add)),
        };
        (context.stats.coverage).add_skipped(self.partitions_pruned, 0);
        self.table.bind(BoundFiles {
            name: self.spec.name(),
            format: work.format,
            splits: work.splits,
            own_splits: work.own.as_ref().map_or(0, |own| own.count()),
            rows_are_exact: rows.is_ok(),
            files_pruned: 0,
            files: self.files.len(),
            row_groups: work.row_groups,
            rows: rows.unwrap_or_else(|guess| guess),
            partitions_pruned: self.partitions_pruned,
            options: self.spec.options.clone(),
            filename: self.spec.filename,
            wants_estimates,
            resource: context.attempt.register(RelationResource::new(
                self.spec.name(),
                self.io,
                work.own,
            )),
            context: context.clone(),
        });
        Finished {
            files: self.files.into_iter().map(|head| head.file).collect(),
            warnings: [warnings, work.warnings].concat(),
            is_guessed: work.is_guessed,
        }
    }
}
