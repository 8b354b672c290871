//! The simulator, on loads whose outcome can be worked out by hand.

use gpuscale_engine::scaling::simulate::*;
use gpuscale_engine::scaling::*;
use gpuscale_engine::units::Ratio;

use crate::service::*;

fn load(points: &[(f64, f64)]) -> Load {
    Load::new(points.iter().map(|(time, demand)| (MONDAY + time, *demand)).collect()).unwrap()
}

fn run(rule: &Rule, load: &Load) -> Comparison {
    compare(rule, load, &Model::default(), |_| {}).unwrap()
}

#[test]
fn a_flat_load_costs_its_size_times_its_length() {
    let mut reported = Vec::new();
    let model = Model { gpus_per_replica: 2.0, chart_points: 50, ..Model::default() };
    let all = compare(&duty_rule(), &load(&[(0.0, 6.0), (2.0 * HOUR, 6.0)]), &model, |done| {
        reported.push(done)
    })
    .unwrap();
    assert_eq!((all.rule.gpu_hours, all.rule.on_time, all.rule.size_changes), (40.0, 1.0, 0));
    assert_eq!(all.hpa, all.rule);
    assert_eq!((all.fixed_replicas, all.fixed.gpu_hours, all.fixed.series.len()), (6, 24.0, 50));
    assert!(reported.is_sorted() && reported.last() == Some(&1.0));
}

#[test]
fn a_step_is_late_for_about_one_start_up() {
    let all = run(
        &duty_rule(),
        &load(&[(0.0, 6.0), (HOUR, 6.0), (HOUR + 1.0, 14.0), (2.0 * HOUR, 14.0)]),
    );
    let late_seconds = (1.0 - all.rule.on_time) * 20.0 * HOUR / 14.0;
    assert!((180.0..400.0).contains(&late_seconds), "{late_seconds}");
    assert_eq!(all.fixed.on_time, 1.0);
}

#[test]
fn requests_in_flight_wake_a_service_and_let_it_sleep() {
    let rule = Rule::new("chat", Bounds { min: 0, max: 20 }, vec![total("in_flight", 6.0)]);
    let visit = [(0.0, 0.0), (HOUR, 0.0), (1.5 * HOUR, 3.0), (2.0 * HOUR, 0.0), (3.0 * HOUR, 0.0)];
    let series = run(&rule, &load(&visit)).rule.series;
    assert_eq!((series[0].replicas, series[series.len() - 1].replicas), (0.0, 0.0));
    assert_eq!(series[series.len() / 2].replicas, 4.0);
}

#[test]
fn what_cannot_be_simulated_is_named() {
    let flat = load(&[(0.0, 1.0), (600.0, 1.0)]);
    let mut rule = rule(vec![Signal::memory(Ratio(0.9))]);
    assert!(compare(&rule, &flat, &Model::default(), |_| {}).unwrap_err().contains("(memory)"));
    rule.signals.push(Signal::duty_cycle(Ratio(0.6)));
    assert_eq!(run(&rule, &flat).ignored_signals, ["memory"]);
    assert!(Load::new(vec![(0.0, 1.0), (0.0, 1.0)]).unwrap_err().starts_with("point 2: time"));
    assert!(Load::new(vec![(0.0, f64::NAN), (1.0, 1.0)]).unwrap_err().starts_with("point 1: load"));
}
