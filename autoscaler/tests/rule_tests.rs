//! `gpuscale test`, and the tests of every example in `rules/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn rules() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../rules")
}

/// The exit status, and all that was printed.
fn test(path: &Path) -> (Option<i32>, String) {
    let ran = Command::new(env!("CARGO_BIN_EXE_gpuscale")).arg("test").arg(path).output().unwrap();
    (ran.status.code(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
}

fn test_text(tests: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(rules().join("kubernetes.yaml"), folder.path().join("rules.yaml")).unwrap();
    let path = folder.path().join("t.yaml");
    fs::write(&path, format!("rules: rules.yaml\n{tests}\n")).unwrap();
    test(&path)
}

#[test]
fn every_example_has_tests_and_passes_them() {
    for entry in fs::read_dir(rules()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".yaml") {
            let tests = fs::read_to_string(rules().join("tests").join(&name)).unwrap_or_default();
            assert!(tests.contains(&format!("rules: ../{name}")), "rules/{name} has no tests");
        }
    }
    let (status, said) = test(&rules().join("tests"));
    assert_eq!(status, Some(0), "{said}");
}

#[test]
fn a_failure_shows_its_line_both_values_and_the_reason() {
    let (status, said) = test_text(
        "scaling:\n- name: too many\n  steps:\n  - {replicas: 2, signals: {duty_cycle: 90%}, expect: {replicas: 9}}\n\
         routing:\n- {name: too dear, job: {memory: 6GiB}, expect: {tier: h100}}",
    );
    assert_eq!(status, Some(1));
    for part in [
        "t.yaml:5:",
        "expected replicas: 9\n  actual: 3\n  reason: grow from 2 to 3",
        "expected tier: h100\n  actual: t4",
        "0 tests passed, 2 failed",
    ] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn a_test_that_cannot_fail_or_has_a_typo_is_bad_input() {
    for (tests, cause) in [
        ("", "there is no test"),
        ("scaling: [{name: a, steps: [{replicas: 1}]}]", "cannot fail"),
        ("routing: [{name: a, job: {}, expect: {}}]", "cannot fail"),
        ("routing: [{name: a, job: {}, expect: {tier: h10}}]", "`h100`"),
        ("scaling: [{name: a, steps: [{expect: {hold: windw}}]}]", "`window`"),
        ("scaling: [{name: a, steps: [{signals: {duty: 1}, expect: {wish: 1}}]}]", "duty_cycle"),
    ] {
        let (status, said) = test_text(tests);
        assert!(status == Some(2) && said.contains(cause), "{tests}: {said}");
    }
}
