//! A server that takes one request at a time, and reports a latency histogram and its busy time as a GPU's.

use std::fmt::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use gpuscale_tests::HttpServer;
use http::Response;

/// The argument that makes this program such a server. The port follows.
pub(crate) const COMMAND: &str = "serve-one-at-a-time";
const BOUNDS: [f64; 8] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, f64::INFINITY];

#[derive(Default)]
struct Record {
    /// Without the request that is being served.
    busy: Duration,
    busy_since: Option<Instant>,
    /// Of each request, in seconds.
    latencies: Vec<f64>,
}

/// A request that waits for its turn.
struct Task {
    arrived: Instant,
    work: Duration,
    done: mpsc::Sender<()>,
}

/// Serves until it is killed. `/work/N` keeps it busy for N microseconds.
pub(crate) fn serve() -> ! {
    let port = std::env::args().nth(2).expect("a port");
    let (record, started) = (Arc::new(Mutex::new(Record::default())), Instant::now());
    let (queue, queued) = mpsc::channel();
    let read = record.clone();
    let _server = HttpServer::start(port.parse().expect("a port"), move |request| {
        let micros = request.uri().path().strip_prefix("/work/").and_then(|text| text.parse().ok());
        let Some(work) = micros.map(Duration::from_micros) else {
            return Response::new(page(&read.lock().unwrap(), &port, started.elapsed()));
        };
        let (done, finished) = mpsc::channel();
        queue.send(Task { arrived: Instant::now(), work, done }).unwrap();
        finished.recv().unwrap();
        Response::new(String::new())
    });
    loop {
        work_on(queued.recv().unwrap(), &record);
    }
}

fn work_on(Task { arrived, work, done }: Task, record: &Mutex<Record>) {
    let began = Instant::now();
    record.lock().unwrap().busy_since = Some(began);
    std::thread::sleep(work);
    done.send(()).unwrap();
    let mut record = record.lock().unwrap();
    record.busy += began.elapsed();
    record.busy_since = None;
    record.latencies.push(arrived.elapsed().as_secs_f64());
}

fn page(record: &Record, uuid: &str, observed: Duration) -> String {
    let busy = record.busy + record.busy_since.map_or(Duration::ZERO, |since| since.elapsed());
    let mut page = String::new();
    for (name, value) in [
        ("gpu_up", 1.0),
        ("gpu_busy_seconds_total", busy.as_secs_f64()),
        ("gpu_observed_seconds_total", observed.as_secs_f64()),
    ] {
        writeln!(page, "{name}{{uuid=\"{uuid}\"}} {value}").unwrap();
    }
    for bound in BOUNDS {
        let le = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
        let within = record.latencies.iter().filter(|latency| **latency <= bound).count();
        writeln!(page, "request_seconds_bucket{{le=\"{le}\"}} {within}").unwrap();
    }
    writeln!(page, "request_seconds_count {}", record.latencies.len()).unwrap();
    writeln!(page, "request_seconds_sum {}", record.latencies.iter().sum::<f64>()).unwrap();
    page
}
