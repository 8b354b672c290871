//! A gRPC server with the kubelet's pod-resources API. It writes protobuf by hand, apart from the exporter's reader.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

/// A pod with one container, named `main`.
#[derive(Clone)]
pub struct Pod {
    namespace: String,
    name: String,
    resources: Vec<u8>,
}

impl Pod {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), resources: Vec::new() }
    }

    /// Gives it a device of NVIDIA's device plugin, usually by UUID.
    pub fn device(mut self, id: &str) -> Self {
        self.resources.extend(field(2, [field(1, "nvidia.com/gpu"), field(2, id)].concat()));
        self
    }

    /// Gives it a device through DRA.
    pub fn claim(self, driver: &str, device: &str) -> Self {
        self.claimed([field(2, driver), field(3, "node-1"), field(4, device)].concat())
    }

    /// Gives it a device through DRA, as older kubelets report it.
    pub fn cdi_claim(self, name: &str) -> Self {
        self.claimed(field(1, field(1, name)))
    }

    fn claimed(mut self, resource: Vec<u8>) -> Self {
        self.resources.extend(field(
            5,
            [field(2, "claim"), field(3, &self.namespace), field(4, resource)].concat(),
        ));
        self
    }

    fn encode(&self) -> Vec<u8> {
        let container = [field(1, "main"), self.resources.clone()].concat();
        field(1, [field(1, &self.name), field(2, &self.namespace), field(3, container)].concat())
    }
}

/// A length-delimited protobuf field.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    let mut length = content.as_ref().len();
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(content.as_ref());
    bytes
}

#[derive(Clone)]
pub enum Answer {
    Pods(Vec<Pod>),
    /// A gRPC status other than 0.
    Status(u16),
    Garbage,
    Silence,
}

/// It serves until it is dropped, and starts with no pods.
pub struct FakeKubelet {
    socket: PathBuf,
    answer: Arc<Mutex<Answer>>,
    _stop: oneshot::Sender<()>,
}

impl FakeKubelet {
    pub fn start(socket: &Path) -> Self {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_io().build().expect("a runtime");
        let listener =
            runtime.block_on(async { UnixListener::bind(socket) }).expect("the kubelet's socket");
        let answer = Arc::new(Mutex::new(Answer::Pods(Vec::new())));
        let (_stop, stopped) = oneshot::channel();
        let shared = answer.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, shared.clone()));
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { socket: socket.into(), answer, _stop }
    }

    pub fn set_pods(&self, pods: impl IntoIterator<Item = Pod>) {
        self.answer_with(Answer::Pods(pods.into_iter().collect()));
    }

    pub fn answer_with(&self, answer: Answer) {
        *self.answer.lock().expect("the answer") = answer;
    }
}

impl Drop for FakeKubelet {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}

async fn serve(stream: UnixStream, answer: Arc<Mutex<Answer>>) -> Result<(), h2::Error> {
    const UNIMPLEMENTED: u16 = 12;
    let mut connection = h2::server::handshake(stream).await?;
    let mut open = Vec::new();
    while let Some((request, mut reply)) = connection.accept().await.transpose()? {
        let is_list = request.uri().path() == "/v1.PodResourcesLister/List"
            && request.headers().get("content-type").is_some_and(|kind| kind == "application/grpc");
        let answer = if is_list {
            answer.lock().expect("the answer").clone()
        } else {
            Answer::Status(UNIMPLEMENTED)
        };
        let mut head = Response::new(());
        head.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
        let status = |code: u16| {
            HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), code.into())])
        };
        let message = match answer {
            Answer::Pods(pods) => Some(pods.iter().flat_map(Pod::encode).collect()),
            Answer::Garbage => Some(vec![0xff; 20]),
            Answer::Silence => None,
            Answer::Status(code) => {
                head.headers_mut().extend(status(code));
                reply.send_response(head.clone(), true)?;
                None
            }
        };
        if let Some(message) = message {
            let mut body = reply.send_response(head, false)?;
            body.send_data(
                Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()),
                false,
            )?;
            body.send_trailers(status(0))?;
        }
        open.push((request, reply));
    }
    Ok(())
}
