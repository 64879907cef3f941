use trawl_resources::{Error, ErrorKind, Live, Outcome, QueryId, Registry, Resource};

struct Table(&'static str);

impl Resource for Table {
    fn name(&self) -> String {
        self.0.to_owned()
    }
}

fn lines(registry: &Registry) -> Vec<String> {
    let mut lines = Vec::new();
    for attempt in registry.snapshot() {
        lines.push(format!("{} {}", attempt.key.attempt, attempt.state.name()));
        for it in attempt.resources {
            lines.push(format!("{} {} {}", it.name, it.usages, it.close_requested));
        }
    }
    lines
}

#[test]
fn a_snapshot_follows_attempts_and_resources_until_they_close() {
    let registry = Registry::default();
    let query = registry.begin(None);
    let attempt = query.next_attempt().unwrap();
    let trips = attempt.register(Table("trips"));
    attempt.register(Table("zones"));
    let expected = ["0 planning", "trips 0 false", "zones 0 false"];
    assert_eq!(lines(&registry), expected);

    attempt.start();
    let usages = [trips.acquire().unwrap(), trips.acquire().unwrap()];
    let expected = ["0 running", "trips 2 false", "zones 0 false"];
    assert_eq!(lines(&registry), expected);

    query.next_attempt().unwrap();
    let expected = ["0 closing", "trips 2 true", "1 planning"];
    assert_eq!(lines(&registry), expected);

    let _kept = registry.snapshot();
    drop((usages, query));
    assert_eq!(registry.live(), Live::default());
}

#[test]
fn a_query_is_found_by_its_id_until_it_has_ended() {
    let registry = Registry::default();
    let (killed, other) = (registry.begin(None), registry.begin(None));
    let attempt = killed.next_attempt().unwrap();
    assert!(registry.query(QueryId::random()).is_none());

    let outcome = Outcome::Failed(Error::new(ErrorKind::Cancelled, "killed"));
    registry.query(killed.id()).unwrap().end(outcome);
    let error = attempt.outcome().unwrap().into_result().unwrap_err();
    assert_eq!(error.to_string(), "killed");
    assert!(registry.query(killed.id()).is_none());

    let rest = registry.queries();
    assert!(rest.len() == 1 && rest[0].outcome().is_none());
    drop(other);
    assert!(registry.queries().is_empty());
}
