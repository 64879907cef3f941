use futures::FutureExt;
use futures::future::BoxFuture;
use trawl_resources::{Admission, Admitted, ErrorKind, Load, Result};

fn admission(running: usize, queued: usize) -> Admission {
    Admission::new(running.try_into().unwrap(), queued)
}

fn running(admission: &Admission) -> Admitted {
    admission.admit().now_or_never().unwrap().unwrap()
}

fn queued(admission: &Admission) -> BoxFuture<'_, Result<Admitted>> {
    let mut turn = admission.admit().boxed();
    assert!((&mut turn).now_or_never().is_none());
    turn
}

#[test]
fn queries_run_in_order_of_arrival() {
    let admission = admission(1, 3);
    let first = running(&admission);
    let (second, mut third) = (queued(&admission), queued(&admission));
    drop(first);
    let mut newcomer = queued(&admission);
    assert!((&mut third).now_or_never().is_none());
    drop(second.now_or_never().unwrap().unwrap());
    assert!((&mut newcomer).now_or_never().is_none());
    drop(third.now_or_never().unwrap().unwrap());
    drop(newcomer.now_or_never().unwrap().unwrap());
    assert_eq!(admission.load(), Load::default());
}

#[test]
fn a_full_queue_refuses_at_once() {
    let admission = admission(2, 1);
    let _present = (running(&admission), running(&admission), queued(&admission));
    let error = admission.admit().now_or_never().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert_eq!(
        error.to_string(),
        "overloaded: the limits on running queries (2) and queued queries (1) are both reached; \
         try again later"
    );
    let load = admission.load();
    assert_eq!((load.running, load.queued), (2, 1));
}

#[test]
fn a_query_that_gives_up_passes_on_its_place_and_its_turn() {
    let admission = admission(1, 2);
    let first = running(&admission);
    let second = queued(&admission);
    drop(queued(&admission));
    let third = queued(&admission);
    drop(first);
    drop(second);
    drop(third.now_or_never().unwrap().unwrap());
    assert_eq!(admission.load(), Load::default());
}

#[test]
fn the_limits_may_be_none_or_endless() {
    let (no_queue, endless) = (admission(1, 0), admission(usize::MAX, usize::MAX));
    let _running = (running(&no_queue), running(&endless), running(&endless));
    assert!(no_queue.admit().now_or_never().unwrap().is_err());
    assert_eq!(endless.load().running, 2);
}
