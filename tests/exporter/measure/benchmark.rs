//! The exporter on 8 fake GPUs, beside node_exporter.

use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use gpuscale_tests::fake_kubelet::Pod;
use gpuscale_tests::{Exporter, FakeNvml, Process, free_port, wait_until};

use crate::client::Client;
use crate::{Outcome, Report, idle_cpu_percent, resident_mib, start_exporter};

const GPUS: u32 = 8;
const SOAK_SCRAPES: u32 = 100_000;
/// The allocator may settle by this much. A leak of six bytes a scrape is more.
const FLAT_KIB: i64 = 256;

pub(crate) fn run(report: &mut Report) -> Outcome {
    let (node_exporter, node_address) = start_node_exporter()?;
    let nvml = FakeNvml::new(GPUS);
    nvml.all().set("load", "100 1000 5000").set_memory_used(40 << 30);
    let mut exporter = start_on(&nvml, &[]);
    let page = exporter.wait_for("every metric", |page| {
        page.select("gpu_owner_info").len() == 2 * GPUS as usize
            && page.select("gpu_sm_active_ratio").len() == GPUS as usize
    });
    println!(
        "{GPUS} fake GPUs, {} series, {} kB; ours against node_exporter",
        page.series.len(),
        page.text.len() / 1000
    );

    let mut clients = [Client::connect(exporter.address())?, Client::connect(&node_address)?];
    for encoding in ["identity", "gzip"] {
        compare_scrapes(report, &mut clients, encoding, 2000, Duration::ZERO)?;
        // Longer than the exporter keeps a page, so each of these is built and compressed afresh.
        compare_scrapes(report, &mut clients, encoding, 40, Duration::from_millis(300))?;
    }
    let (ours, theirs) = (resident_mib(&exporter.process), resident_mib(&node_exporter));
    report.check("resident memory, at most 0.4x", ratio(ours, theirs, "MiB"), ours <= 0.4 * theirs);
    let idle = idle_cpu_percent(&exporter.process);
    report.check("idle CPU, at most 0.1% of a core", format!("{idle:.3}%"), idle <= 0.1);

    hang(report, &nvml, &mut exporter, &mut clients[0])?;
    soak(report)
}

fn start_node_exporter() -> Outcome<(Process, String)> {
    let installed = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    let program = ["prometheus-node-exporter", "node_exporter"].into_iter().find(installed);
    let mut command = Command::new(
        program.ok_or("node_exporter is missing: apt-get install prometheus-node-exporter")?,
    );
    let address = format!("127.0.0.1:{}", free_port());
    command.arg(format!("--web.listen-address={address}")).arg("--collector.disable-defaults");
    command.args(
        ["cpu", "meminfo", "loadavg", "stat", "uname"].map(|name| format!("--collector.{name}")),
    );
    let process = Process::spawn(&mut command);
    wait_until("node_exporter", || TcpStream::connect(&address).is_ok());
    Ok((process, address))
}

fn start_on(nvml: &FakeNvml, arguments: &[&str]) -> Exporter {
    let exporter = start_exporter(
        &[&["--nvml.library", &nvml.library().to_string_lossy()], arguments].concat(),
    );
    replace_workloads(nvml, &exporter, 0);
    exporter
}

/// Gives each GPU a pod and a process in a unit, all with names not seen before.
fn replace_workloads(nvml: &FakeNvml, exporter: &Exporter, generation: u32) {
    let id = |gpu| 1000 + generation * GPUS + gpu;
    for gpu in 0..GPUS {
        exporter.set_cgroup(id(gpu), &format!("/system.slice/train-{}.service", id(gpu)));
        nvml.gpu(gpu).set("processes", format!("{}:1073741824:20", id(gpu)));
    }
    exporter.kubelet().set_pods(
        (0..GPUS).map(|gpu| Pod::new("ml", &format!("vision-{}", id(gpu))).device(&nvml.uuid(gpu))),
    );
}

fn compare_scrapes(
    report: &mut Report,
    clients: &mut [Client; 2],
    encoding: &str,
    count: u32,
    pause: Duration,
) -> Outcome {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..count {
        for (client, times) in clients.iter_mut().zip(&mut times) {
            std::thread::sleep(pause / 2);
            times.push(client.scrape(encoding)?);
        }
    }
    let [ours, theirs] = times.map(median_ms);
    let what = format!(
        "scrape, {encoding}, {}, at most 0.5x",
        if pause.is_zero() { "in a row" } else { "spaced" }
    );
    report.check(&what, ratio(ours, theirs, "ms"), ours <= 0.5 * theirs);
    Ok(())
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

fn ratio(ours: f64, theirs: f64, unit: &str) -> String {
    format!("{ours:.2} {unit} against {theirs:.2} {unit}: {:.2}x", ours / theirs)
}

fn hang(
    report: &mut Report,
    nvml: &FakeNvml,
    exporter: &mut Exporter,
    client: &mut Client,
) -> Outcome {
    let started = Instant::now();
    nvml.gpu(0).set("hang", 1);
    exporter.wait_for_value(r#"gpu_up{gpu="0"}"#, 0.0);
    let seconds = started.elapsed().as_secs_f64();
    report.check("a hung GPU is down within 15 s", format!("{seconds:.1} s"), seconds <= 15.0);

    let times = (0..200).map(|_| client.scrape("identity")).collect::<Outcome<Vec<_>>>()?;
    let slowest = times.into_iter().max().unwrap_or_default().as_secs_f64() * 1e3;
    report.check(
        "slowest scrape meanwhile, at most 100 ms",
        format!("{slowest:.2} ms"),
        slowest <= 100.0,
    );

    let started = Instant::now();
    let clean = exporter.process.terminate().success();
    let seconds = started.elapsed().as_secs_f64();
    report.check("SIGTERM ends it within 2 s", format!("{seconds:.1} s"), clean && seconds <= 2.0);
    Ok(())
}

/// Collects a hundred times as often as usual, so that it sees every generation of workloads.
fn soak(report: &mut Report) -> Outcome {
    let nvml = FakeNvml::new(GPUS);
    let quick = [
        "--collector.processes",
        "--collect.interval=10ms",
        "--collect.slow-interval=10ms",
        "--collect.window=100ms",
    ];
    let exporter = start_on(&nvml, &quick);
    let mut client = Client::connect(exporter.address())?;
    let mut resident_kib = Vec::new();
    for scrape in 1..=SOAK_SCRAPES {
        client.scrape(if scrape % 4 == 0 { "gzip" } else { "identity" })?;
        if scrape % 100 == 0 {
            replace_workloads(&nvml, &exporter, scrape / 100);
            std::thread::sleep(Duration::from_millis(15));
        }
        if scrape % (SOAK_SCRAPES / 10) == 0 {
            resident_kib.push(exporter.process.status_field("VmRSS") as i64);
        }
    }
    let peak = |half: &[i64]| half.iter().copied().max().unwrap_or_default();
    let growth = peak(&resident_kib[5..]) - peak(&resident_kib[..5]);
    report.check(
        "memory is flat over 100,000 scrapes",
        format!("{growth:+} KiB; by tenths {resident_kib:?}"),
        growth <= FLAT_KIB,
    );
    Ok(())
}
