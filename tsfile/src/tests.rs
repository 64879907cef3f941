//! Whole files, sound and damaged. The engine's tests compare their values with other readers'.

use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::compression::Compression;
use crate::cursor::Cursor;
use crate::encoding::{Encoding, integers};
use crate::{Error, Statistics, decode_whole};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/tsfile")
}

/// Each file that has an answer, with that answer's number of rows.
fn answered() -> Vec<(PathBuf, Vec<u8>, usize)> {
    let folders = ["", "encodings", "java"].map(|it| fixtures().join(it).read_dir().unwrap());
    let mut paths: Vec<_> = folders
        .into_iter()
        .flatten()
        .map(|it| it.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "rows"));
    paths.sort();
    assert_eq!(paths.len(), 14);
    let read = |path: PathBuf| {
        let rows = std::fs::read_to_string(&path).unwrap().lines().count() - 1;
        let file = std::fs::read(path.with_extension("tsfile")).unwrap();
        (path, file, rows)
    };
    paths.into_iter().map(read).collect()
}

fn small() -> Vec<u8> {
    std::fs::read(fixtures().join("other_tags.tsfile")).unwrap()
}

fn decoded(encoding: Encoding, bytes: &[u8], count: u32, last: u64) -> crate::Result<Vec<i32>> {
    let statistics = Statistics {
        count,
        numbers: [0, last, last],
        ..Statistics::default()
    };
    integers(encoding, Cursor(bytes), &statistics)
}

#[test]
fn every_fixture_decodes() {
    for (path, file, rows) in answered() {
        let decoded = decode_whole(&file).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        // In a tree, each series counts its own rows.
        let is_tree = path
            .file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with("tree");
        assert!(decoded == rows || (is_tree && decoded > rows), "{path:?}");
    }
}

#[test]
fn a_mutated_file_gives_values_or_an_error() {
    let seed = std::env::var("TRAWL_SEED").map_or(6, |seed| seed.parse().unwrap());
    println!("TRAWL_SEED={seed}");
    let (mut rng, mut refused, mut read) = (StdRng::seed_from_u64(seed), 0, 0);
    for (_, sound, _) in answered() {
        for _ in 0..300 {
            let mut file = sound.clone();
            for _ in 0..rng.random_range(1..4) {
                let [at, from] = [(); 2].map(|()| rng.random_range(0..file.len() - 8));
                match rng.random_range(0..5) {
                    0 => file[at] ^= 1 << rng.random_range(0..8),
                    1 => file[at] = rng.random(),
                    2 => file[at..at + 5].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0x07]),
                    3 => file[at..at + rng.random_range(1..8)].fill(0),
                    _ => file.copy_within(from..from + 8, at),
                }
            }
            *(if decode_whole(&file).is_ok() {
                &mut read
            } else {
                &mut refused
            }) += 1;
        }
    }
    assert!(
        refused > 1000 && read > 100,
        "{refused} refused, {read} read"
    );
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let file = small();
    for bytes in 0..file.len() {
        assert_eq!(
            decode_whole(&file[..bytes]),
            Err(Error::Unsealed),
            "{bytes}"
        );
    }
    assert_eq!(decode_whole(b"PAR1 and so on"), Err(Error::NotTsFile));
}

#[test]
fn an_old_version_is_refused_by_name() {
    let error = decode_whole(b"TsFile000002 and so on TsFile").unwrap_err();
    assert_eq!(error, Error::unsupported("format version 1 or 2"));
}

#[test]
fn an_index_that_leads_back_to_itself_is_refused() {
    // One child with an empty name at offset 7, which is this node; then an end and a kind.
    let node = [&[1, 0][..], &7_u64.to_be_bytes(), &[0; 9]].concat();
    let footer = [&node[..], &7_u64.to_be_bytes()].concat();
    let length = (footer.len() as u32).to_be_bytes();
    let file = [b"TsFile\x03", &node[..], &footer, &length, b"TsFile"].concat();
    assert_eq!(
        decode_whole(&file),
        Err(Error::Corrupt("the index has a cycle"))
    );
}

#[test]
fn a_run_longer_than_its_page_is_refused() {
    let billion = [7, 1, 0xfe, 0xff, 0xff, 0xff, 0x07, 1];
    assert!(decoded(Encoding::Rle, &billion, 10, 0).is_err());
    let steps = [&i32::MAX.to_be_bytes()[..], &[0; 12]].concat();
    assert!(decoded(Encoding::Ts2Diff, &steps, 10, 0).is_err());
    assert!(decoded(Encoding::Rlbe, &steps, 10, 0).is_err());
}

#[test]
fn a_page_that_expands_past_its_size_is_refused() {
    let plain = vec![0; 100_000];
    let (mut gzip, level) = (Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut flate2::read::GzEncoder::new(&*plain, level), &mut gzip).unwrap();
    for (compression, stored) in [
        (Compression::Gzip, gzip),
        (Compression::Lz4, lz4_flex::block::compress(&plain)),
        (Compression::Lzma2, liblzma::encode_all(&*plain, 0).unwrap()),
        (
            Compression::Snappy,
            snap::raw::Encoder::new().compress_vec(&plain).unwrap(),
        ),
        (Compression::Zstd, zstd::bulk::compress(&plain, 1).unwrap()),
    ] {
        assert_eq!(compression.expand(&stored, plain.len()).unwrap(), plain);
        assert!(compression.expand(&stored, 100).is_err(), "{compression:?}");
        assert!(
            compression.expand(&stored, 200_000).is_err(),
            "{compression:?}"
        );
    }
}

#[test]
fn sprintz_finds_out_that_the_writer_took_plain_steps() {
    // From 0, eight steps of 30,000, each folded to 59,999 in 16 bits.
    let block = [vec![16, 0], 59_999_u16.to_be_bytes().repeat(8)].concat();
    let steps: Vec<_> = (0..9).map(|nth| nth * 30_000).collect();
    assert_eq!(
        decoded(Encoding::Sprintz, &block, 9, 240_000).unwrap(),
        steps
    );
    assert!(decoded(Encoding::Sprintz, &block, 9, 1).is_err());
}

#[test]
fn the_end_marker_of_gorilla_is_a_value_like_any_other() {
    assert_eq!(
        decoded(Encoding::Gorilla, &[0x80, 0, 0, 0, 0], 3, 0).unwrap(),
        [i32::MIN; 3]
    );
}
