//! The coordinator's side. Every test ends by settling its network, which checks the rules too.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all};
use tokio::time::{Instant, advance, sleep};
use trawl_resources::ErrorKind::{BadData, Bug, Cancelled, Dispatch, TimedOut};
use trawl_resources::{
    Attempt, Dispatcher, Error, LinkError, Live, Outcome, Query, Registry, Result, Token,
};

use super::network::{Call, Fate, Network, Wire};
use super::{DAY, SILENCE, failed, fragment, kind, millis, secs};

/// One attempt on three workers.
struct Cluster {
    network: Arc<Network>,
    query: Query,
    attempt: Attempt,
    dispatcher: Arc<Dispatcher<Wire>>,
    began: Instant,
}

impl Cluster {
    fn new(fate: impl FnMut(Call, usize) -> Fate + Send + 'static) -> Self {
        Self::timed(None, None, fate)
    }

    fn timed(
        timeout: Option<Duration>,
        call_timeout: Option<Duration>,
        fate: impl FnMut(Call, usize) -> Fate + Send + 'static,
    ) -> Self {
        let network = Network::new(&[secs(0), secs(1000), 400 * DAY], fate);
        let (query, began) = (Registry::default().begin(None), Instant::now());
        let attempt = query.next_attempt().unwrap();
        let deadline = timeout.map(|timeout| began + timeout);
        Self {
            dispatcher: network.dispatcher(&attempt, deadline, call_timeout),
            network,
            query,
            attempt,
            began,
        }
    }

    /// Gives the token that the fragment went with.
    async fn dispatch(&self, worker: usize, task: usize) -> Result<Token> {
        let (wire, token) = (self.network.wire(worker), std::cell::Cell::new(None));
        let send = |ticket: trawl_resources::Ticket| {
            token.set(Some(ticket.token));
            wire.send(ticket)
        };
        (self.dispatcher.dispatch(worker, fragment(task), send)).await?;
        Ok(token.get().unwrap())
    }

    fn count(&self, call: Call) -> usize {
        let calls = self.network.calls.lock();
        calls.iter().filter(|it| it.0 == call).count()
    }

    async fn failure(&self) -> Error {
        self.attempt.ended().await.into_result().unwrap_err()
    }

    async fn assert_workers_are_clean(&self) {
        sleep(millis(1)).await;
        for worker in 0..3 {
            assert_eq!(self.network.registry(worker).live(), Live::default());
        }
    }

    fn fail_on(&self, worker: usize) {
        let attempt = self.network.registry(worker).attempt(self.attempt.key());
        attempt.unwrap().close(failed(BadData));
    }

    async fn settle(self) {
        let dispatcher = Arc::downgrade(&self.dispatcher);
        drop((self.query, self.dispatcher));
        sleep(SILENCE + millis(1)).await;
        assert_eq!(dispatcher.strong_count(), 0);
        self.network.settle().await;
    }
}

fn prompt(_: Call, _: usize) -> Fate {
    Fate::prompt()
}

/// Calls of one kind meet `fates` in turn, and the last from then on. All others are prompt.
fn only<const N: usize>(which: Call, fates: [Fate; N]) -> impl FnMut(Call, usize) -> Fate {
    let mut turns = (0..N).chain(std::iter::repeat(N - 1));
    move |call, _| match call == which {
        true => fates[turns.next().unwrap()].clone(),
        false => Fate::prompt(),
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_without_a_fragment() {
    let cluster = Cluster::new(prompt);
    cluster.attempt.start();
    sleep(secs(60)).await;
    cluster.dispatcher.finish().await.unwrap();
    assert_eq!(*cluster.network.calls.lock(), []);
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn fragments_share_their_workers_token_and_a_finish_frees_every_worker() {
    let cluster = Cluster::new(|_, _| Fate::delayed(millis(5), millis(5)));
    for sent in join_all((0..6).map(|task| cluster.dispatch(task % 2, task))).await {
        sent.unwrap();
    }
    sleep(secs(30)).await;
    cluster.dispatch(0, 6).await.unwrap();
    cluster.dispatcher.finish().await.unwrap();
    assert_eq!(
        [Call::Token, Call::Close].map(|it| cluster.count(it)),
        [2, 2]
    );
    assert_eq!(cluster.count(Call::Beat), 2 * 4 * 30);
    cluster.assert_workers_are_clean().await;
    assert_eq!(kind(cluster.dispatch(0, 7).await), Some(Cancelled));
    assert!(cluster.attempt.outcome().is_none());
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn validity_covers_two_calls_within_the_time_left_and_a_day() {
    for (timeout, call_timeout, validity) in [
        (None, None, secs(120)),
        (None, Some(secs(10)), secs(25)),
        (Some(secs(7)), None, secs(7)),
        (Some(secs(7)), Some(secs(10)), secs(7)),
        (Some(9 * DAY), Some(Duration::MAX), DAY),
    ] {
        let cluster = Cluster::timed(timeout, call_timeout, prompt);
        assert_eq!(cluster.dispatch(0, 0).await.unwrap().validity(), validity);
        sleep(secs(4)).await;
        cluster.dispatch(0, 1).await.unwrap();
        assert_eq!(cluster.count(Call::Token), 1);
        cluster.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_fragment_that_comes_long_after_the_first_gets_a_new_token() {
    let cluster = Cluster::new(prompt);
    let first = cluster.dispatch(0, 0).await.unwrap();
    sleep(secs(200)).await;
    let second = cluster.dispatch(0, 1).await.unwrap();
    assert_eq!(second.deadline(), first.deadline() + secs(200));
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_token_cannot_reopen_an_attempt_that_the_worker_has_forgotten() {
    let (began, slow) = (Instant::now(), Fate::delayed(secs(100), secs(0)));
    let cluster = Cluster::new(move |call, _| match call {
        Call::Send if began.elapsed() > secs(1) => slow.clone(),
        Call::Beat | Call::Close if began.elapsed() > secs(100) => Fate::lost(),
        _ => Fate::prompt(),
    });
    cluster.dispatch(0, 0).await.unwrap();
    sleep(secs(100)).await;
    assert_eq!(kind(cluster.dispatch(0, 1).await), Some(Dispatch));
    assert_eq!(
        [Call::Token, Call::Send].map(|it| cluster.count(it)),
        [2, 2]
    );
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_restart_between_fragments_is_retryable_with_an_old_token_or_a_new() {
    for wait in [secs(1), secs(100)] {
        let cluster = Cluster::new(prompt);
        cluster.dispatch(1, 0).await.unwrap();
        cluster.network.restart(1, secs(1000));
        sleep(wait).await;
        let error = format!("{:?}", cluster.dispatch(1, 1).await.unwrap_err());
        assert!(error.starts_with("Dispatch: worker w1: "), "{error}");
        assert!(error.contains("restart"), "{error}");
        cluster.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_breaks_or_hangs_is_made_again_with_the_same_token() {
    for first in [Fate::refused(), Fate::delayed(secs(0), secs(60))] {
        let cluster = Cluster::timed(
            None,
            Some(secs(9)),
            only(Call::Send, [first, Fate::prompt()]),
        );
        cluster.dispatch(0, 0).await.unwrap();
        assert_eq!(
            [Call::Token, Call::Send].map(|it| cluster.count(it)),
            [1, 2]
        );
        cluster.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_is_awaited_while_beats_come_back() {
    let cluster = Cluster::new(only(Call::Send, [Fate::delayed(secs(0), secs(300))]));
    cluster.dispatch(0, 0).await.unwrap();
    cluster.dispatcher.finish().await.unwrap();
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_on_the_second_fragment_of_three_cancels_the_first_and_the_third() {
    let cluster = Cluster::new(only(Call::Send, [Fate::prompt(), Fate::refused()]));
    cluster.dispatch(0, 0).await.unwrap();
    for worker in [1, 2] {
        let error = cluster.dispatch(worker, worker).await.unwrap_err();
        assert_eq!(
            format!("{error:?}"),
            "Dispatch: worker w1: the connection broke"
        );
    }
    assert_eq!(kind(cluster.dispatcher.finish().await), Some(Dispatch));
    cluster.assert_workers_are_clean().await;
    let counts = [Call::Token, Call::Send, Call::Close].map(|it| cluster.count(it));
    assert_eq!(counts, [2, 3, 2]);
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_sent_again_and_keeps_its_kind_and_words() {
    let (cluster, tries) = (Cluster::new(prompt), std::cell::Cell::new(0));
    let send = async |_| {
        tries.set(tries.get() + 1);
        Err(LinkError::Refused(Error::bad_data("no footer")))
    };
    (cluster.dispatcher.dispatch(0, fragment(0), send).await).unwrap_err();
    assert_eq!(
        format!("{:?}", cluster.failure().await),
        "BadData: no footer"
    );
    assert_eq!(tries.get(), 1);
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_does_not_exist_is_an_error() {
    let cluster = Cluster::new(prompt);
    assert_eq!(kind(cluster.dispatch(3, 0).await), Some(Bug));
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn an_abort_waits_for_no_call_and_nothing_late_gets_in() {
    for (slow, sends_and_closes) in [(Call::Token, [0, 0]), (Call::Send, [1, 1])] {
        let cluster = Cluster::new(only(slow, [Fate::delayed(secs(2), secs(0))]));
        let abort = async {
            sleep(secs(1)).await;
            cluster.query.end(failed(Cancelled));
        };
        assert_eq!(
            kind(join(cluster.dispatch(0, 0), abort).await.0),
            Some(Cancelled)
        );
        assert_eq!(cluster.began.elapsed(), secs(1));
        sleep(secs(2)).await;
        cluster.assert_workers_are_clean().await;
        assert_eq!(
            [Call::Send, Call::Close].map(|it| cluster.count(it)),
            sends_and_closes
        );
        cluster.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_expires_on_the_way_is_retryable_only_while_there_is_time() {
    for (timeout, expected) in [(secs(500), Dispatch), (secs(100), TimedOut)] {
        let late = only(Call::Send, [Fate::delayed(secs(130), secs(0))]);
        let cluster = Cluster::timed(Some(timeout), None, late);
        assert_eq!(kind(cluster.dispatch(0, 0).await), Some(expected));
        assert_eq!(cluster.began.elapsed(), timeout.min(secs(130)));
        cluster.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_lost_after_the_deadline_is_a_timeout() {
    let cluster = Cluster::timed(Some(secs(3)), None, only(Call::Beat, [Fate::lost()]));
    cluster.dispatch(0, 0).await.unwrap();
    assert_eq!(cluster.failure().await.kind(), TimedOut);
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_frozen_worker_is_lost_after_five_seconds_and_comes_back_clean() {
    let cluster = Cluster::new(prompt);
    for worker in 0..3 {
        cluster.dispatch(worker, worker).await.unwrap();
    }
    sleep(millis(2100)).await;
    cluster.network.freeze(1, secs(30));
    let error = cluster.failure().await;
    assert_eq!(
        format!("{error:?}"),
        "Dispatch: worker w1: no answer for 5s"
    );
    assert_eq!(cluster.began.elapsed(), secs(2) + SILENCE);
    sleep(millis(25_100)).await;
    cluster.assert_workers_are_clean().await;
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_never_answers_or_refuses_connections_is_lost() {
    for (fate, after) in [(Fate::lost(), SILENCE), (Fate::refused(), secs(0))] {
        let cluster = Cluster::new(move |_, _| fate.clone());
        assert_eq!(kind(cluster.dispatch(0, 0).await), Some(Dispatch));
        assert_eq!(cluster.began.elapsed(), after);
        cluster.settle().await;
    }
    let cluster = Cluster::new(only(Call::Beat, [Fate::refused()]));
    cluster.dispatch(0, 0).await.unwrap();
    assert_eq!(cluster.failure().await.kind(), Dispatch);
    assert_eq!(cluster.began.elapsed(), secs(1));
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_few_lost_broken_or_slow_beats_lose_no_worker() {
    let slow = Fate::delayed(secs(1), secs(2));
    let beats = [Fate::lost(), Fate::refused(), Fate::refused(), slow];
    let cluster = Cluster::new(only(Call::Beat, beats));
    cluster.dispatch(0, 0).await.unwrap();
    sleep(secs(60)).await;
    cluster.dispatcher.finish().await.unwrap();
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_was_frozen_trusts_no_answer_from_before() {
    let cluster = Cluster::new(only(Call::Beat, [Fate::delayed(secs(0), secs(1))]));
    cluster.dispatch(0, 0).await.unwrap();
    sleep(secs(2)).await;
    cluster.network.freeze(0, secs(60));
    advance(secs(60)).await;
    assert_eq!(cluster.failure().await.kind(), Dispatch);
    assert_eq!(cluster.began.elapsed(), secs(62));
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_on_one_worker_reaches_the_others_by_the_next_beat() {
    let cluster = Cluster::new(prompt);
    for worker in 0..3 {
        cluster.dispatch(worker, worker).await.unwrap();
    }
    cluster.fail_on(2);
    assert_eq!(
        format!("{:?}", cluster.failure().await),
        "BadData: it failed"
    );
    assert_eq!(cluster.began.elapsed(), millis(250));
    cluster.assert_workers_are_clean().await;
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_finish_fails_if_a_worker_had_failed() {
    let cluster = Cluster::new(only(Call::Close, [Fate::lost(), Fate::prompt()]));
    for worker in 0..2 {
        cluster.dispatch(worker, worker).await.unwrap();
    }
    (0..2).for_each(|worker| cluster.fail_on(worker));
    assert_eq!(kind(cluster.dispatcher.finish().await), Some(BadData));
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_finish_waits_for_answers_but_only_for_a_short_grace() {
    let slow = Fate::delayed(millis(20), millis(20));
    for (fate, waited) in [(slow, millis(40)), (Fate::lost(), millis(500))] {
        let cluster = Cluster::new(only(Call::Close, [fate]));
        cluster.dispatch(0, 0).await.unwrap();
        cluster.dispatcher.finish().await.unwrap();
        assert_eq!(cluster.began.elapsed(), waited);
        cluster.query.end(Outcome::Finished);
        cluster.settle().await;
    }
}
