//! Which requests to make for a set of byte ranges.

use std::ops::Range;

/// A connection carries about 2 MB in the time a request waits for its first byte, so a request
/// much larger than that is faster in parallel parts. A request also costs both ends about as
/// much work as a few hundred kilobytes do, so a smaller gap is cheaper to fetch than to skip.
pub(super) const LIMITS: MergeLimits = MergeLimits {
    gap_bytes: 256 << 10,
    unasked_bytes: 512 << 10,
    request_bytes: 2 << 20,
};

/// While few downloads are under way, what a query waits for is its slowest connection, so parts
/// are smaller. A small file is one request all the same.
pub(super) fn download_limits(file_bytes: u64, parts_under_way: usize) -> MergeLimits {
    let is_idle = parts_under_way < 48 && file_bytes > 4 * LIMITS.request_bytes;
    MergeLimits {
        request_bytes: if is_idle {
            384 << 10
        } else {
            LIMITS.request_bytes
        },
        ..LIMITS
    }
}

#[derive(Clone, Copy)]
pub(super) struct MergeLimits {
    /// The widest gap that is fetched.
    pub gap_bytes: u64,
    /// The most that the gaps of one span add up to.
    pub unasked_bytes: u64,
    pub request_bytes: u64,
}

/// Spans that between them hold each wanted range in one piece, in order of start and of end.
/// Only a range that is itself larger than a request makes a span that large.
pub(super) fn merge_ranges(wanted: &[Range<u64>], limits: MergeLimits) -> Vec<Range<u64>> {
    let mut wanted: Vec<_> = wanted.iter().filter(|range| !range.is_empty()).collect();
    wanted.sort_unstable_by_key(|range| (range.start, u64::MAX - range.end));
    let (mut spans, mut unasked) = (Vec::<Range<u64>>::new(), 0);
    for range in wanted {
        if let Some(span) = spans.last_mut() {
            let gap = range.start.saturating_sub(span.end);
            let is_near = gap <= limits.gap_bytes && unasked + gap <= limits.unasked_bytes;
            if range.end <= span.end || is_near && range.end - span.start <= limits.request_bytes {
                span.end = span.end.max(range.end);
                unasked += gap;
                continue;
            }
        }
        spans.push(range.clone());
        unasked = 0;
    }
    spans
}

/// Cuts a span into the fewest requests, all of about one size.
pub(super) fn split_span(
    span: Range<u64>,
    limits: MergeLimits,
) -> impl Iterator<Item = Range<u64>> {
    let bytes = span.end - span.start;
    let parts = bytes.div_ceil(limits.request_bytes);
    let part_bytes = bytes.div_ceil(parts.max(1));
    (0..parts).map(move |part| {
        let start = span.start + part * part_bytes;
        start..span.end.min(start.saturating_add(part_bytes))
    })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    const SMALL: MergeLimits = MergeLimits {
        gap_bytes: 10,
        unasked_bytes: 15,
        request_bytes: 100,
    };

    #[test]
    fn near_ranges_merge_until_a_limit_is_reached() {
        assert_eq!(
            merge_ranges(&[20..30, 0..10, 5..6, 41..50, 7..7], SMALL),
            [0..30, 41..50]
        );
        assert_eq!(
            merge_ranges(&[0..1, 10..11, 20..21], SMALL),
            [0..11, 20..21]
        );
        assert_eq!(
            merge_ranges(&[0..60, 60..120, 120..160], SMALL),
            [0..60, 60..160]
        );
    }

    #[test]
    fn parts_are_small_only_in_a_large_file_while_little_else_is_under_way() {
        let parts =
            |file_bytes, busy| split_span(0..1 << 20, download_limits(file_bytes, busy)).count();
        assert_eq!(
            [parts(9 << 20, 0), parts(9 << 20, 48), parts(8 << 20, 0)],
            [3, 1, 1]
        );
    }

    #[test]
    fn a_large_span_is_cut_evenly() {
        assert_eq!(split_span(5..105, SMALL).count(), 1);
        assert_eq!(
            split_span(0..201, SMALL).collect::<Vec<_>>(),
            [0..67, 67..134, 134..201]
        );
    }

    #[test]
    fn every_range_lies_in_one_span_and_parts_tile_it() {
        for seed in 0..500 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut range = |_| {
                let start = random.random_range(0..1000);
                start..start + random.random_range(1..150)
            };
            let wanted: Vec<_> = (0..seed % 20).map(&mut range).collect();
            let spans = merge_ranges(&wanted, SMALL);
            assert!(
                spans.is_sorted_by(|a, b| a.start < b.start && a.end < b.end),
                "seed {seed}"
            );
            for range in &wanted {
                let holds = |span: &Range<u64>| span.start <= range.start && range.end <= span.end;
                assert!(spans.iter().any(holds), "seed {seed}");
            }
            for span in spans {
                assert!(
                    split_span(span.clone(), SMALL).flatten().eq(span),
                    "seed {seed}"
                );
            }
        }
    }
}
