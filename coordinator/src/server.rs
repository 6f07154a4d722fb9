//! Accepts connections, limits their number and their slowness, and wraps them in TLS.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use axum::Router;
use highwater_common::api::Problem;
use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// The time allowed for a TLS handshake, for a request's headers, and for the next request on an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 64 << 10;
/// A connection is closed when its client has accepted no data for this long.
const STALL_TIMEOUT_MS: u32 = 60_000;
/// How many connections over a limit may be getting an error response at once. Further ones are closed without a
/// response.
const MOST_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// The number of file descriptors that connections must leave free for the store and for error responses.
const SPARE_FILES: u64 = 256;
const TLS_HANDSHAKE_RECORD: u8 = 22;

pub struct Server {
    pub listener: TcpListener,
    pub tls: Option<TlsAcceptor>,
    pub most_connections: usize,
}

/// Counts the open connections, in total and for each client address.
struct ConnectionCounts {
    most: usize,
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl ConnectionCounts {
    /// Counts a new connection, or says why it is refused. One address gets at most a quarter of the connections,
    /// so that it cannot shut out the others. Loopback is exempt, as many agents may share it.
    fn admit(&mut self, address: IpAddr) -> Result<(), String> {
        let (own, share) = (self.by_address.get(&address).copied().unwrap_or(0), self.most.div_ceil(4));
        if self.total >= self.most {
            return Err(format!(
                "the coordinator has the {} connections that it may have. Try again",
                self.most
            ));
        } else if own >= share && !address.is_loopback() {
            return Err(format!("this address has the {share} connections that one may have. Close some"));
        }
        self.by_address.insert(address, own + 1);
        self.total += 1;
        Ok(())
    }

    fn release(&mut self, address: IpAddr) {
        self.total -= 1;
        if let Some(count @ 2..) = self.by_address.remove(&address) {
            self.by_address.insert(address, count - 1);
        }
    }
}

impl Server {
    /// Returns once `closing` is cancelled and the requests in progress are answered.
    pub async fn run(self, router: Router, closing: CancellationToken) {
        let files = getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(u64::MAX, |(soft, _)| soft.saturating_sub(SPARE_FILES).max(soft / 4));
        let most = self.most_connections.min(usize::try_from(files).unwrap_or(usize::MAX));
        let mut counts = ConnectionCounts { most, total: 0, by_address: HashMap::new() };
        let (mut admitted, mut addresses, mut refused) = (JoinSet::new(), HashMap::new(), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                biased;
                () = closing.cancelled() => break,
                Some(ended) = admitted.join_next_with_id() => {
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    if let Some(address) = addresses.remove(&id) {
                        counts.release(address);
                    }
                    continue;
                }
                Some(_) = refused.join_next() => continue,
                accepted = self.listener.accept() => accepted,
            };
            let (stream, peer) = match accepted {
                Ok(connection) => connection,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (address, tls) = (peer.ip().to_canonical(), self.tls.clone());
            match counts.admit(address) {
                Ok(()) => {
                    let task = admitted.spawn(serve(stream, tls, router.clone(), closing.clone()));
                    addresses.insert(task.id(), address);
                }
                Err(detail) if refused.len() < MOST_REFUSALS => {
                    refused.spawn(timeout(REFUSAL_TIMEOUT, async move {
                        refuse(open(stream, tls).await?, StatusCode::SERVICE_UNAVAILABLE, &detail).await
                    }));
                }
                Err(_) => {}
            }
        }
        drop(self.listener);
        while admitted.join_next().await.is_some() {}
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

async fn open(stream: TcpStream, tls: Option<TlsAcceptor>) -> Option<Box<dyn Stream>> {
    _ = stream.set_nodelay(true);
    _ = setsockopt(&stream, sockopt::TcpUserTimeout, &STALL_TIMEOUT_MS);
    let Some(tls) = tls else { return Some(Box::new(stream)) };
    let mut first = [0];
    if stream.peek(&mut first).await.ok()? == 1 && first != [TLS_HANDSHAKE_RECORD] {
        refuse(stream, StatusCode::BAD_REQUEST, "this coordinator speaks TLS. Use https://").await;
        return None;
    }
    Some(Box::new(tls.accept(stream).await.ok()?))
}

/// Sends an error response without reading a request.
async fn refuse(mut stream: impl Stream, status: StatusCode, detail: &str) -> Option<()> {
    let problem = Problem {
        title: status.canonical_reason()?.into(),
        status: status.as_u16(),
        detail: detail.into(),
        run: None,
        alternatives: Vec::new(),
    };
    let body = serde_json::to_string(&problem).ok()?;
    let head = "content-type: application/problem+json\r\nconnection: close\r\ncontent-length";
    stream
        .write_all(format!("HTTP/1.1 {status}\r\n{head}: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
        .ok()?;
    stream.shutdown().await.ok()?;
    // Read the request to its end. Closing with unread data would reset the connection, and the client could lose
    // the response.
    timeout(REFUSAL_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok().map(drop)
}

async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, closing: CancellationToken) {
    if let Ok(Some(stream)) = timeout(HEAD_TIMEOUT, open(stream, tls)).await {
        answer_requests(stream, router, closing).await;
    }
}

/// This is no `async fn`, because the compiler could not then prove that its future is `Send`.
fn answer_requests(
    stream: impl Stream + 'static,
    router: Router,
    closing: CancellationToken,
) -> impl Future<Output = ()> + Send {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(LARGEST_HEAD);
    let mut connection = Box::new(
        http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades(),
    );
    async move {
        let Some(ended) = closing.run_until_cancelled(&mut *connection).await else {
            Pin::new(&mut *connection).graceful_shutdown();
            _ = connection.await;
            return;
        };
        if ended.is_err_and(|error| error.is_timeout())
            && let Some(stream) = connection.into_parts().map(|parts| parts.io.into_inner())
        {
            let detail = format!("no whole request came within {} s", HEAD_TIMEOUT.as_secs());
            _ = timeout(REFUSAL_TIMEOUT, refuse(stream, StatusCode::REQUEST_TIMEOUT, &detail)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_cannot_take_every_connection() {
        let mut counts = ConnectionCounts { most: 8, total: 0, by_address: HashMap::new() };
        let [greedy, other] = [1, 2].map(|host| IpAddr::from([192, 0, 2, host]));
        assert_eq!(
            [greedy, greedy, greedy, other].map(|address| counts.admit(address).is_ok()),
            [true, true, false, true]
        );
        counts.release(greedy);
        assert!(counts.admit(greedy).is_ok());
    }
}
