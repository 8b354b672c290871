//! Duty cycle on a real Prometheus, for GPUs whose counters give no plain mean over the window.

use gpuscale_tests::{HttpServer, Prometheus, Rules, http_client};
use http::{Response, StatusCode};

use crate::history::{History, Scrapes, USUAL, readings, rules};

/// VictoriaMetrics refuses a longer query by default.
const LONGEST_QUERY: usize = 16_384;

/// A rule for each of these values of the label `pool`.
fn pool_rules<const N: usize>(prometheus: &Prometheus, pools: [&str; N], window: &str) -> Rules {
    let keys = pools.map(|pool| {
        (
            pool,
            format!("gpus: {{pool: {pool}}}, average_over: {window}, signals: [duty_cycle: 60%]"),
        )
    });
    rules(prometheus, &keys.each_ref().map(|(name, rest)| (*name, rest.as_str())))
}

/// Puts a proxy between the rules and Prometheus, which refuses the queries that `is_refused` picks.
fn refuse(rules: &Rules, prometheus: &Prometheus, is_refused: fn(&str) -> bool) -> HttpServer {
    let upstream = prometheus.url();
    let proxy = HttpServer::start(0, move |request| {
        let url = format!("{upstream}{}?{}", request.uri().path(), request.body());
        let url = reqwest::Url::parse(&url).unwrap();
        if url.query_pairs().any(|(key, value)| key == "query" && is_refused(&value)) {
            let refusal = Response::builder().status(StatusCode::SERVICE_UNAVAILABLE);
            return refusal.body(String::new()).unwrap();
        }
        Response::new(http_client().build().unwrap().get(url).send().unwrap().text().unwrap())
    });
    let text = std::fs::read_to_string(rules.path("rules.yaml")).unwrap();
    rules.write("rules.yaml", &text.replace(&prometheus.url(), &proxy.url));
    proxy
}

/// GPUs that have no mean over two minutes, for several reasons, and one that has.
fn with_missing_means() -> History {
    let mut history = History::new();
    let sparse = Scrapes { every: 120, last: 20 };
    // Three GPUs of one exporter. The first was idle between its last two samples, and busy before.
    let pausing = "uuid=pausing pool=pausing instance=[::1]:9445";
    let paused_at = 100_000.0 - (USUAL.last + USUAL.every) as f64;
    history.gauge("gpu_up", pausing, 1.0);
    history.add("gpu_busy_seconds_total", pausing, USUAL, |time| time.min(paused_at));
    history.counter("gpu_observed_seconds_total", pausing, USUAL, 1.0);
    history.gpu("uuid=sparse pool=sparse instance=[::1]:9445", sparse, 0.8);
    for (name, value) in [("gpu_up", 1.0), ("gpu_duty_cycle_ratio", 0.7)] {
        history.gauge(name, "uuid=gauge pool=gauge instance=[::1]:9445", value);
        history.gauge(name, "uuid=unnamed pool=unnamed", value);
        history.gauge(name, r"uuid=odd pool=odd instance=two\nlines", value);
    }
    // The old address still has a mean, and the new one has none yet.
    history.gpu("uuid=moved pool=moved instance=old", Scrapes { every: 5, last: 25 }, 1.0);
    history.gpu("uuid=moved pool=moved instance=new", sparse, 0.6);
    history
}

#[test]
fn the_newest_samples_stand_in_only_for_gpus_with_no_mean_over_the_window() {
    // 150 exporters are too many to name in a query.
    for others in [0, 150] {
        let mut history = with_missing_means();
        for host in 0..others {
            history.gauge("gpu_up", &format!("uuid=other{host} instance=host{host}"), 1.0);
        }
        let pools = ["pausing", "sparse", "gauge", "unnamed", "odd", "moved"];
        let readings = readings(&pool_rules(&history.serve(&[]), pools, "2m"));
        assert!(readings[0] >= Some(0.5), "{readings:?}");
        assert_eq!(readings[1..], [0.8, 0.7, 0.7, 0.7, 0.6].map(Some));
    }
}

#[test]
fn a_dead_copy_is_not_read_though_the_exporter_has_restarted_since() {
    const RESTART: f64 = 100_000.0 - 40.0;
    let mut history = History::new();
    // The last samples of a dead replica of Prometheus are within the window, or before it.
    for (pool, last) in [("within", 45), ("before", 200)] {
        let labels = format!("uuid={pool} pool={pool} instance={pool}");
        history.gpu(&format!("{labels} copy=dead"), Scrapes { last, ..USUAL }, 0.05);
        let live = format!("{labels} copy=live");
        let counter = |share: f64| {
            move |time: f64| if time < RESTART { 0.05 * time } else { share * (time - RESTART) }
        };
        history.gauge("gpu_up", &live, 1.0);
        history.add("gpu_busy_seconds_total", &live, USUAL, counter(0.95));
        history.add("gpu_observed_seconds_total", &live, USUAL, counter(1.0));
    }
    let prometheus = history.serve(&[]);
    assert_eq!(readings(&pool_rules(&prometheus, ["within", "before"], "2m")), [Some(0.95); 2]);
}

#[test]
fn no_query_grows_too_long_with_the_exporters_that_have_no_mean() {
    for hosts in [8, 30, 100] {
        let mut history = History::new();
        for host in 0..hosts {
            let instance = format!("ip-10-20-30-{host}.us-west-2.compute.internal:9445");
            let labels = format!("uuid={host} pool=sparse instance={instance}");
            history.gpu(&labels, Scrapes { every: 120, last: 20 }, 0.8);
        }
        let prometheus = history.serve(&[]);
        let rules = pool_rules(&prometheus, ["sparse"], "1m");
        let _proxy = refuse(&rules, &prometheus, |promql| promql.len() > LONGEST_QUERY);
        assert_eq!(readings(&rules), [Some(0.8)], "{hosts} hosts");
    }
}

#[test]
fn the_means_outlive_a_failed_query_for_the_other_gpus_and_shrink_nothing() {
    let mut history = History::new();
    for gpu in 0..2 {
        history.gpu(&format!("uuid=b{gpu} pool=busy instance=a"), USUAL, 0.95);
        history.gpu(&format!("uuid=i{gpu} pool=idle instance=a"), USUAL, 0.05);
    }
    history.gpu("uuid=s pool=sparse instance=b", Scrapes { every: 120, last: 20 }, 0.8);
    let prometheus = history.serve(&[]);
    let rules = pool_rules(&prometheus, ["busy", "idle", "sparse"], "1m");
    let _proxy = refuse(&rules, &prometheus, |promql| promql.contains("irate"));
    assert_eq!(readings(&rules), [Some(0.95), Some(0.05), None]);
    let plan = rules.plan();
    let [busy, idle, sparse] = [0, 1, 2].map(|index| &plan["scaling"][index]);
    assert!(busy["desired"].as_u64() > Some(2));
    for held in [idle, sparse] {
        assert_eq!(held["desired"], 2);
        assert!(held["reason"].as_str().unwrap().contains("HTTP 503"), "{held}");
    }
}
