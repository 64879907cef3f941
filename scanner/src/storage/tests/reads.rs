use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use trawl_resources::Evictable;

use super::*;
use crate::testing::{Fault, Request, S3Server};

const PATH: &str = "s3://bucket/t/a.pq";

struct Scene {
    server: S3Server,
    storage: Storage,
    reader: Reader,
    file: File,
    bytes: Bytes,
}

impl Scene {
    async fn new(storage: Storage, size: u64) -> Self {
        let (server, bytes) = (S3Server::start(), pattern(size));
        server.put("t/a.pq", &bytes);
        let reader = storage.reader(access(server.options()));
        let file = only_file(&reader, "s3://bucket/t/").await;
        server.take_requests();
        Self {
            server,
            storage,
            reader,
            file,
            bytes,
        }
    }

    fn another_query(&self) -> Reader {
        self.storage.reader(access(self.server.options()))
    }

    /// The ranges requested since the last call, as starts and ends in order.
    fn requested(&self) -> Vec<(u64, u64)> {
        let requests = self
            .server
            .take_requests()
            .into_iter()
            .filter(Request::is_read);
        let ranges = requests.map(|request| {
            assert!(request.if_match.is_some(), "every read is pinned");
            request.range.map(|range| (range.start, range.end)).unwrap()
        });
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort();
        ranges
    }

    /// Reads, checks the bytes, and returns what was requested.
    async fn fetch(&self, ranges: &[(u64, u64)]) -> Vec<(u64, u64)> {
        let ranges: Vec<_> = ranges.iter().map(|&(start, end)| start..end).collect();
        let expected: Vec<_> = ranges
            .iter()
            .map(|range| part(&self.bytes, range))
            .collect();
        assert!(self.reader.read(&self.file, &ranges).await.unwrap() == expected);
        self.requested()
    }
}

#[tokio::test]
async fn near_ranges_share_a_request_and_large_ones_are_split() {
    let scene = Scene::new(storage(), 8 * MB).await;
    let wanted = [
        (500, 900),
        (7, 7),
        (0, 100),
        (50, 60),
        (MB, 3 * MB),
        (4 * MB, 7 * MB),
    ];
    let halfway = 11 * MB / 2;
    let requested = [(0, 900), (MB, 3 * MB), (4 * MB, halfway), (halfway, 7 * MB)];
    assert_eq!(scene.fetch(&wanted).await, requested);
    assert_eq!(
        scene.reader.caller.stats.bytes_fetched.load(Relaxed),
        900 + 5 * MB
    );
    assert_fails(
        read(&scene.reader, &scene.file, 0..10 * MB).await,
        ErrorKind::BadData,
        &[PATH],
    );
}

#[tokio::test]
async fn whatever_lies_within_bytes_fetched_before_is_a_hit() {
    let scene = Scene::new(storage(), 1000).await;
    for range in [(100, 200), (50, 300), (250, 600), (600, 700)] {
        assert_eq!(scene.fetch(&[range]).await, [range]);
    }
    assert!(scene.reader.is_cached(&scene.file, &[50..700, 0..0]));
    assert!(!scene.reader.is_cached(&scene.file, &[60..70, 50..701]));
    assert_eq!(scene.fetch(&[(120, 130), (50, 700), (299, 601)]).await, []);
    assert_eq!(scene.reader.caller.stats.cache_hits.load(Relaxed), 3);

    let again = scene.another_query();
    let file = only_file(&again, "s3://bucket/t/").await;
    assert_eq!(
        read(&again, &file, 60..690).await.unwrap(),
        part(&scene.bytes, &(60..690))
    );
    assert_eq!(
        scene.server.take_requests().len(),
        1,
        "one listing and nothing else"
    );
}

#[tokio::test]
async fn an_overwritten_file_is_seen_at_once_and_versions_never_mix() {
    let scene = Scene::new(storage(), 1000).await;
    scene.fetch(&[(0, 3)]).await;
    scene.server.put("t/a.pq", [b'n'; 1000]);
    assert_fails(
        read(&scene.reader, &scene.file, 0..9).await,
        ErrorKind::FileChanged,
        &[PATH],
    );
    let file = only_file(&scene.reader, PATH).await;
    assert_eq!(read(&scene.reader, &file, 0..3).await.unwrap(), "nnn");
    std::fs::remove_file(scene.server.root().join("t/a.pq")).unwrap();
    assert_fails(
        read(&scene.reader, &file, 5..9).await,
        ErrorKind::FileChanged,
        &[PATH],
    );
}

#[tokio::test]
async fn nothing_is_cached_of_a_new_file_or_with_caches_off() {
    let young = Tuning {
        settle: Duration::from_secs(7200),
        ..quick()
    };
    let mut off = Scene::new(storage(), 10).await;
    off.fetch(&[(0, 10)]).await;
    off.reader = off.storage.reader(Access {
        use_caches: false,
        ..access(off.server.options())
    });
    for scene in [Scene::new(storage_with(young), 10).await, off] {
        assert_eq!(scene.reader.cache_key(&scene.file), None);
        assert_eq!(scene.fetch(&[(0, 10)]).await, [(0, 10)]);
        assert_eq!(scene.fetch(&[(0, 10)]).await, [(0, 10)]);
    }
}

#[tokio::test]
async fn cached_bytes_are_not_served_to_other_credentials() {
    let scene = Scene::new(storage(), 10).await;
    scene.fetch(&[(0, 10)]).await;
    let wrong = changed(scene.server.options(), &[("s3.secret-key", "wrong")]);
    let stranger = scene.storage.reader(access(wrong));
    assert_fails(
        read(&stranger, &scene.file, 0..10).await,
        ErrorKind::Denied,
        &[],
    );
}

#[tokio::test]
async fn the_cache_keeps_to_its_size_and_gives_way_to_queries() {
    let budget = Budget::new(MB);
    let scene = Scene::new(Storage::tuned(&budget, 250_000, quick()), MB).await;
    let cache = &scene.storage.0.fetcher.cache;
    for start in (0..500_000).step_by(100_000) {
        scene.fetch(&[(start, start + 100_000)]).await;
        assert!(cache.used_bytes() <= 250_000);
    }
    assert_eq!(scene.fetch(&[(300_000, 500_000)]).await, []);
    let _all = budget.share(MB).try_reserve(MB).unwrap();
    assert_eq!(scene.fetch(&[(400_000, 500_000)]).await.len(), 1);
    assert_eq!(cache.used_bytes(), 0);
}

#[tokio::test]
async fn a_failed_read_resumes_where_it_broke_off() {
    let scene = Scene::new(storage(), 5000).await;
    let faults = [
        Fault::error(503, "SlowDown"),
        Fault::CutBody(1000),
        Fault::Reset,
    ];
    for fault in faults
        .into_iter()
        .chain([Fault::error(500, "InternalError"), Fault::CutBody(5)])
    {
        scene.server.inject(Request::is_read, fault);
    }
    let requested = scene.fetch(&[(100, 5000)]).await;
    let starts: Vec<_> = requested.into_iter().map(|(start, _)| start).collect();
    assert_eq!(starts, [100, 100, 1100, 1100, 1100, 1105]);
    assert_eq!(scene.reader.caller.stats.bytes_fetched.load(Relaxed), 4900);
}

#[tokio::test]
async fn a_stalled_body_is_given_up_and_resumed() {
    let impatient = Tuning {
        stall: Duration::from_secs(1),
        ..quick()
    };
    let scene = Scene::new(storage_with(impatient), 5000).await;
    scene.server.inject(Request::is_read, Fault::StallBody(700));
    assert_eq!(scene.fetch(&[(0, 5000)]).await.last(), Some(&(700, 5000)));
}

#[tokio::test]
async fn only_tries_that_bring_nothing_count_towards_giving_up() {
    let scene = Scene::new(storage(), 100).await;
    (0..20).for_each(|_| scene.server.inject(Request::is_read, Fault::CutBody(1)));
    assert_eq!(scene.fetch(&[(0, 50)]).await.len(), 21);
    (0..8).for_each(|_| {
        scene
            .server
            .inject(Request::is_read, Fault::error(503, "SlowDown"))
    });
    let outcome = read(&scene.reader, &scene.file, 50..100).await;
    assert_fails(
        outcome,
        ErrorKind::Unavailable,
        &[PATH, "SlowDown", "8 tries"],
    );
    assert_eq!(scene.requested().len(), 8);
    assert_eq!(
        scene.fetch(&[(50, 100)]).await,
        [(50, 100)],
        "a failure is not remembered"
    );
}

#[tokio::test]
async fn a_refused_connection_is_given_up_soon() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}", socket.local_addr().unwrap());
    let options = changed(S3Server::start().options(), &[("s3.endpoint", &endpoint)]);
    let outcome = storage()
        .reader(access(options))
        .listing("s3://bucket/t")
        .await;
    assert_fails(
        outcome,
        ErrorKind::Unavailable,
        &["cannot connect", &endpoint, "3 tries"],
    );
}

#[tokio::test]
async fn a_shared_read_outlives_its_first_requester() {
    let scene = Scene::new(storage(), 1000).await;
    let (hold, other) = (scene.server.hold(Request::is_read), scene.another_query());
    let mut first = read(&scene.reader, &scene.file, 0..1000).boxed();
    assert!((&mut first).now_or_never().is_none());
    hold.arrived().await;
    let mut second = read(&other, &scene.file, 10..20).boxed();
    assert!((&mut second).now_or_never().is_none());
    drop(first);
    hold.release();
    assert_eq!(second.await.unwrap(), part(&scene.bytes, &(10..20)));
    assert_eq!(scene.requested(), [(0, 1000)]);
}

#[tokio::test]
async fn a_read_that_nobody_wants_stops_and_frees_its_slot() {
    let scene = Scene::new(
        storage_with(Tuning {
            most_requests: 1,
            ..quick()
        }),
        1000,
    )
    .await;
    let hold = scene.server.hold(Request::is_read);
    let mut unwanted = read(&scene.reader, &scene.file, 0..1000).boxed();
    assert!((&mut unwanted).now_or_never().is_none());
    hold.arrived().await;
    drop(unwanted);
    hold.abandoned().await;
    assert_eq!(scene.fetch(&[(0, 1000)]).await, [(0, 1000), (0, 1000)]);
    assert!(scene.storage.0.fetcher.is_idle());
}

#[tokio::test]
async fn a_backoff_holds_no_slot_and_ends_with_its_reader() {
    let patient = Tuning {
        first_backoff: Duration::from_secs(5),
        most_requests: 1,
        ..quick()
    };
    let scene = Scene::new(storage_with(patient), 1000).await;
    scene
        .server
        .inject(Request::is_read, Fault::error(503, "SlowDown"));
    let throttled = scene.another_query();
    let stats = throttled.caller.stats.clone();
    let mut unwanted = read(&throttled, &scene.file, 0..10).boxed();
    assert!((&mut unwanted).now_or_never().is_none());
    while stats.requests.load(Relaxed) == 0 {
        tokio::task::yield_now().await;
    }
    assert_eq!(scene.fetch(&[(500, 600)]).await, [(0, 10), (500, 600)]);
    drop(unwanted);
    while !scene.storage.0.fetcher.is_idle() {
        tokio::task::yield_now().await;
    }
    assert_eq!(stats.requests.load(Relaxed), 1);
}

#[tokio::test]
async fn many_reads_are_in_flight_at_once() {
    let scene = Scene::new(storage(), 1000).await;
    let count = scene.reader.network().tuning.most_requests as u64;
    let holds: Vec<_> = (0..count)
        .map(|_| scene.server.hold(Request::is_read))
        .collect();
    let reads = (0..count).map(|at| read(&scene.reader, &scene.file, at..at + 1).boxed());
    let mut reads: Vec<_> = reads.collect();
    assert!(reads.iter_mut().all(|read| read.now_or_never().is_none()));
    for hold in &holds {
        hold.arrived().await;
    }
    drop(holds);
    let bytes = futures::future::try_join_all(reads).await.unwrap().concat();
    assert_eq!(bytes, part(&scene.bytes, &(0..count)));
}
