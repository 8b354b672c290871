//! What a list of targets must not move.

use gpuscale_tests::{Rules, wait_until};
use serde_json::json;

use crate::fakes::local::Webhook;
use crate::fakes::{Fake, Reply};
use crate::{ONCE, Subject, rule_file};

/// Two targets, and a Prometheus that answers `4` to every query but `up`, which has no series.
struct Pair([Webhook; 2], Fake<()>);

impl Pair {
    fn of(sizes: [usize; 2]) -> Self {
        let target = |size| {
            let webhook = Webhook::start();
            webhook.0.state().resize(size);
            webhook
        };
        let prometheus = Fake::start((), |(), request| {
            let asks_up = request.body.contains("query=up")
                || request.query.get("query").is_some_and(|query| query == "up");
            let result =
                Vec::from_iter((!asks_up).then(|| json!({"metric": {}, "value": [0, "4"]})));
            Reply::of(200, json!({"data": {"resultType": "vector", "result": result}}))
        });
        Self(sizes.map(target), prometheus)
    }

    fn rules(&self, keys: &str) -> Rules {
        let [first, second] = self.0.each_ref().map(|one| one.target(true));
        let keys = format!("targets: [{{target: {first}}}, {{target: {second}}}], {keys}");
        let top = format!("prometheus: {{url: '{}'}}", self.1.url);
        self.0[0].log_in(Rules::new(&rule_file(&top, &keys)), true)
    }

    fn writes(&self) -> u64 {
        self.0.iter().map(|one| one.0.state().writes).sum()
    }
}

const ASKS_FOR_4: &str = "signals: [{name: demand, query: demand, per_replica: 1}]";

#[test]
fn a_probe_that_passes_nothing_vetoes_a_shrink_and_is_no_stock_out() {
    let blocked = Fake::start((), |(), _| Reply::of(403, json!({})));
    for probe in ["query: up".into(), format!("http: '{}/{{name}}'", blocked.url)] {
        let pair = Pair::of([6, 0]);
        let keys = format!(
            "{ASKS_FOR_4}, replica_label: vm, ready: {{{probe}}}, stock_out: {{after: 200ms}}, scale_down: {{window: 0s}}"
        );
        let rules = pair.rules(&keys);
        let agent = rules.start("");
        agent.wait_for_reason("svc", "none of the 6 in service passes `ready`");
        agent.let_pass("svc", 1.5);
        assert_eq!(pair.writes(), 0);
    }
}

#[test]
fn a_restart_in_the_middle_of_a_move_grows_nothing() {
    let pair = Pair::of([2, 4]);
    pair.rules(ASKS_FOR_4).run(ONCE).says(0, &["hold at 6"]);
    assert_eq!(pair.writes(), 0);
}

#[test]
fn grow_only_shrinks_no_target_of_a_list() {
    let pair = Pair::of([10, 0]);
    let rules = pair.rules(&format!("{ASKS_FOR_4}, mode: grow_only, scale_down: {{window: 0s}}"));
    rules.start("").let_pass("svc", 1.5);
    assert_eq!(pair.writes(), 0);
}

#[test]
fn a_move_back_goes_in_steps_below_the_maximum_or_says_that_it_has_no_room() {
    let full = Pair::of([0, 8]);
    full.rules("pin: 8").start("").wait_for_reason("svc", "no room to move");
    assert_eq!(full.writes(), 0);

    let pair = Pair::of([0, 6]);
    let rules = pair.rules("pin: 6");
    let _agent = rules.start("");
    wait_until("the move back", || pair.0.each_ref().map(Subject::size) == [6, 0]);
    assert_eq!(pair.writes(), 6, "two replicas at a time");
}
