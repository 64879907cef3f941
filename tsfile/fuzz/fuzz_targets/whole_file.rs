//! Any bytes give values or an error: no panic, no hang and no great allocation.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = trawl_tsfile::decode_whole(file);
});
