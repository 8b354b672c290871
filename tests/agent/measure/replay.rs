//! `gpuscale replay` over a month of readings.

use std::fmt::Write as _;
use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use gpuscale_tests::Rules;

const RULES: usize = 10;
const WEEKS: u64 = 5;
const WEEK: u64 = 7 * 86_400;

/// A daily wave with a ripple, on a fleet that follows it loosely.
fn week(number: u64) -> String {
    let mut lines = String::new();
    for time in (number * WEEK..(number + 1) * WEEK).step_by(15) {
        let wave = |period: f64| (time as f64 * std::f64::consts::TAU / period).sin();
        let (size, duty_cycle) =
            ((40.0 + 20.0 * wave(86_400.0)) as u32, 0.65 + 0.15 * wave(1700.0) + 0.05 * wave(70.0));
        for rule in 0..RULES {
            let time = 1_767_571_200 + time;
            let _ = writeln!(
                lines,
                r#"{{"time":{time},"rule":"s{rule}","replicas":{size},"ready":{size},"signals":{{"duty_cycle":{duty_cycle:.3}}}}}"#
            );
        }
    }
    lines
}

pub(crate) fn measure() -> bool {
    let rules = Rules::new(&crate::rules(RULES));
    let weeks: Vec<_> = (0..WEEKS).map(week).collect();
    let mut child = rules
        .command()
        .args(["replay", "rules.yaml", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let (mut input, started) = (child.stdin.take().unwrap(), Instant::now());
    let mut feed = |week: &String| {
        input.write_all(week.as_bytes()).unwrap();
        gpuscale_tests::process::status_field(child.id(), "RssAnon")
    };
    let memory: Vec<_> = weeks.iter().map(&mut feed).collect();
    drop(input);
    assert!(child.wait().unwrap().success());
    let seconds = started.elapsed().as_secs_f64();
    let decisions: usize = weeks.iter().map(|week| week.lines().count()).sum();
    println!(
        "{decisions} decisions for {RULES} rules, half of them auto: {:.0} a second",
        decisions as f64 / seconds
    );
    println!("heap and stack after each week, KiB: {memory:?}");
    decisions as f64 / seconds >= 200_000.0 && memory[memory.len() - 1] <= memory[0] + 256
}
