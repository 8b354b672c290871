//! The agent at its limits, against the stand-in, at the default interval.

use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpuscale_tests::Agent;

use crate::mebibytes;
use crate::stand_in::StandIn;

const INTERVAL: Duration = Duration::from_secs(15);
const FLAGS: &str = "--state-dir state --journal journal";
const AUTO: &str = "duty_cycle: auto";

/// Entries of `scaling` that keep their size, since the stand-in takes no writes.
fn steady_rules(count: usize, signal: impl Fn(usize) -> String) -> String {
    let rule = |index| {
        format!(
            "  - {{name: s{index}, target: {{kubernetes: {{deployment: s{index}}}}}, replicas: {{min: 10, max: 10}}, budget: {{name: all}}, signals: [{}]}}\n",
            signal(index)
        )
    };
    let rules: String = (0..count).map(rule).collect();
    format!("budgets: [{{name: all, gpus: {}}}]\nscaling:\n{rules}", 10 * count)
}

fn wait_for_history(stand_in: &StandIn) {
    let mut before = 0;
    loop {
        sleep(INTERVAL);
        let now = stand_in.range_queries.load(Ordering::Relaxed);
        if now > 0 && now == before {
            return;
        }
        before = now;
    }
}

/// The decisions so far, and how many of them lacked a reading.
fn decisions(agent: &Agent) -> (f64, f64) {
    let metrics = agent.metrics();
    let sum = |selector| metrics.select(selector).iter().fold(0.0, |sum, one| sum + one.value);
    (sum("gpuscale_decisions_total"), sum(r#"gpuscale_holds_total{cause="signal_absent"}"#))
}

fn process_file(agent: &Agent, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", agent.process.pid())).unwrap()
}

fn cpu_seconds(agent: &Agent) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = process_file(agent, "stat");
    let user_and_system = stat.split(' ').skip(13).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}

/// 10,000 rules in one budget, half of them `auto`, on 100,000 GPUs.
pub(crate) fn large() -> bool {
    const RULES: usize = 10_000;
    const TICKS: u32 = 20;
    let stand_in = StandIn::start(RULES);
    let signal = |index: usize| ["duty_cycle: 60%", AUTO][index % 2].to_string();
    let agent = stand_in.rules(&steady_rules(RULES, signal)).start(FLAGS);
    wait_for_history(&stand_in);
    stand_in.largest_reply.store(0, Ordering::Relaxed);
    let ((decided, absent), cpu) = (decisions(&agent), cpu_seconds(&agent));
    sleep(TICKS * INTERVAL);
    let cpu = (cpu_seconds(&agent) - cpu) / f64::from(TICKS);
    let (now_decided, now_absent) = decisions(&agent);
    let (ticks, absent) = ((now_decided - decided) / RULES as f64, now_absent - absent);
    let peak = mebibytes(agent.process.status_field("VmHWM"));
    println!(
        "{RULES} rules: {cpu:.2} CPU-seconds a tick over {ticks:.1} ticks, {absent} readings absent, {peak:.0} MiB at the peak, largest reply {:.1} MiB",
        mebibytes(stand_in.largest_reply.load(Ordering::Relaxed) as u64 / 1024)
    );
    cpu < 3.0 && peak < 400.0 && absent == 0.0 && ticks >= f64::from(TICKS - 1)
}

/// 1,000 rules with a query each.
pub(crate) fn queries() -> bool {
    const RULES: usize = 1000;
    const TICKS: u32 = 5;
    let signal = |index| format!("{{name: q, query: 'queue_{index}', per_replica: 1}}");
    let stand_in = StandIn::start(RULES);
    let agent = stand_in.rules(&steady_rules(RULES, signal)).start("");
    sleep(TICKS * INTERVAL - Duration::from_secs(1));
    let (decided, absent) = decisions(&agent);
    let tick = agent.metrics().value("gpuscale_tick_duration_seconds_sum") / f64::from(TICKS);
    println!(
        "{RULES} rules, {TICKS} ticks of {tick:.1} s: {decided} decisions, {absent} with no reading"
    );
    if absent > 0.0 {
        let log = agent.process.log();
        log.lines().filter(|line| line.contains("is absent")).for_each(|line| println!("{line}"));
    }
    decided == f64::from(TICKS) * RULES as f64 && absent == 0.0
}

/// What 1,000 `auto` rules write, over long enough for whole saves of the state and a new journal file.
pub(crate) fn disk() -> bool {
    const RULES: usize = 1000;
    const LENGTH: Duration = Duration::from_secs(3600);
    let stand_in = StandIn::start(RULES);
    let agent = stand_in.rules(&steady_rules(RULES, |_| AUTO.into())).start(FLAGS);
    let started = Instant::now();
    sleep(LENGTH);
    let io = process_file(&agent, "io");
    let bytes: f64 =
        io.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap();
    let rate = bytes / 1e6 / started.elapsed().as_secs_f64() * 3600.0;
    println!(
        "{RULES} auto rules: {rate:.0} MB to disk in the first hour, {} decisions",
        decisions(&agent).0
    );
    (1.0..200.0).contains(&rate)
}
