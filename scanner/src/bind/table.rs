//! A relation in a [`Format`] while it is being bound. Its schema is known from the start.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use datafusion::execution::SessionState;
use futures::{StreamExt, stream};
use trawl_options::ReaderOverrides;
use trawl_resources::{Error, Result};

use super::demand::Outline;
use super::{Finished, opening, zone};
use crate::descriptor::Split;
use crate::format::{Contents, Format, ParquetFile, RelationIo, Table};
use crate::parquet::OpenFile;
use crate::plan::{BoundFiles, BoundTable};
use crate::run::RelationResource;
use crate::schema::in_zone;
use crate::storage::Reader;
use crate::{RelationSpec, ScanContext, Scanner};

pub(super) struct TableRelation {
    name: String,
    format: &'static str,
    state: Box<dyn Table>,
    io: RelationIo,
    warnings: Vec<String>,
    pub table: Arc<BoundTable>,
}

impl TableRelation {
    pub async fn open(
        scanner: &Scanner,
        (context, session): (&ScanContext, &SessionState),
        (format, reader): (&dyn Format, Reader),
        spec: RelationSpec,
    ) -> Result<Self> {
        let name = spec.name();
        spec.check_arguments(format.name(), format.arguments())?;
        let of_parquet = [
            (spec.filename, "'filename'"),
            (!spec.types.is_empty(), "'types'"),
            (spec.columns.is_some(), "a list of columns"),
        ];
        if let Some((_, what)) = of_parquet.iter().find(|(is_given, _)| *is_given) {
            return Err(Error::invalid(format!(
                "{what} does not apply to {name}, whose format is {}",
                format.name()
            )));
        }
        let lend =
            |options| RelationIo::new((reader.clone(), scanner.caches.clone()), context, options);
        let io = lend(spec.options.clone());
        let state = format.open(&io, &spec.paths, &spec.arguments).await?;

        let stored = state.options();
        let stored = stored.iter().map(|(key, value)| (&**key, &**value));
        let (stored, ignored) = ReaderOverrides::stored(stored);
        let options = spec.options.completed_by(&stored);
        let zone = zone(session);
        let field = |field: &Arc<Field>| {
            let mut notes = field.metadata().clone();
            notes.retain(|key, _| key == crate::UUID_NOTE);
            Field::new(field.name(), in_zone(field.data_type(), &zone), true).with_metadata(notes)
        };
        let fields: Fields = state.schema().fields().iter().map(field).collect();
        Ok(Self {
            table: Arc::new(BoundTable::new(Arc::new(Schema::new(fields)), Vec::new())),
            warnings: (ignored.iter().map(|cause| format!("{name}: {cause}"))).collect(),
            io: if options == spec.options {
                io
            } else {
                lend(options)
            },
            format: format.name(),
            name,
            state,
        })
    }

    /// Finds what `outline` needs of the table, and hands it to the attempt.
    pub async fn finish(
        mut self,
        context: &ScanContext,
        session: &SessionState,
        outline: &Outline,
    ) -> Result<Finished> {
        let io = self.io;
        let contents = match outline.predicate(&self.table, session, context.shortcuts) {
            Some(predicate) => self.state.contents(&io, &predicate).await?,
            None => Contents::default(),
        };
        let tail_bytes =
            (contents.parquet.first()).map_or(0, |it| io.loader().tail_bytes(&it.file));
        let open = |file: ParquetFile| {
            let opening = io.loader().open(file.file.clone());
            Ok(async move { Ok((file, opening.await?)) })
        };
        let live_rows = |(file, open): &(ParquetFile, Arc<OpenFile>)| {
            (file.live.as_ref()).map_or(open.rows(), |live| live.0.count_set_bits())
        };
        let opened = opening::open_enough(
            stream::iter(contents.parquet).map(open).boxed(),
            opening::in_flight(&context.memory, tail_bytes),
            outline.demand(&self.table, &[]).rows,
            live_rows,
        );
        let opened = opened.await?;
        io.hold(opened.iter().map(|(_, open)| open));

        let mut splits = Vec::new();
        for (file, open) in &opened {
            splits.extend(Split::of_table_file(file, open, io.options())?);
        }
        let own = contents.own.filter(|own| own.count() > 0);
        let own_rows = own.as_ref().map_or(Ok(0), |own| own.rows());
        let mut files = contents.own_files;
        files.extend(opened.iter().map(|(file, _)| file.file.clone()));
        self.warnings.extend(io.reader().take_warnings());
        (context.stats.coverage).add_skipped(0, contents.files_pruned);
        self.table.bind(BoundFiles {
            name: self.name.clone(),
            format: Some(self.format),
            splits: splits.into(),
            own_splits: own.as_ref().map_or(0, |own| own.count()),
            files: files.len(),
            row_groups: opened.iter().map(|(_, open)| open.row_groups()).sum(),
            rows: (opened.iter().map(live_rows)).fold(
                own_rows.unwrap_or_else(|guess| guess),
                usize::saturating_add,
            ),
            rows_are_exact: own_rows.is_ok(),
            partitions_pruned: 0,
            files_pruned: contents.files_pruned,
            options: io.options().clone(),
            filename: false,
            wants_estimates: outline.has_join,
            resource: (context.attempt).register(RelationResource::new(self.name, io.clone(), own)),
            context: context.clone(),
        });
        Ok(Finished {
            files,
            warnings: self.warnings,
            is_guessed: false,
        })
    }
}
