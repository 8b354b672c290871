//! Real servers, and AWS's simulator.

pub(crate) mod moto;
pub(crate) mod nomad;

use gpuscale_tests::{Process, http_client, program, server_port, wait_until};
use reqwest::blocking::Client;
use tempfile::TempDir;

use crate::fakes::{Reply, Request};

fn client() -> Client {
    http_client().tls_certs_only([]).build().unwrap()
}

fn wait_for_page(url: &str, words: &str) {
    wait_until(url, || {
        client()
            .get(url)
            .send()
            .and_then(|reply| reply.text())
            .is_ok_and(|text| text.contains(words))
    });
}

/// Passes a form on to another server, with the headers that a signature covers.
pub(crate) fn forward(url: &str, request: &Request) -> Reply {
    let names = ["host", "content-type", "authorization", "x-amz-date"];
    let post = names
        .iter()
        .fold(client().post(url), |post, name| post.header(*name, request.header(name)));
    let reply = post.body(request.body.clone()).send().unwrap();
    Reply(reply.status().as_u16(), reply.text().unwrap(), Vec::new())
}

pub(crate) struct VictoriaMetrics {
    pub(crate) url: String,
    _process: Process,
    _folder: TempDir,
}

impl VictoriaMetrics {
    /// Serves under `/prefix`, asks for the password `good` of `me`, and holds `samples`, with times in milliseconds.
    pub(crate) fn start(samples: String) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", server_port()));
        let flags = "-http.pathPrefix=/prefix -httpAuth.username=me -httpAuth.password=good -search.disableCache -memory.allowedBytes=128MB";
        let mut command = program("victoria-metrics");
        let process = Process::spawn(
            command
                .current_dir(&folder)
                .args(flags.split(' '))
                .arg(format!("-httpListenAddr={address}")),
        );
        let (url, inside) =
            (format!("http://{address}/prefix"), format!("http://me:good@{address}/prefix"));
        wait_for_page(&format!("{inside}/health"), "OK");
        client()
            .post(format!("{inside}/api/v1/import/prometheus"))
            .body(samples)
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
        client().get(format!("{inside}/internal/force_flush")).send().unwrap();
        wait_for_page(&format!("{inside}/api/v1/query?query=gpu_up"), "uuid");
        Self { url, _process: process, _folder: folder }
    }
}
