//! One relation while it is being bound: its listings, and the footers read so far.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use futures::future::{self, Either, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use trawl_options::redact_url;
use trawl_resources::{Error, Result};

use super::columns;
use super::demand::{Demand, PartitionFilter};
use crate::descriptor::Split;
use crate::parquet::{Caches, FooterLoader, OpenFile};
use crate::plan::{BoundFiles, BoundTable};
use crate::run::RelationResource;
use crate::schema::{partition_fields, partitions};
use crate::storage::{Access, File, FolderFilter, Listing, Reader};
use crate::{RelationSpec, ScanContext, Scanner};

/// Footers fetched at once, memory allowing.
const FOOTERS_IN_FLIGHT: u64 = 512;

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
    reader: Reader,
    caches: Arc<Caches>,
    loader: Arc<FooterLoader>,
    footers_in_flight: usize,
    zone: Arc<str>,
    listings: Vec<Listing>,
    first: File,
    opened: HashMap<File, Arc<OpenFile>>,
    pub basis: Basis,
    /// What `files` were chosen for; `None` while the table is provisional.
    demand: Option<Demand>,
    files: Vec<Arc<OpenFile>>,
    partitions_pruned: usize,
    pub keys: Vec<Field>,
    pub table: Arc<BoundTable>,
}

impl Relation {
    /// Lists as far as the first file, and makes a table to plan against.
    pub async fn open(
        scanner: &Scanner,
        context: &ScanContext,
        state: &SessionState,
        spec: RelationSpec,
    ) -> Result<Self> {
        let reader = scanner.storage.reader(Access {
            query: context.attempt.key().query,
            grant: spec.table_grant.as_ref().unwrap_or(&context.grant).clone(),
            store: spec.store.clone(),
            use_caches: context.shortcuts,
            stats: context.stats.clone(),
        });
        let listings = try_join_all(spec.paths.iter().map(|path| reader.listing(path))).await?;
        let first = try_join_all(listings.iter().map(Listing::first))
            .await?
            .into_iter()
            .flatten()
            .next();
        let first = first.ok_or_else(|| {
            Error::invalid(format!("{} holds no file with any bytes", name(&spec)))
        })?;
        let (caches, memory) = (scanner.caches.clone(), context.memory.clone());
        let parallelism = spec.options.manifest_parallelism();
        let loader = Arc::new(FooterLoader::new(
            caches.clone(),
            reader.clone(),
            memory,
            context.stats.clone(),
            parallelism,
        ));
        let affordable = context.memory.limit_bytes() / 16 / loader.tail_bytes(&first).max(1);

        let is_partitioned = partitions(first.name()).next().is_some();
        let basis = match () {
            _ if spec.schema_from_all && spec.columns.is_none() => Basis::Everything,
            _ if is_partitioned => Basis::Guess,
            _ if spec.hints.may_stop_early => Basis::FirstFile,
            _ => Basis::Everything,
        };
        let mut relation = Self {
            footers_in_flight: affordable.clamp(1, FOOTERS_IN_FLIGHT) as usize,
            zone: state
                .config_options()
                .execution
                .time_zone
                .as_deref()
                .unwrap_or("UTC")
                .into(),
            table: Arc::new(BoundTable::new(
                Arc::new(arrow::datatypes::Schema::empty()),
                Vec::new(),
            )),
            opened: HashMap::new(),
            demand: None,
            files: Vec::new(),
            partitions_pruned: 0,
            keys: Vec::new(),
            basis,
            spec,
            reader,
            caches,
            loader,
            listings,
            first,
        };
        relation.rebase(basis, state).await?;
        Ok(relation)
    }

    /// After a plan failed: looks at more files. False if it has seen them all.
    pub async fn widen(&mut self, state: &SessionState) -> Result<bool> {
        match self.basis {
            Basis::Everything => return Ok(false),
            Basis::Guess => self.rebase(Basis::FirstFile, state).await?,
            Basis::FirstFile | Basis::Demanded => self.rebase(Basis::Everything, state).await?,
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
        let first = match self.opened.get(&self.first) {
            Some(first) => first.clone(),
            None => open(&self.loader, self.first.clone()).await?,
        };
        self.opened.insert(self.first.clone(), first.clone());
        columns::table(
            &self.spec,
            columns::of_files(&[first]),
            &self.keys,
            &self.zone,
        )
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
            self.opened
                .extend(files.iter().map(|open| (open.file.clone(), open.clone())));
        }
        self.find_keys(&files);
        let table = match files.is_empty() {
            true => self.first_file_table().await,
            false => columns::table(
                &self.spec,
                columns::of_files(&files),
                &self.keys,
                &self.zone,
            ),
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
    ) -> Result<Vec<Arc<OpenFile>>> {
        let folder_filter = filter.clone().map(|filter| filter as Arc<dyn FolderFilter>);
        let listed = stream::iter(
            self.listings
                .iter()
                .map(|listing| listing.files(folder_filter.clone()))
                .collect::<Vec<_>>(),
        );
        // Folders that the path itself names are never listed, so they are tested here.
        let mut last_folder = (String::new(), true);
        let mut listed = listed.flatten().try_filter(move |file| {
            let folder = &file.name()[..file.name().rfind('/').map_or(0, |end| end + 1)];
            if let Some(filter) = filter.as_ref().filter(|_| last_folder.0 != folder) {
                last_folder = (folder.to_owned(), filter.keeps(folder));
            }
            future::ready(last_folder.1)
        });
        let open_once = |file: File| match self.opened.get(&file) {
            Some(opened) => Either::Left(future::ready(Ok(opened.clone()))),
            None => Either::Right(open(&self.loader, file)),
        };

        let mut files: Vec<Arc<OpenFile>> = Vec::new();
        let opened = loop {
            // Under a limit, each round opens as many files as all the rounds before it.
            let (before, round) = (files.len(), rows.map_or(usize::MAX, |_| files.len().max(1)));
            let opening = listed
                .by_ref()
                .take(round)
                .map_ok(open_once)
                .try_buffered(self.footers_in_flight);
            match opening.try_collect::<Vec<_>>().await {
                Ok(more) => files.extend(more),
                Err(error) => break Err(error),
            }
            let mut held = 0;
            let is_enough = |open: &Arc<OpenFile>| {
                held += open.rows();
                rows.is_some_and(|rows| held >= rows)
            };
            if let Some(last) = files.iter().position(is_enough) {
                files.truncate(last + 1);
                break Ok(files);
            }
            if files.len() - before < round {
                break Ok(files);
            }
        };
        match self.listings.iter().find_map(Listing::table_marker) {
            Some(kind) => Err(Error::invalid(format!(
                "{} is a {kind} table, which this version cannot read; its raw files may hold deleted or outdated rows",
                name(&self.spec)
            ))),
            None => opened,
        }
    }

    fn find_keys(&mut self, files: &[Arc<OpenFile>]) {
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

    /// Hands the files to the attempt, and completes the table. Returns them, and any warnings.
    pub fn finish(self, context: &ScanContext, wants_estimates: bool) -> (Vec<File>, Vec<String>) {
        let splits_of = |open: &Arc<OpenFile>| {
            let (file, groups) = (open.file.clone(), open.row_groups());
            let step = if file.size() < self.spec.options.async_threshold_bytes() {
                groups.max(1)
            } else {
                1
            };
            (0..groups).step_by(step).map(move |first| Split {
                file: file.clone(),
                row_groups: first..first + step,
            })
        };
        let warnings = self.reader.take_warnings();
        self.table.bind(BoundFiles {
            name: name(&self.spec),
            splits: self.files.iter().flat_map(splits_of).collect(),
            files: self.files.len(),
            row_groups: self.files.iter().map(|open| open.row_groups()).sum(),
            rows: self
                .files
                .iter()
                .map(|open| open.rows())
                .fold(0, usize::saturating_add),
            partitions_pruned: self.partitions_pruned,
            options: self.spec.options.clone(),
            filename: self.spec.filename,
            wants_estimates,
            resource: context.attempt.register(RelationResource::new(
                name(&self.spec),
                self.reader,
                self.caches,
                &self.files,
            )),
            context: context.clone(),
        });
        (
            self.files.iter().map(|open| open.file.clone()).collect(),
            warnings,
        )
    }
}

/// A cached footer costs no task; any other is fetched and parsed in one, which ends with the future.
fn open(
    loader: &Arc<FooterLoader>,
    file: File,
) -> impl Future<Output = Result<Arc<OpenFile>>> + use<> {
    if let Some(cached) = loader.cached(&file) {
        return Either::Left(future::ready(Ok(Arc::new(cached))));
    }
    let loader = loader.clone();
    let task = SpawnedTask::spawn(async move { loader.load(file).await.map(Arc::new) });
    Either::Right(async {
        task.join()
            .await
            .map_err(|_| Error::bug("the task that read a footer failed"))?
    })
}

fn name(spec: &RelationSpec) -> String {
    let first = spec
        .paths
        .first()
        .map(|path| redact_url(path))
        .unwrap_or_default();
    match spec.paths.len() {
        0 | 1 => format!("'{first}'"),
        paths => format!("'{first}' and {} more", paths - 1),
    }
}
