//! Checks the times that `gpuscale bench` reports. Needs hyperfine, and an idle machine.

use std::process::{Command, ExitCode};

use gpuscale_tests::{binary, succeed};
use serde_json::Value;

/// Runs a command line that writes `out.json`.
fn result_of(command: &mut Command) -> Value {
    let folder = tempfile::tempdir().expect("a folder");
    succeed(command.current_dir(folder.path()));
    let json = std::fs::read(folder.path().join("out.json")).expect("a result");
    serde_json::from_slice(&json).expect("JSON")
}

fn bench(command: &str) -> Value {
    let arguments = ["bench", "run", "--output", "out.json", "--"];
    let words = if command.contains(';') { vec![command] } else { command.split(' ').collect() };
    result_of(Command::new(binary("gpuscale")).args(arguments).args(words))
}

fn main() -> ExitCode {
    let seconds = |value: &Value| value.as_f64().expect("a time");
    let arguments = ["--shell=none", "--export-json", "out.json", "sleep 1"];
    let theirs =
        seconds(&result_of(Command::new("hyperfine").args(arguments))["results"][0]["median"]);
    let ours = seconds(&bench("sleep 1")["wall_seconds"]["median"]);
    let apart = (ours / theirs - 1.0).abs();
    println!("sleep 1: {ours:.4} s, hyperfine {theirs:.4} s, {:.2}% apart", 100.0 * apart);

    let cold = bench("if [ -e warm ]; then sleep 1.1; else touch warm; sleep 4.2; fi");
    let (median, first) =
        (seconds(&cold["wall_seconds"]["median"]), seconds(&cold["warmup_seconds"][0]));
    println!("4.2 s and then 1.1 s: median {median:.3} s, warm-up {first:.3} s");
    let met = apart <= 0.01 && (median - 1.1).abs() < 0.05 && (first - 4.2).abs() < 0.05;
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
