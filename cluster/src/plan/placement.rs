//! Which task reads which split.

use std::cmp::Reverse;
use std::collections::HashMap;

use twox_hash::XxHash64;

/// How far above the mean a task's load may go to keep a file on its usual worker.
const SLACK_PERCENT: u64 = 10;
/// What a split costs beside its bytes.
const SPLIT_BYTES: u64 = 4 << 10;

/// `workers` from the one that `file` likes best. It depends on nothing else, so a worker that comes or
/// goes moves only its own share of the files.
pub(crate) fn ranking(file: &str, workers: &[&str]) -> Vec<usize> {
    let seed = XxHash64::oneshot(0, file.as_bytes());
    let mut order: Vec<_> = (0..workers.len()).collect();
    order.sort_by_cached_key(|at| XxHash64::oneshot(seed, workers[*at].as_bytes()));
    order
}

/// For each of `splits`, a file and a size, its worker: the first in its file's [`ranking`] that has room.
pub(super) fn balanced(splits: &[(&str, u64)], workers: &[&str]) -> Vec<usize> {
    let cost = |split: usize| splits[split].1 + SPLIT_BYTES;
    let mut of_file: HashMap<&str, (u64, Vec<usize>)> = HashMap::new();
    for (split, (file, _)) in splits.iter().enumerate() {
        let (bytes, _) = (of_file.entry(file)).or_insert_with(|| (0, ranking(file, workers)));
        *bytes += cost(split);
    }
    let mean = (0..splits.len()).map(cost).sum::<u64>() / workers.len() as u64;
    let most_bytes = mean + mean / 100 * SLACK_PERCENT;

    // Large files go first, since the small ones can then even things out.
    let mut order: Vec<_> = (0..splits.len()).collect();
    order.sort_by_key(|split| (Reverse(of_file[splits[*split].0].0), splits[*split].0));
    let (mut loads, mut placed) = (vec![0; workers.len()], vec![0; splits.len()]);
    for split in order {
        let mut ranked = of_file[splits[split].0].1.iter().copied();
        let least_loaded = ranked.clone().min_by_key(|worker| loads[*worker]);
        let with_room = ranked.find(|worker| loads[*worker] + cost(split) <= most_bytes);
        placed[split] = with_room.or(least_loaded).unwrap_or_default();
        loads[placed[split]] += cost(split);
    }
    placed
}

/// For each of `splits` its task, so that the tasks one after another give the splits in order.
pub(super) fn in_runs(splits: &[(&str, u64)], tasks: usize) -> Vec<usize> {
    let costs = splits
        .iter()
        .map(|(_, bytes)| u128::from(bytes + SPLIT_BYTES));
    let total: u128 = costs.clone().sum();
    let task = |before: &mut u128, cost: u128| {
        *before += cost;
        Some(((*before - cost.div_ceil(2)) * tasks as u128 / total) as usize)
    };
    costs.scan(0, task).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKERS: [&str; 5] = ["a", "b", "c", "d", "e"];

    fn files(count: u64) -> Vec<(String, u64)> {
        (0..count)
            .map(|at| (format!("f{at}"), (1 + at * 7919 % 100) << 20))
            .collect()
    }

    fn place(files: &[(String, u64)], workers: &[&str]) -> Vec<usize> {
        let splits: Vec<_> = files
            .iter()
            .map(|(name, bytes)| (&**name, *bytes))
            .collect();
        balanced(&splits, workers)
    }

    fn loads(sizes: impl Iterator<Item = u64>, placed: &[usize]) -> Vec<u64> {
        let mut loads = vec![0; placed.iter().max().unwrap() + 1];
        sizes
            .zip(placed)
            .for_each(|(bytes, worker)| loads[*worker] += bytes);
        loads
    }

    #[test]
    fn no_worker_gets_much_more_than_its_share() {
        let files = files(200);
        let loads = loads(files.iter().map(|it| it.1), &place(&files, &WORKERS));
        let mean = loads.iter().sum::<u64>() / 5;
        assert!(
            loads.iter().all(|load| *load <= mean * 111 / 100),
            "{loads:?}"
        );
    }

    #[test]
    fn one_large_file_is_shared_out() {
        let placed = balanced(&[("only", 8 << 20); 8], &WORKERS[..4]);
        assert_eq!(loads([1; 8].into_iter(), &placed), [2; 4]);
    }

    #[test]
    fn most_files_keep_their_worker_under_another_filter_and_when_a_worker_joins() {
        let files = files(1000);
        let before = place(&files, &WORKERS[..4]);
        let kept = |after: Vec<usize>| after.iter().zip(&before).filter(|(a, b)| a == b).count();
        assert!(kept(place(&files[..500], &WORKERS[..4])) > 450);
        assert!(kept(place(&files, &WORKERS)) > 750);
    }

    #[test]
    fn runs_keep_the_order_and_are_even() {
        assert_eq!(in_runs(&[("f", 1 << 20); 6], 3), [0, 0, 1, 1, 2, 2]);
        assert_eq!(in_runs(&[("f", 0)], 3), [1]);
        assert_eq!(in_runs(&[], 3), [0; 0]);
    }
}
