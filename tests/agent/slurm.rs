//! Routing on Slurm.

use gpuscale_tests::{Rules, Slurm, wait_for, wait_until};
use serde_json::Value;

use crate::support::example;

fn cluster() -> Slurm {
    Slurm::start(&[
        ("a100", 4, ""),
        ("h100", 8, "DenyAccounts=interns"),
        ("t4", 2, "MaxTime=1-00:00:00"),
    ])
}

fn rules(slurm: &Slurm, queue: &str) -> Rules {
    Rules::new(&example("slurm", "").replace("{slurm: {}}", &format!("{{slurm: {queue}}}")))
        .env("SLURM_CONF", slurm.config())
}

/// The node that the job was given.
#[track_caller]
fn node_of(slurm: &Slurm, id: u64) -> String {
    let node =
        || Some(slurm.job(id)["nodes"].as_str()?.to_string()).filter(|node| !node.is_empty());
    gpuscale_tests::process::poll(gpuscale_tests::process::PATIENCE, node)
        .unwrap_or_else(|| panic!("job {id} never ran: {}", slurm.job(id)))
}

#[track_caller]
fn assert_held(slurm: &Slurm, id: u64, words: &str) {
    let job = slurm.job(id);
    assert!(
        job["state_reason"] == "JobHeldUser"
            && job["admin_comment"].as_str().unwrap().contains(words),
        "wanted `{words}` in {job}"
    );
}

#[test]
fn held_jobs_move_to_a_tier_that_fits_and_that_slurm_would_allow() {
    let slurm = cluster();
    let submit = |stated: &str, flags: &str| {
        slurm.submit(&format!("gpuscale: {stated}"), &format!("--hold {flags}"))
    };
    let placed = [
        (submit("memory=70GiB precision=fp8", "--gres=gpu:2"), "h100-1"),
        (submit("memory=30GiB", "--gpus=1"), "a100-1"),
        (submit("memory=6GiB", "--gres=gpu:1 --time=60"), "t4-1"),
        (submit("memory=6GiB", "--gres=gpu:1 --time=2-0"), "a100-1"),
        (submit("memory=6GiB", "--gres=gpu:a100:1"), "a100-1"),
    ];
    let array = submit("memory=70GiB", "--gres=gpu:1 --array=0-2");
    let refused = [
        (submit("memory=200GiB", "--gres=gpu:1"), "no tier fits"),
        (
            submit("memory=70GiB", "--gres=gpu:1 --account=interns"),
            "h100 does not allow the account `interns`",
        ),
        (
            submit("memory=70GiB", "--gres=gpu:1 --account=students"),
            "not allowed by rule \"students\"",
        ),
        (submit("memory=$(reboot) Partition=h100", "--gres=gpu:1"), "comment, memory:"),
    ];
    let (administrators, strangers) =
        (submit("memory=6GiB", "--gres=gpu:1"), slurm.submit("mine", "--hold --gres=gpu:1"));
    slurm.run(&format!("scontrol hold {administrators}"));
    // As an agent leaves a job when it dies between moving and releasing it.
    let half_moved =
        ["update", "JobId=1", "Partition=h100", "AdminComment=[gpuscale] moving to h100: it fits"];
    gpuscale_tests::succeed(slurm.command("scontrol").args(half_moved));
    let rules = rules(&slurm, "{}");

    let state = || {
        slurm
            .jobs()
            .iter()
            .map(|job| ["partition", "admin_comment", "priority"].map(|key| job[key].clone()))
            .collect::<Vec<_>>()
    };
    let before = state();
    rules.run("check rules.yaml --live").says(0, &["8 of 8 GPUs free"]);
    rules.run("run rules.yaml --once --dry-run").says(0, &["1: to h100"]);
    assert_eq!(state(), before);

    rules.run("run rules.yaml --once").says(0, &[]);
    for (id, node) in placed {
        assert_eq!(node_of(&slurm, id), node, "{}", slurm.job(id)["admin_comment"]);
    }
    assert!(
        slurm.job(1)["admin_comment"]
            .as_str()
            .unwrap()
            .contains("routed to h100: h100 fits 2 GPUs of 70 GiB")
    );
    wait_until("the array's tasks to run", || {
        slurm
            .jobs()
            .iter()
            .filter(|job| job["array_job_id"] == array && job["nodes"] == "h100-1")
            .count()
            == 3
    });
    refused.iter().for_each(|(id, words)| assert_held(&slurm, *id, words));
    for id in [administrators, strangers] {
        assert_eq!(
            (&slurm.job(id)["priority"], &slurm.job(id)["admin_comment"]),
            (&0.into(), &"".into())
        );
    }

    // Released at once to wait in Slurm's own queue, where its owner's later hold is respected.
    let waiting = submit("memory=70GiB", "--gres=gpu:8");
    rules.run("run rules.yaml --once").says(0, &["waiting for h100"]);
    let job = slurm.job(waiting);
    assert!(job["partition"] == "h100" && job["priority"] != 0, "{job}");
    slurm.run(&format!("scontrol uhold {waiting}"));
    rules.run("run rules.yaml --once").says(0, &[]);
    assert_eq!(slurm.job(waiting)["priority"], 0);

    rules.run("release rules.yaml").says(0, &[&format!("{}: freed", refused[0].0)]);
    assert_ne!(slurm.job(refused[0].0)["priority"], 0);
}

#[test]
fn slurmrestd_routes_by_feature_and_keeps_the_jobs_own_constraint() {
    let slurm = cluster();
    let user = std::env::var("USER").unwrap_or_else(|_| {
        gpuscale_tests::succeed(gpuscale_tests::program("id").arg("-un")).trim().into()
    });
    let queue = format!(
        "{{rest: {{url: '{}', version: v0.0.38, user: {user}, token_file: token}}}}",
        slurm.rest_url()
    );
    let text = example("slurm", "")
        .replace("{slurm: {}}", &format!("{{slurm: {queue}}}"))
        .replace("{partition:", "{feature:");
    let rules = Rules::new(&text);
    let plain = slurm.submit("gpuscale: memory=6GiB", "--hold --partition=all --gres=gpu:1");
    let choosy = slurm.submit(
        "gpuscale: memory=6GiB",
        "--hold --partition=all --gres=gpu:1 --constraint=h100|a100",
    );

    rules.write("token", "not-the-secret-token");
    let refused = rules.run("run rules.yaml --once").says(1, &["slurmrestd"]);
    assert!(!format!("{refused:?}").contains("not-the-secret-token"));

    rules.write("token", &slurm.run("scontrol token"));
    rules.run("run rules.yaml --once").says(0, &[]);
    assert_eq!([plain, choosy].map(|id| node_of(&slurm, id)), ["t4-1", "a100-1"]);
    assert!(
        slurm.job(plain)["comment"]
            .as_str()
            .unwrap()
            .starts_with("gpuscale: memory=6GiB [gpuscale] routed to t4")
    );
}

#[test]
fn a_burst_is_routed_once_each_though_the_agent_is_killed() {
    let slurm = cluster();
    let rules = rules(&slurm, "{release: when_room}");
    let mut agent = rules.start("--journal journal");
    let mut left: Vec<_> = (0..24)
        .map(|index| {
            slurm.submit(
                ["gpuscale: memory=6GiB", "gpuscale: memory=70GiB"][index % 2],
                "--hold --gres=gpu:2",
            )
        })
        .collect();
    while !left.is_empty() {
        let running = wait_for("a job to run", || {
            let jobs: Vec<_> = slurm
                .jobs()
                .into_iter()
                .filter(|job| {
                    left.contains(&job["job_id"].as_u64().unwrap()) && job["priority"] != 0
                })
                .collect();
            for (partition, capacity) in [("h100", 8), ("a100", 4), ("t4", 2)] {
                assert!(
                    2 * jobs.iter().filter(|job| job["partition"] == partition).count() <= capacity,
                    "{partition} is overfilled"
                );
            }
            let running: Vec<_> = jobs
                .iter()
                .filter(|job| job["nodes"] != "")
                .map(|job| job["job_id"].as_u64().unwrap())
                .collect();
            (!running.is_empty()).then_some(running)
        });
        agent.process.kill();
        agent = rules.start("--journal journal");
        left.retain(|id| !running.contains(id));
        slurm
            .run(&running.iter().fold("scancel".into(), |line: String, id| format!("{line} {id}")));
    }
    let journal = std::fs::read_to_string(rules.path("journal")).unwrap();
    let lines = journal.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let placed: Vec<_> = lines
        .filter(|line| line["tier"].is_string() && line["outcome"] == "applied")
        .map(|line| line["job"].to_string())
        .collect();
    assert_eq!(
        placed.iter().collect::<std::collections::HashSet<_>>().len(),
        placed.len(),
        "{placed:?}"
    );
}
