//! The stopping rule and the comparison together, on seeded run times.

use fastrand::Rng;

use crate::statistics::{excludes_one, median, ratio_interval};
use crate::stopping::Stopping;

const TRIALS: u32 = 2000;

type Noise = fn(&mut Rng) -> f64;

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// The warm-up and the steady runs, as the default rule leaves them.
fn benchmark(mut run: impl FnMut(usize) -> f64) -> (Vec<f64>, Vec<f64>) {
    let (rule, mut times) = (Stopping::default(), Vec::new());
    while rule.progress(&times) < 1.0 {
        times.push(run(times.len()));
    }
    let steady = times.split_off(rule.warmup_in(&times));
    (times, steady)
}

fn share_significant(noise: Noise, change: f64) -> f64 {
    let mut rng = Rng::with_seed(1);
    let mut steady = |seconds: f64| benchmark(|_| seconds * (1.0 + noise(&mut rng))).1;
    let found = (0..TRIALS)
        .filter(|_| excludes_one(ratio_interval(&steady(1.0), &steady(1.0 + change)).unwrap()));
    found.count() as f64 / f64::from(TRIALS)
}

#[test]
fn false_alarms_are_rare_and_a_tenth_is_found() {
    let shapes: [(&str, Noise); 3] = [
        ("normal", |rng| 0.03 * normal(rng)),
        ("exponential", |rng| -0.03 * (1.0 - rng.f64()).ln()),
        ("with stalls", |rng| 0.03 * normal(rng) + if rng.f64() < 0.05 { 1.0 } else { 0.0 }),
    ];
    for (name, noise) in shapes {
        let (same, changed) = (share_significant(noise, 0.0), share_significant(noise, 0.1));
        println!("{name}: no change {same}, 10% change {changed}");
        assert!(same <= 0.05 && changed >= 0.95);
    }
}

#[test]
fn a_slow_first_run_is_set_apart() {
    let (warmup, steady) = benchmark(|run| if run == 0 { 4.2 } else { 1.1 });
    assert_eq!((warmup, median(&steady), steady.len()), (vec![4.2], Some(1.1), 10));
}
