//! Keys that table formats define, and why none of them may be stored as a table's option.

const SELECTS_STATE: &str = "it would select another state of the table for every reader";
const SELECTS_FILES: &str = "it would point the table at other files";
const AFFECTS_WRITES: &str = "it affects writes, and only reader options can be set";

/// Each reason with the words that call for it. The first match wins, so that
/// `snapshot.time-retained` counts as a write setting and `scan.snapshot-id` as a selector.
const REASONS: [(&str, &str); 3] = [
    (
        AFFECTS_WRITES,
        "write writer sink commit compaction compression changelog bucket merge target \
         retained expire automatic",
    ),
    (
        SELECTS_STATE,
        "branch snapshot tag timestamp time version watermark incremental mode ref \
         versionasof timestampasof",
    ),
    (SELECTS_FILES, "path paths location"),
];

/// Why an undeclared `key` is refused for a table or a catalog, if it is of a known family.
pub(crate) fn reason(key: &str) -> Option<&'static str> {
    let has = |word: &str| {
        key.split(['.', '-', '_'])
            .any(|part| part.eq_ignore_ascii_case(word))
    };
    REASONS
        .iter()
        .find(|(_, words)| words.split(' ').any(has))
        .map(|&(reason, _)| reason)
}
