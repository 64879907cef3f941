//! Rules out manifests and files, by their partitions and by their columns' bounds.

use std::collections::HashMap;

use arrow::array::UInt64Array;
use trawl_resources::Result;
use trawl_scanner::format::{Bounds, Predicate};

use super::datum::{self, Datum};
use super::metadata::{NameMapping, PartitionField};
use super::partitions::{constants, distinct};
use super::snapshot::{Listed, Live};
use super::transform::{Transform, bucket_hash};
use super::types::{Field, Type};

/// Those that a statement reads, and the table's name mapping.
type Columns<'a> = (&'a [Field], Option<&'a NameMapping>);

/// What is known of some values.
struct Span {
    least: Datum,
    greatest: Datum,
    nulls: Option<u64>,
}

impl Span {
    const UNKNOWN: Self = Self {
        least: Datum::Null,
        greatest: Datum::Null,
        nulls: None,
    };

    fn decoded(bounds: [Option<&[u8]>; 2], kind: &Type, nulls: Option<u64>) -> Self {
        let decode =
            |bound: Option<&[u8]>| bound.map_or(Datum::Null, |it| Datum::of_bound(it, kind));
        let [least, greatest] = bounds.map(decode);
        Self {
            least,
            greatest,
            nulls,
        }
    }

    /// Without the bounds that writers may have got wrong: next to a NaN, at a zero's sign, and of UUIDs,
    /// which Java compares as signed numbers.
    fn trusted(mut self, kind: &Type) -> Self {
        let reals = [&self.least, &self.greatest].map(Datum::as_real);
        let is_signed = matches!(kind, Type::Uuid) && self.least != self.greatest;
        if is_signed || reals.iter().flatten().any(|real| real.is_nan()) {
            (self.least, self.greatest) = (Datum::Null, Datum::Null);
            return self;
        }
        if reals[0] == Some(0.0) {
            self.least = Datum::real(-0.0);
        }
        if reals[1] == Some(0.0) {
            self.greatest = Datum::real(0.0);
        }
        self
    }

    /// Of the values that `transform` takes to these.
    fn before(self, transform: Transform, source: &Type) -> Self {
        let range = transform.source_range(source, &self.least, &self.greatest);
        let [least, greatest] = range.unwrap_or([Datum::Null, Datum::Null]);
        Self {
            least,
            greatest,
            nulls: self.nulls.filter(|_| transform.keeps_nulls()),
        }
    }

    fn and(self, other: Self) -> Self {
        let known = [self.greatest, other.greatest].into_iter();
        let greatest = known.filter(|it| *it != Datum::Null).min();
        Self {
            least: self.least.max(other.least),
            greatest: greatest.unwrap_or(Datum::Null),
            nulls: self.nulls.or(other.nulls),
        }
    }
}

/// A manifest or a file.
trait Container {
    fn rows(&self) -> Option<u64>;

    fn spec(&self) -> &[PartitionField];

    /// Of the field at this place in the spec, whose values are of `kind`.
    fn partition(&self, at: usize, kind: &Type) -> Span;

    fn metrics(&self, column: &Field) -> Span;

    fn partitions_by(&self, column: &Field) -> impl Iterator<Item = (Transform, Span)> {
        let fields = self.spec().iter().enumerate();
        let fields = fields.filter(|(_, field)| field.source_id == Some(column.id));
        fields.map(|(at, &PartitionField { transform, .. })| {
            (
                transform,
                self.partition(at, transform.result_type(&column.kind)),
            )
        })
    }

    fn span(&self, column: &Field) -> Span {
        let kind = &column.kind;
        let spans = self.partitions_by(column);
        let spans = spans.map(|(transform, span)| span.before(transform, kind).trusted(kind));
        spans.fold(self.metrics(column).trusted(kind), Span::and)
    }

    /// Whether it has the bucket of one of `hashes`, or is not in buckets by `column`.
    fn has_bucket(&self, column: &Field, hashes: &[u32]) -> bool {
        self.partitions_by(column).all(|(transform, span)| {
            match (
                transform,
                span.least.as_whole::<u32>(),
                span.greatest.as_whole(),
            ) {
                (Transform::Bucket(buckets), Some(least), Some(greatest)) => {
                    (hashes.iter()).any(|hash| (least..=greatest).contains(&(hash % buckets)))
                }
                _ => true,
            }
        })
    }
}

impl Container for Listed<'_> {
    fn rows(&self) -> Option<u64> {
        None
    }

    fn spec(&self) -> &[PartitionField] {
        self.spec
    }

    fn partition(&self, at: usize, kind: &Type) -> Span {
        let summaries = &self.manifest.partitions;
        let summary = (summaries.get(at)).filter(|_| summaries.len() == self.spec.len());
        summary.map_or(Span::UNKNOWN, |it| {
            let bounds = it.bounds.each_ref().map(Option::as_deref);
            Span::decoded(bounds, kind, (!it.has_nulls).then_some(0))
        })
    }

    fn metrics(&self, _: &Field) -> Span {
        Span::UNKNOWN
    }
}

impl Container for Live<'_> {
    fn rows(&self) -> Option<u64> {
        Some(self.entry.rows as u64)
    }

    fn spec(&self) -> &[PartitionField] {
        self.from.spec
    }

    fn partition(&self, at: usize, _: &Type) -> Span {
        let value = &self.entry.partition[at];
        Span {
            least: value.clone(),
            greatest: value.clone(),
            nulls: if *value == Datum::Null {
                self.rows()
            } else {
                Some(0)
            },
        }
    }

    fn metrics(&self, column: &Field) -> Span {
        let (entry, id) = (self.entry, column.id);
        Span::decoded(entry.bounds(id), &column.kind, entry.nulls(id))
    }
}

/// The hashes of the few values that `column` must be among, if the conditions say so.
fn hashes(predicate: &Predicate, column: &Field) -> Option<Vec<u32>> {
    let values = predicate.one_of(&column.name)?.iter().map(|value| {
        let array = value.to_array().ok()?;
        let array = trawl_scanner::format::conform(&array, &column.kind.arrow()).ok()?;
        bucket_hash(Datum::all(&array).ok()?.first()?, &column.kind)
    });
    values.collect()
}

fn retain<C: Container>(containers: &mut Vec<C>, predicate: &Predicate, (columns, names): Columns) {
    // A column that was taken out of the mapping is NULL in imported files, whatever their bounds say.
    let is_mapped =
        |it: &&Field| names.is_none_or(|names| names.get(&it.id).is_some_and(|it| !it.is_empty()));
    let named = || (columns.iter().filter(is_mapped)).filter(|it| predicate.names(&it.name));
    for column in named() {
        let is_in_buckets = |it: &PartitionField| matches!(it.transform, Transform::Bucket(_));
        if containers
            .iter()
            .any(|it| it.spec().iter().any(is_in_buckets))
            && let Some(hashes) = hashes(predicate, column)
        {
            containers.retain(|it| it.has_bucket(column, &hashes));
        }
    }
    let bounds = |column: &Field| {
        let spans: Vec<_> = containers.iter().map(|it| it.span(column)).collect();
        Some(Bounds {
            min: datum::array(&column.kind, spans.iter().map(|it| &it.least)).ok()?,
            max: datum::array(&column.kind, spans.iter().map(|it| &it.greatest)).ok()?,
            nulls: spans.iter().map(|it| it.nulls).collect(),
        })
    };
    let flat = named().filter(|it| it.kind.children().is_empty());
    let known: HashMap<_, _> = flat.map(|it| (it.name.as_str(), bounds(it))).collect();
    let rows: UInt64Array = containers.iter().map(Container::rows).collect();
    let verdicts = predicate.may_match(&rows, &|name| known.get(name)?.clone());
    let mut verdicts = verdicts.into_iter();
    containers.retain(|_| verdicts.next() != Some(false));
}

pub(super) fn manifests(manifests: &mut Vec<Listed>, predicate: &Predicate, columns: Columns) {
    if !predicate.is_empty() {
        retain(manifests, predicate, columns);
    }
}

pub(super) fn files(files: &mut Vec<Live>, predicate: &Predicate, columns: Columns) -> Result<()> {
    if predicate.is_empty() {
        return Ok(());
    }
    retain(files, predicate, columns);
    // Bounds cannot decide a function of a column, but a partition's very value can.
    let (partitions, places) = distinct(files);
    let mut order: Vec<_> = (0..partitions.len()).collect();
    order.sort_by_key(|at| partitions[*at].spec_id);
    let mut is_wanted = vec![true; partitions.len()];
    for of_spec in order.chunk_by(|a, b| partitions[*a].spec_id == partitions[*b].spec_id) {
        let alike: Vec<_> = of_spec.iter().map(|at| partitions[*at]).collect();
        let verdicts = predicate.may_keep(&constants(&alike, columns.0)?);
        (of_spec.iter().zip(&verdicts)).for_each(|(at, verdict)| is_wanted[*at] = verdict);
    }
    let mut places = places.into_iter();
    files.retain(|_| places.next().is_some_and(|at| is_wanted[at]));
    Ok(())
}
