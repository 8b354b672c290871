//! HTTP conventions, and the limits on clients.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use gpuscale_tests::process::PATIENCE;
use gpuscale_tests::{Exporter, Metrics, http_client};

fn connect(exporter: &Exporter) -> TcpStream {
    let stream = TcpStream::connect(exporter.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Sends the text, and gives all that comes until the server closes the connection.
fn exchange(exporter: &Exporter, request: &str) -> String {
    let (mut stream, mut answer) = (connect(exporter), Vec::new());
    stream.write_all(request.as_bytes()).unwrap();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8(answer).unwrap()
}

#[test]
fn it_has_a_landing_page_build_info_and_plain_refusals() {
    let exporter = Exporter::simulated("1", &[]);
    assert!(exporter.get("/").text().unwrap().contains("<a href=metrics>"));
    assert_eq!(
        exporter.get("/metrics?x=1").headers()["content-type"],
        "text/plain; version=0.0.4; charset=utf-8"
    );
    assert!(exporter.metrics().has(concat!(
        "gpuscale_exporter_build_info{version=\"",
        env!("CARGO_PKG_VERSION"),
        "\"}"
    )));
    assert_eq!(exporter.get("/metric").status(), 404);
    assert_eq!(exporter.post("/metrics", "").status(), 405);
    let head = exchange(&exporter, "HEAD /metrics HTTP/1.0\r\n\r\n");
    assert!(head.contains(" 200 OK") && head.ends_with("\r\n\r\n"), "{head}");
    assert!(exchange(&exporter, "nonsense\r\n\r\n").contains(" 400 "));
}

#[test]
fn gzip_is_used_only_when_asked_for() {
    let exporter = Exporter::simulated("1", &[]);
    let client = http_client().no_gzip().build().unwrap();
    let get = |encodings| {
        client.get(exporter.url() + "/metrics").header("accept-encoding", encodings).send().unwrap()
    };
    for load in [0.25, 0.5] {
        exporter.drive(&format!("load={load}"));
        exporter.wait_for_value("gpu_duty_cycle_ratio", load);
        let response = get("zstd, GZIP;q=0.5");
        assert_eq!(response.headers()["content-encoding"], "gzip");
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(response)).unwrap();
        assert_eq!(Metrics::parse(text).value("gpu_duty_cycle_ratio"), load);
    }
    for encodings in ["identity", "gzip;q=0"] {
        assert!(!get(encodings).headers().contains_key("content-encoding"));
    }
}

#[test]
fn large_headers_and_bodies_are_refused() {
    let nvml = gpuscale_tests::FakeNvml::new(1);
    let exporter = Exporter::start(&nvml);
    let with_header =
        |size| format!("GET / HTTP/1.1\r\nconnection: close\r\nx: {}\r\n\r\n", "x".repeat(size));
    assert!(exchange(&exporter, &with_header(12_000)).contains(" 200 "));
    assert!(exchange(&exporter, &with_header(20_000)).contains(" 431 "));
    assert_eq!(exporter.post("/metrics", &"x".repeat(2000)).status(), 413);
}

#[test]
fn a_client_that_never_finishes_its_request_is_cut_off() {
    let exporter = Exporter::simulated("1", &[]);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(exchange(&exporter, "GET /metrics HTTP/1.1\r\nhost: "), ""));
        assert!(
            exchange(&exporter, "POST /simulate HTTP/1.1\r\ncontent-length: 9\r\n\r\nlo")
                .contains(" 408 ")
        );
    });
}

#[test]
fn idle_connections_are_bounded_and_cannot_lock_a_scraper_out() {
    let exporter = Exporter::simulated("1", &[]);
    let mut scraper = connect(&exporter);
    let mut scrape = || {
        let mut answer = [0; 512];
        scraper.write_all(b"GET /-/healthy HTTP/1.1\r\n\r\n").unwrap();
        let length = scraper.read(&mut answer).unwrap();
        assert!(answer[..length].ends_with(b"healthy\n"));
    };
    scrape();
    // Each is followed by a scrape, so the listen queue stays short.
    let idle: Vec<_> = (0..200).map(|_| (connect(&exporter), scrape())).collect();
    assert!(exchange(&exporter, "GET /metrics HTTP/1.0\r\n\r\n").contains("gpu_up"));
    let open_files =
        std::fs::read_dir(format!("/proc/{}/fd", exporter.process.pid())).unwrap().count();
    assert!(open_files < 150, "{open_files} files are open for {} clients", idle.len());
}
