//! Blocking requests to the coordinator that may take any time: downloads, and the ends of tunnels.

use std::error::Error;
use std::fmt;
use std::io::{self, Cursor, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use highwater_common::api::Problem;
use highwater_common::ids::NodeName;
use highwater_common::link::{TUNNEL_PROTOCOL, join_tunnel_route, open_tunnel_route};
use reqwest::header::{CONNECTION, RANGE, UPGRADE};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::socket::PATIENCE;
use crate::tunnel::{Relay, blocking_end};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// It costs nothing until its first request, and then has a thread of its own. Its methods must not be called from
/// async code.
#[derive(Clone)]
pub struct Uplink(Arc<Shared>);

struct Shared {
    url: Url,
    token: String,
    builder: Box<dyn Fn() -> ClientBuilder + Send + Sync>,
    engine: OnceLock<Engine>,
}

struct Engine {
    client: Client,
    runtime: Handle,
    /// The runtime's thread ends when this is dropped.
    _stop: oneshot::Sender<()>,
}

impl Engine {
    fn start(builder: ClientBuilder) -> io::Result<Self> {
        let client = builder.connect_timeout(CONNECT_TIMEOUT).build().map_err(root_cause)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("uplink".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { client, runtime: handle, _stop: stop })
    }

    fn wait_for<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(async {
            tokio::time::timeout(PATIENCE, step).await.unwrap_or_else(|_| {
                let seconds = PATIENCE.as_secs();
                Err(io::Error::new(
                    ErrorKind::TimedOut,
                    format!("the coordinator has stalled for {seconds} s"),
                ))
            })
        })
    }
}

impl Uplink {
    /// `builder` must give a client that knows which certificates to trust.
    pub fn new(url: Url, token: String, builder: impl Fn() -> ClientBuilder + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { url, token, builder: Box::new(builder), engine: OnceLock::new() }))
    }

    fn engine(&self) -> io::Result<&Engine> {
        if let Some(engine) = self.0.engine.get() {
            return Ok(engine);
        }
        let engine = Engine::start((self.0.builder)())?;
        Ok(self.0.engine.get_or_init(|| engine))
    }

    fn request(&self, method: Method, route: &str) -> io::Result<RequestBuilder> {
        let url = format!("{}{route}", self.0.url.as_str().trim_end_matches('/'));
        Ok(self.engine()?.client.request(method, url).bearer_auth(&self.0.token))
    }

    /// Gets what a route serves, from the byte at `offset` on. If the coordinator does not have it, the error is of
    /// the kind `NotFound`.
    pub fn get(&self, route: &str, offset: u64) -> io::Result<Download> {
        let mut request = self.request(Method::GET, route)?;
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let expected = if offset > 0 { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        self.download(request, expected)
    }

    /// Posts JSON to a route, and gets its answer.
    pub fn post(&self, route: &str, body: &impl Serialize) -> io::Result<Download> {
        self.download(self.request(Method::POST, route)?.json(body), StatusCode::OK)
    }

    fn download(&self, request: RequestBuilder, expected: StatusCode) -> io::Result<Download> {
        let response = self.engine()?.wait_for(send(request, expected))?;
        Ok(Download { uplink: self.clone(), response, chunk: Cursor::default() })
    }

    /// Opens a node's own end of a tunnel that the coordinator has told it of.
    pub fn join_tunnel(&self, tunnel: Uuid) -> io::Result<UnixStream> {
        self.upgrade(&join_tunnel_route(tunnel))
    }

    fn upgrade(&self, route: &str) -> io::Result<UnixStream> {
        let request =
            self.request(Method::GET, route)?.header(CONNECTION, "upgrade").header(UPGRADE, TUNNEL_PROTOCOL);
        self.engine()?.wait_for(async {
            let response = send(request, StatusCode::SWITCHING_PROTOCOLS).await?;
            blocking_end(response.upgrade().await.map_err(root_cause)?, self.clone())
        })
    }

    /// Returns the address from which this machine reaches the coordinator. It looks up the coordinator's name, but
    /// sends it nothing.
    pub fn own_address(&self) -> io::Result<IpAddr> {
        let mut targets = self.0.url.socket_addrs(|| None)?;
        // A name with addresses of both kinds is more surely reached by IPv4.
        targets.sort_by_key(SocketAddr::is_ipv6);
        let mut found = Err(io::Error::new(ErrorKind::NotFound, "the coordinator's name has no address"));
        for target in targets {
            found = found.or_else(|_| source_for(target));
        }
        found
    }
}

/// Connecting a UDP socket only makes the kernel choose a route.
fn source_for(target: SocketAddr) -> io::Result<IpAddr> {
    let any =
        if target.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(target)?;
    Ok(socket.local_addr()?.ip())
}

async fn send(request: RequestBuilder, expected: StatusCode) -> io::Result<Response> {
    let response = request.send().await.map_err(root_cause)?;
    let status = response.status();
    if status == expected {
        return Ok(response);
    }
    let kind = match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => ErrorKind::NotFound,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    let problem = response.json::<Problem>().await;
    let detail =
        problem.map_or_else(|_| format!("the coordinator answered {status}"), |problem| problem.detail);
    Err(io::Error::new(kind, detail))
}

/// reqwest's own message says only that a request failed. The reason is at the end of its chain.
fn root_cause(error: reqwest::Error) -> io::Error {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default())
}

impl Relay for Uplink {
    fn tunnel_to(&self, node: &NodeName) -> io::Result<UnixStream> {
        self.upgrade(&open_tunnel_route(node))
    }
}

impl fmt::Debug for Uplink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Uplink").finish_non_exhaustive()
    }
}

/// The body of a response. A body that breaks off gives an error, and not an early end.
#[derive(Debug)]
pub struct Download {
    uplink: Uplink,
    response: Response,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.chunk.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let next = async { self.response.chunk().await.map_err(root_cause) };
            match self.uplink.engine()?.wait_for(next)? {
                Some(chunk) => self.chunk = Cursor::new(chunk.into()),
                None => return Ok(0),
            }
        }
    }
}
