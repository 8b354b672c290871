//! The web server under the fakes and stand-ins.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

type Answer = Arc<dyn Fn(Request<String>) -> Response<String> + Send + Sync>;

/// Serves on loopback until it is dropped.
pub struct HttpServer {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    _stop: oneshot::Sender<()>,
}

impl HttpServer {
    /// Port 0 takes a free one. `answer` may block, since each request has a thread of its own.
    pub fn start(
        port: u16,
        answer: impl Fn(Request<String>) -> Response<String> + Send + Sync + 'static,
    ) -> Self {
        let listener = std::net::TcpListener::bind(("127.0.0.1", port)).expect("the port");
        listener.set_nonblocking(true).expect("a listener that does not block");
        let url = format!("http://{}", listener.local_addr().expect("the address"));
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
            let runtime = runtime.expect("a runtime");
            runtime.spawn(accept(listener, Arc::new(answer)));
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        });
        Self { url, _stop: stop }
    }
}

async fn accept(listener: std::net::TcpListener, answer: Answer) {
    let listener = TcpListener::from_std(listener).expect("a listener");
    loop {
        let (stream, _) = listener.accept().await.expect("a connection");
        let answer = answer.clone();
        let service = service_fn(move |request| respond(request, answer.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    request: Request<Incoming>,
    answer: Answer,
) -> Result<Response<Full<Bytes>>, Box<dyn Error + Send + Sync>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    let request = Request::from_parts(head, body);
    let mut response = tokio::task::spawn_blocking(move || answer(request)).await?;
    response.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("text/plain"));
    Ok(response.map(Full::from))
}
