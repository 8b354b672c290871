//! Stateful stand-ins, on loopback, for services that cannot run here.

pub(crate) mod aws;
pub(crate) mod azure;
mod cloud;
pub(crate) mod gce;
mod google;
pub(crate) mod local;
pub(crate) mod monitoring;
pub(crate) mod vertex;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use cloud::{Cloud, Life, Simulated};
use gpuscale_tests::HttpServer;
use serde_json::Value;

use crate::specs::Log;

pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) query: BTreeMap<String, String>,
    /// By lower-case name.
    headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

impl Request {
    fn from_http(raw: http::Request<String>) -> Self {
        let base = reqwest::Url::parse("http://fake").unwrap();
        let whole = base.join(&raw.uri().to_string()).unwrap();
        let headers = raw.headers().iter();
        Self {
            method: raw.method().to_string(),
            path: whole.path().into(),
            query: whole.query_pairs().into_owned().collect(),
            headers: headers
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
                .collect(),
            body: raw.into_body(),
        }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// A field of the form in its body, or empty.
    fn field(&self, name: &str) -> String {
        let form = reqwest::Url::parse(&format!("http://form/?{}", self.body)).unwrap();
        form.query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
            .unwrap_or_default()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

pub(crate) struct Reply(pub(crate) u16, pub(crate) String, pub(crate) Vec<(&'static str, String)>);

impl Reply {
    pub(crate) fn of(status: u16, body: Value) -> Self {
        Self(status, body.to_string(), Vec::new())
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.2.push((name, value.to_string()));
        self
    }

    fn into_http(self) -> http::Response<String> {
        let Self(status, body, headers) = self;
        let mut response = http::Response::builder().status(status);
        for (name, value) in headers {
            response = response.header(name, value);
        }
        response.body(body).unwrap()
    }
}

/// An HTTP server over some state.
pub(crate) struct Fake<S> {
    pub(crate) url: String,
    state: Arc<Mutex<S>>,
    log: Arc<Mutex<Option<Log>>>,
    _server: HttpServer,
}

impl<S: Send + 'static> Fake<S> {
    pub(crate) fn start(
        state: S,
        answer: impl Fn(&mut S, &Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (state, log) = (Arc::new(Mutex::new(state)), Arc::new(Mutex::new(None::<Log>)));
        let (served, logged) = (state.clone(), log.clone());
        let server = HttpServer::start(0, move |raw| {
            let request = Request::from_http(raw);
            let reply = answer(&mut served.lock().unwrap(), &request);
            if let Some(log) = &mut *logged.lock().unwrap() {
                log.add(&request, &reply);
            }
            reply.into_http()
        });
        Self { url: server.url.clone(), state, log, _server: server }
    }

    /// Logs every exchange from now on. When the fake is dropped, one that departs from the provider's specification fails the test.
    fn held_to(self, provider: &'static str) -> Self {
        *self.log() = Some(Log::of(provider));
        self
    }
}

impl<S> Fake<S> {
    pub(crate) fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Option<Log>> {
        self.log.lock().unwrap()
    }
}

impl<S> Drop for Fake<S> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let log = self.log().take();
        if let Some(Err(mismatches)) = log.as_ref().map(Log::check) {
            panic!("against the provider's specification:\n{mismatches}");
        }
    }
}
