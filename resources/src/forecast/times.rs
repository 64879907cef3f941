//! A sample of times, and a lower confidence bound on their mean.
//!
//! The bound comes from betting. Stake a part `s` of your wealth on each time `t`, at odds that are
//! fair if the mean is `m`: the wealth is multiplied by `1 - s + s * t / m`. If the true mean is at
//! most `m`, the chance that the wealth *ever* grows `k`-fold is at most `1 / k` (Ville's
//! inequality). So the bound holds for times of any distribution, however often it is looked at,
//! and one very slow split cannot carry it as it carries an average. It does assume that the splits
//! so far are like those to come.

use std::time::Duration;

/// The chance that the bound ever exceeds the true mean.
const RISK: f64 = 0.001;

/// Bold bets decide early on even times; timid ones survive many splits that cost nearly nothing.
const STAKES: [f64; 3] = [0.9, 0.5, 0.1];

/// The bound is found to a thousandth of the mean.
const BISECTIONS: usize = 10;

/// Times are rounded down to one of `1 << STEP_BITS` steps between two powers of two.
const STEP_BITS: u32 = 3;
const STEPS: usize = 1 << STEP_BITS;
const BUCKETS: usize = (u64::BITS - STEP_BITS + 1) as usize * STEPS;

/// A histogram: its size does not grow with the sample.
#[derive(Clone)]
pub(super) struct Times {
    buckets: [u32; BUCKETS],
    count: u64,
    sum_nanos: u128,
}

impl Times {
    pub(super) const EMPTY: Self = Self {
        buckets: [0; BUCKETS],
        count: 0,
        sum_nanos: 0,
    };

    pub(super) fn record(&mut self, time: Duration) {
        let nanos = time.as_nanos().min(u64::MAX.into());
        let bucket = &mut self.buckets[bucket_of(nanos as u64)];
        *bucket = bucket.saturating_add(1);
        self.count += 1;
        self.sum_nanos += nanos;
    }

    pub(super) fn mean_seconds(&self) -> f64 {
        self.sum_nanos as f64 / 1e9 / self.count.max(1) as f64
    }

    /// What the true mean is at least. It is never more than [`mean_seconds`](Self::mean_seconds).
    pub(super) fn least_mean_seconds(&self) -> f64 {
        let (mut refuted, mut plausible) = (0.0, self.mean_seconds());
        if plausible == 0.0 {
            return 0.0;
        }
        let sample: Vec<_> = (0..BUCKETS)
            .filter(|&bucket| self.buckets[bucket] > 0)
            .map(|bucket| (floor_nanos(bucket) as f64 / 1e9, self.buckets[bucket]))
            .collect();
        // The stakes share the risk.
        let goal = (STAKES.len() as f64 / RISK).ln();
        for _ in 0..BISECTIONS {
            let mean = f64::midpoint(refuted, plausible);
            let log_wealth = |stake: f64| -> f64 {
                let gain = |seconds: f64| (1.0 - stake + stake * seconds / mean).ln();
                let gains = sample.iter().map(|&(time, n)| gain(time) * f64::from(n));
                gains.sum()
            };
            if STAKES.into_iter().any(|stake| log_wealth(stake) >= goal) {
                refuted = mean;
            } else {
                plausible = mean;
            }
        }
        refuted
    }
}

fn bucket_of(nanos: u64) -> usize {
    let shift = (nanos | STEPS as u64).ilog2() - STEP_BITS;
    shift as usize * STEPS + (nanos >> shift) as usize
}

fn floor_nanos(bucket: usize) -> u64 {
    let shift = (bucket / STEPS).saturating_sub(1);
    ((bucket - shift * STEPS) as u64) << shift
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_rounded_down_by_at_most_an_eighth() {
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for nanos in (0..1000).chain(edges).chain([u64::MAX]) {
            let floor = floor_nanos(bucket_of(nanos));
            assert!(floor <= nanos && nanos - floor <= nanos / 8, "{nanos}");
        }
        assert_eq!(bucket_of(u64::MAX), BUCKETS - 1);
    }
}
