//! Generated files, with the scan's fragments driven by hand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::common::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tempfile::TempDir;
use trawl_resources::{Budget, Live, Outcome, Registry};
use trawl_scanner::format::{Format, OwnSplits};
use trawl_scanner::{RelationSpec, ScanContext, Scanner};

use super::TsFile;
use crate::shipped::Shipped;

/// A device, a measurement, and one chunk's times and values.
type Series = (String, &'static str, Vec<(i64, i64)>);

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

fn name(name: &str) -> Vec<u8> {
    [&varint(2 * name.len()), name.as_bytes()].concat()
}

fn offset(offset: usize) -> Vec<u8> {
    (offset as u64).to_be_bytes().into()
}

/// The statistics, with none of the values.
fn statistics(points: &[(i64, i64)]) -> Vec<u8> {
    let (first, last) = (points[0].0, points[points.len() - 1].0);
    [
        &varint(points.len())[..],
        &first.to_be_bytes(),
        &last.to_be_bytes(),
        &[0; 40],
    ]
    .concat()
}

/// A version 3 file of uncompressed `INT64` values. Times are in TS_2DIFF, with steps of one byte.
fn file_of(series: &[Series]) -> Vec<u8> {
    let (mut file, mut chunks) = (b"TsFile\x03".to_vec(), Vec::new());
    for (_, measurement, points) in series {
        let mut pages = Vec::new();
        for points in points.chunks(3000) {
            let steps = (points.len() as u32 - 1).to_be_bytes();
            let mut times = [
                &steps[..],
                &[0, 0, 0, 8],
                &[0; 8],
                &points[0].0.to_be_bytes(),
            ]
            .concat();
            times.extend(
                points
                    .windows(2)
                    .map(|it| u8::try_from(it[1].0 - it[0].0).unwrap()),
            );
            let mut page = [varint(times.len()), times].concat();
            page.extend(points.iter().flat_map(|(_, value)| value.to_be_bytes()));
            pages.extend(
                [
                    varint(page.len()),
                    varint(page.len()),
                    statistics(points),
                    page,
                ]
                .concat(),
            );
        }
        chunks.push(file.len());
        file.extend(
            [
                vec![1],
                name(measurement),
                varint(pages.len()),
                vec![2, 0, 0],
                pages,
            ]
            .concat(),
        );
    }
    let (index, mut footer) = (file.len(), varint(series.len()));
    for ((device, measurement, points), chunk) in series.iter().zip(chunks) {
        let start = file.len();
        file.extend(
            [
                vec![0],
                name(measurement),
                vec![2, 8],
                statistics(points),
                offset(chunk),
            ]
            .concat(),
        );
        footer.extend([name(device), offset(file.len())].concat());
        file.extend(
            [
                vec![1],
                name(measurement),
                offset(start),
                offset(file.len()),
                vec![3],
            ]
            .concat(),
        );
    }
    footer.extend([offset(file.len()), vec![1], offset(index)].concat());
    [
        &file[..],
        &footer,
        &(footer.len() as u32).to_be_bytes(),
        b"TsFile",
    ]
    .concat()
}

struct Scene {
    dir: TempDir,
    scanner: Scanner,
    budget: Budget,
    registry: Registry,
}

impl Scene {
    /// `files` are the oldest first.
    fn new(format: impl Format + 'static, files: &[Vec<Series>]) -> Self {
        let (dir, budget) = (TempDir::new().unwrap(), Budget::new(1 << 30));
        for (version, series) in files.iter().enumerate() {
            let path = dir
                .path()
                .join(format!("{}-{version}-0-0.tsfile", 99 - version));
            std::fs::write(&path, file_of(series)).unwrap();
            let file = std::fs::File::open(path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let scanner = Scanner::new(&budget, 1 << 28).with_formats(vec![Arc::new(format)]);
        Self {
            dir,
            scanner,
            budget,
            registry: Registry::default(),
        }
    }

    /// Each fragment's batches. Some start at once, some when another has finished, and the last
    /// after all others. Asserts that nothing is held afterwards.
    async fn scan(&self, fragments: usize, rng: &mut StdRng) -> Vec<Vec<RecordBatch>> {
        let query = self.registry.begin(None);
        let context = ScanContext::for_test(query.next_attempt().unwrap(), &self.budget);
        let spec = RelationSpec {
            paths: vec![self.dir.path().to_str().unwrap().into()],
            format: Some("tsfile".into()),
            ..RelationSpec::default()
        };
        let session =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(fragments));
        let plan = |tables: &[Arc<dyn TableProvider>]| {
            LogicalPlanBuilder::scan("t", provider_as_source(tables[0].clone()), None)?.build()
        };
        let state = session.state();
        let bound = self
            .scanner
            .bind(&context, &state, vec![spec], &plan)
            .await
            .unwrap();
        let scan = state.create_physical_plan(&bound.plan).await.unwrap();
        assert_eq!(scan.output_partitioning().partition_count(), fragments);
        let run = |fragment| {
            let (scan, task) = (scan.clone(), session.task_ctx());
            tokio::spawn(async move { collect(scan.execute(fragment, task)?).await })
        };
        let early = rng.random_range(1..fragments);
        let mut running: Vec<_> = (0..early).map(run).collect();
        for fragment in early..fragments - 1 {
            (0..rng.random_range(0..20_000)).for_each(|_| std::hint::spin_loop());
            running.push(run(fragment));
        }
        let mut batches = Vec::new();
        for fragment in running {
            batches.push(fragment.await.unwrap().unwrap());
        }
        batches.push(run(fragments - 1).await.unwrap().unwrap());
        query.end(Outcome::Finished);
        assert_eq!(
            (self.registry.live(), context.memory.reserved_bytes()),
            (Live::default(), 0)
        );
        batches
    }
}

fn seeded() -> StdRng {
    let seed = std::env::var("TRAWL_SEED").map_or(6, |seed| seed.parse().unwrap());
    println!("TRAWL_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn ten_thousand_uneven_devices_are_each_read_once_by_fragments_that_start_late() {
    let rounds = std::env::var("TRAWL_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    let mut rng = seeded();
    let device = |nth: i64| {
        let rows = if nth % 2500 == 0 { 10_000 } else { 1 + nth % 7 };
        (
            format!("root.d{nth}"),
            "n",
            (0..rows).map(|time| (time, nth * nth + time)).collect(),
        )
    };
    let series: Vec<Series> = (0..10_000).map(device).collect();
    let values = series.iter().flat_map(|(.., points)| points).map(|it| it.1);
    let expected = (values.clone().count(), values.sum::<i64>());
    let scene = Scene::new(TsFile, &[series]);
    let fragments = (2 * std::thread::available_parallelism().unwrap().get()).clamp(8, 16);
    for round in 0..rounds {
        let batches = scene.scan(fragments, &mut rng).await.concat();
        let values = batches
            .iter()
            .flat_map(|it| it["n"].as_primitive::<Int64Type>().values());
        assert_eq!(
            (values.clone().count(), values.sum()),
            expected,
            "round {round}"
        );
    }
}

fn are_cut_and_cannot_be_forged(splits: &dyn OwnSplits) {
    assert!(splits.count() > 2, "the large device is cut");
    let last = splits.count() - 1;
    let alone = splits.encode(&[last]).unwrap();
    assert_eq!(TsFile.decode(&alone).unwrap().file(0), splits.file(last));
    for (path, wrong) in [("/0", json!(99)), ("/1/times/bytes/end", json!(u64::MAX))] {
        let mut forged: Value = serde_json::from_str(alone.get()).unwrap();
        *forged
            .pointer_mut(&format!("/splits/0/0/groups/0{path}"))
            .unwrap() = wrong;
        assert!(TsFile.decode(&to_raw_value(&forged).unwrap()).is_err());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_newest_value_wins_in_a_device_that_is_cut_and_shipped() {
    let (mut rng, mut expected) = (seeded(), BTreeMap::<i64, [Option<i64>; 2]>::new());
    let mut chunk = |written: i64| {
        let (field, mut time) = (rng.random_range(0..2), rng.random_range(-50_000..150_000));
        let point = |_| {
            time += rng.random_range(1..4);
            expected.entry(time).or_default()[field] = Some(written);
            (time, written)
        };
        (
            "root.large".to_owned(),
            ["a", "b"][field],
            (0..7000).map(point).collect(),
        )
    };
    let file = |file: i64| (0..5).map(|nth| chunk(file * 5 + nth)).collect();
    let files: Vec<_> = (0..11).map(file).collect();
    let shipped = Shipped {
        format: &TsFile,
        inspect: are_cut_and_cannot_be_forged,
    };
    let batches = Scene::new(shipped, &files).scan(2, &mut rng).await.concat();
    let mut rows = Vec::new();
    for batch in &batches {
        let [times, a, b] = ["time", "a", "b"].map(|it| batch[it].as_primitive::<Int64Type>());
        rows.extend(
            times
                .values()
                .iter()
                .copied()
                .zip(a.iter().zip(b).map(<[_; 2]>::from)),
        );
    }
    rows.sort_unstable();
    assert!(rows.into_iter().eq(expected));
}
