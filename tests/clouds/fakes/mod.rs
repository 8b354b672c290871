//! Stateful stand-ins, on loopback, for services that cannot run here.

pub(crate) mod azure;
pub(crate) mod google;
pub(crate) mod local;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) query: BTreeMap<String, String>,
    /// By lower-case name.
    headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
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
}

/// An HTTP server over some state.
pub(crate) struct Fake<S> {
    pub(crate) url: String,
    state: Arc<Mutex<S>>,
    server: Arc<tiny_http::Server>,
}

impl<S: Send + 'static> Fake<S> {
    pub(crate) fn start(
        state: S,
        answer: impl Fn(&mut S, &Request) -> Reply + Send + 'static,
    ) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let (url, state) =
            (format!("http://{}", server.server_addr()), Arc::new(Mutex::new(state)));
        let fake = Self { url: url.clone(), state: state.clone(), server: server.clone() };
        std::thread::spawn(move || {
            for mut raw in server.incoming_requests() {
                let whole =
                    reqwest::Url::parse(&url).and_then(|base| base.join(raw.url())).unwrap();
                let headers = raw
                    .headers()
                    .iter()
                    .map(|h| (h.field.to_string().to_lowercase(), h.value.to_string()));
                let mut request = Request {
                    method: raw.method().to_string(),
                    path: whole.path().into(),
                    query: whole.query_pairs().into_owned().collect(),
                    headers: headers.collect(),
                    body: String::new(),
                };
                let _ = raw.as_reader().read_to_string(&mut request.body);
                let Reply(status, body, headers) = answer(&mut state.lock().unwrap(), &request);
                let mut response = tiny_http::Response::from_string(body).with_status_code(status);
                for (name, value) in headers {
                    response.add_header(tiny_http::Header::from_bytes(name, value).unwrap());
                }
                let _ = raw.respond(response);
            }
        });
        fake
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }
}

impl<S> Drop for Fake<S> {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

/// A group of machines, and the moods of the cloud around it.
#[derive(Default)]
pub(crate) struct Cloud {
    /// The numbers of its machines. Those past the first `stock` have failed to start.
    pub(crate) machines: Vec<u64>,
    made: u64,
    pub(crate) stock: usize,
    pub(crate) protected: Vec<u64>,
    pub(crate) writes: u64,
    /// Operations do not end while this is set.
    pub(crate) slow: bool,
    /// The next call is throttled, for this many seconds.
    pub(crate) throttle: Option<u64>,
    pub(crate) read_only: bool,
    pub(crate) has_autoscaler: bool,
    /// Raising it expires every token.
    pub(crate) token_era: u64,
    /// When each call came.
    pub(crate) calls: Vec<std::time::Instant>,
}

impl Cloud {
    fn new() -> Self {
        let mut cloud = Self { stock: usize::MAX, ..Self::default() };
        cloud.resize(2);
        cloud
    }

    /// A shrink takes the oldest, busy or not, and failed or not.
    pub(crate) fn resize(&mut self, size: usize) {
        self.machines.drain(..self.machines.len().saturating_sub(size));
        while self.machines.len() < size {
            self.machines.push(self.made);
            self.made += 1;
        }
    }

    /// Removes the machines whose number ends one of `names`.
    fn remove(&mut self, names: &Value) {
        let number = |name: &Value| name.as_str()?.rsplit(['-', '_']).next()?.parse::<u64>().ok();
        let named: Vec<_> = names.as_array().unwrap().iter().filter_map(number).collect();
        self.machines.retain(|machine| !named.contains(machine));
    }

    /// Two machines from `from` on, each with whether it runs, and where the next page starts.
    fn page(&self, from: Option<&String>) -> (Vec<(u64, bool)>, Option<usize>) {
        let from = from.map_or(0, |from| from.parse().unwrap());
        let all =
            self.machines.iter().enumerate().map(|(place, number)| (*number, place < self.stock));
        (
            all.skip(from).take(2).collect(),
            Some(from + 2).filter(|next| *next < self.machines.len()),
        )
    }

    fn token(&self, good: bool) -> Value {
        let token = if good { format!("token-{}", self.token_era) } else { crate::WRONG.into() };
        json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "expires_on": (crate::now() + 3600).to_string(), "resource": "r"})
    }

    /// Notes the call, and says whether its token is good. Refusals quote it, as careless servers do.
    fn admits(&mut self, request: &Request) -> Result<(), String> {
        self.calls.push(std::time::Instant::now());
        let sent = request.header("authorization");
        if sent == format!("Bearer token-{}", self.token_era) {
            Ok(())
        } else {
            Err(format!("{sent} has expired"))
        }
    }
}
