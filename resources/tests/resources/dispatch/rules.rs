//! The protocol's promises, checked from outside on every message.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;
use trawl_resources::{
    Attempt, AttemptKey, Close, ErrorKind, FragmentId, Outcome, ProcessId, Result, Ticket, Token,
};

use super::{SILENCE, kind, millis, secs};

/// An attempt in one worker process.
pub type Place = (ProcessId, AttemptKey);

/// Timers round up to a millisecond.
const SLACK: Duration = millis(2);

#[derive(Default)]
pub struct Rules {
    /// A panic in a task would be lost, so these are collected.
    broken: BTreeSet<&'static str>,
    /// The hard cases that came up.
    pub seen: BTreeSet<&'static str>,
    coordinated: BTreeMap<AttemptKey, Coordinated>,
    contacts: BTreeMap<(usize, AttemptKey), Contact>,
    stays: HashMap<Place, Stay>,
    sweeps_at: HashMap<ProcessId, Instant>,
}

struct Coordinated {
    attempt: Attempt,
    deadline: Option<Instant>,
    call_timeout: Option<Duration>,
}

/// What an attempt's coordinator has had to do with one worker.
#[derive(Default)]
struct Contact {
    tokens: BTreeMap<FragmentId, Vec<Token>>,
    heard_at: Option<Instant>,
    is_closed: bool,
}

/// What has happened to an attempt in one process.
#[derive(Default)]
struct Stay {
    attempt: Option<Attempt>,
    heard_at: Option<Instant>,
    times_out_at: Option<Instant>,
    released_at: Option<Instant>,
    is_closed: bool,
}

impl Stay {
    fn outcome(&self) -> Option<Outcome> {
        self.attempt.as_ref()?.outcome()
    }

    fn failure(&self) -> Option<ErrorKind> {
        kind(self.outcome()?.into_result())
    }
}

/// What is sent.
impl Rules {
    pub fn began(
        &mut self,
        attempt: &Attempt,
        deadline: Option<Instant>,
        call_timeout: Option<Duration>,
    ) {
        let coordinated = Coordinated {
            attempt: attempt.clone(),
            deadline,
            call_timeout,
        };
        self.coordinated.insert(attempt.key(), coordinated);
    }

    pub fn sent(&mut self, worker: usize, ticket: &Ticket) {
        let of = &self.coordinated[&ticket.key];
        let left = of.deadline.map(|deadline| deadline - Instant::now());
        let calls = of.call_timeout.map_or(secs(120), |it| it.saturating_mul(2));
        let least = calls.min(left.unwrap_or(super::DAY)).min(super::DAY);
        let contact = self.contacts.entry((worker, ticket.key)).or_default();
        let is_open = of.attempt.outcome().is_none() && !contact.is_closed;
        let is_renewed = (contact.tokens.values().flatten()).any(|it| *it != ticket.token);
        let tokens = contact.tokens.entry(ticket.fragment).or_default();
        tokens.push(ticket.token);
        let (tries, is_reused) = (tokens.len(), tokens[0] == ticket.token);
        self.require(is_open, "nothing is dispatched after the end");
        self.require(tries <= 2 && is_reused, "one retry, with the same token");
        self.require(ticket.timeout == left, "a ticket has the time left");
        self.require(ticket.token.validity() >= least, "a token covers two calls");
        self.note(is_renewed, "a renewed token");
        self.note(tries == 2, "a transport retry");
    }

    pub fn beating(&mut self, worker: usize, key: AttemptKey) {
        let contact = self.contacts.entry((worker, key)).or_default();
        let silence = contact.heard_at.get_or_insert_with(Instant::now).elapsed();
        let is_closed = contact.is_closed;
        self.require(silence <= SILENCE, "a silent worker is given up");
        self.require(!is_closed, "beats end with the attempt");
    }

    pub fn answered(&mut self, worker: usize, key: AttemptKey) {
        self.contacts.entry((worker, key)).or_default().heard_at = Some(Instant::now());
    }

    pub fn closing(&mut self, worker: usize, close: &Close) {
        let contact = self.contacts.entry((worker, close.key)).or_default();
        contact.is_closed = true;
        let is_covered = contact.tokens.values().flatten().all(|token| {
            token.process() == close.token.process() && token.deadline() <= close.token.deadline()
        });
        self.require(is_covered, "a close carries the latest token");
    }
}

/// What a worker does with it.
impl Rules {
    pub fn opened(&mut self, place: Place, attempt: &Attempt) {
        let before = self.stay(place).attempt.replace(attempt.clone());
        self.require(before.is_none(), "an attempt is never reopened");
    }

    pub fn judged(&mut self, place: Place, ticket: &Ticket, clock: Duration, answer: &Result<()>) {
        let is_ours = ticket.token.process() == place.0;
        let is_valid = is_ours && clock < ticket.token.deadline();
        let stay = self.stay(place);
        let (is_closed, failure) = (stay.is_closed, stay.failure());
        let (is_new, has_ended) = (stay.attempt.is_none(), stay.outcome().is_some());
        let Some(refusal) = kind(answer.clone()) else {
            let times_out_at = ticket.timeout.map(|timeout| Instant::now() + timeout);
            stay.times_out_at = stay.times_out_at.into_iter().chain(times_out_at).min();
            stay.heard_at = Some(Instant::now());
            self.require(is_valid, "only a valid token admits");
            self.require(!is_closed && !has_ended, "an ended attempt admits nothing");
            return;
        };
        if is_closed || has_ended {
            let is_kept = failure.is_none_or(|it| it == refusal) || refusal == ErrorKind::Dispatch;
            self.require(is_kept, "an outcome is never rewritten");
            self.note(is_valid && is_new, "a close that overtook its dispatch");
            self.note(is_valid && !is_closed, "a dispatch after a worker gave up");
            self.note(is_ours && !is_valid, "an expired token after the end");
        } else {
            self.require(is_new || !is_valid, "an open attempt takes a valid token");
            self.require(refusal == ErrorKind::Dispatch, "a bad token is retryable");
            self.note(is_ours, "an expired token");
            self.note(!is_ours, "a token from before a restart");
        }
    }

    pub fn beaten(&mut self, place: Place, answer: &Result<()>) {
        self.told(place, answer);
        let stay = self.stay(place);
        if stay.outcome().is_none() {
            stay.heard_at = Some(Instant::now());
        }
    }

    pub fn closed(&mut self, place: Place, close: &Close, answer: &Result<()>) {
        if matches!(close.outcome, Outcome::Finished) {
            self.told(place, answer);
        }
        let stay = self.stay(place);
        stay.is_closed = true;
        let has_ended = stay.attempt.is_none() || stay.outcome().is_some();
        self.require(has_ended, "a close ends the attempt at once");
    }

    fn told(&mut self, place: Place, answer: &Result<()>) {
        let stay = self.stay(place);
        let is_recent = stay.released_at.is_none_or(|at| at.elapsed() < SILENCE * 2);
        if !stay.is_closed && is_recent {
            let is_told = stay.failure() == kind(answer.clone());
            self.require(is_told, "a worker tells of its failure, and of no other");
        }
    }

    pub fn frozen(&mut self, process: ProcessId, sweeps_at: Instant) {
        self.sweeps_at.insert(process, sweeps_at);
    }

    pub fn released(&mut self, place: Place) {
        let (now, sweeps_at) = (Instant::now(), self.sweeps_at.get(&place.0).copied());
        let stay = self.stay(place);
        let is_first = stay.released_at.replace(now).is_none();
        let silent_at = stay.heard_at.unwrap_or(now) + SILENCE;
        let due = stay.times_out_at.map_or(silent_at, |it| it.min(silent_at));
        let latest = sweeps_at.map_or(due, |it| it.max(due)) + SLACK;
        let is_silence = matches!(
            stay.outcome(),
            Some(Outcome::Failed(error)) if error.to_string().starts_with("the coordinator")
        );
        self.require(is_first, "a state closes once");
        self.require(now <= latest, "silence and timeouts free an attempt");
        self.require(!is_silence || now >= silent_at, "silence is five seconds");
        self.note(is_silence, "a silent coordinator");
    }

    fn stay(&mut self, place: Place) -> &mut Stay {
        self.stays.entry(place).or_default()
    }
}

impl Rules {
    pub fn require(&mut self, holds: bool, rule: &'static str) {
        self.broken.extend((!holds).then_some(rule));
    }

    pub fn note(&mut self, happened: bool, case: &'static str) {
        self.seen.extend(happened.then_some(case));
    }

    pub fn assert_kept(&mut self) {
        let are_closed = (self.contacts.values()).all(|it| it.is_closed || it.tokens.is_empty());
        self.require(are_closed, "a close follows every dispatch");
        let are_released =
            (self.stays.values()).all(|it| it.attempt.is_some() == it.released_at.is_some());
        self.require(are_released, "every state is released");
        assert!(self.broken.is_empty(), "broken: {:?}", self.broken);
    }
}
