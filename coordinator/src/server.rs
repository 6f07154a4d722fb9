//! Connections: how many there may be, how slow, and their TLS.

use std::collections::HashMap;
use std::net::IpAddr;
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

/// For a handshake, for a request's head, and for the next request on a connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 64 << 10;
/// For a client that takes none of its answer, or has vanished.
const STALL_TIMEOUT_MS: u32 = 60_000;
/// How many connections past a limit are told so at a time. Any more are just closed.
const MOST_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Descriptors that connections must leave for the store and for refusals.
const SPARE_FILES: u64 = 256;
const TLS_HANDSHAKE_RECORD: u8 = 22;

pub struct Server {
    pub listener: TcpListener,
    pub tls: Option<TlsAcceptor>,
    pub most_connections: usize,
}

/// Who is connected.
struct Census {
    most: usize,
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl Census {
    /// One host gets no more than a quarter, so that it cannot shut out the others. Loopback may be many agents.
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
        let mut census = Census { most, total: 0, by_address: HashMap::new() };
        let (mut admitted, mut addresses, mut refused) = (JoinSet::new(), HashMap::new(), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                biased;
                () = closing.cancelled() => break,
                Some(ended) = admitted.join_next_with_id() => {
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    addresses.remove(&id).into_iter().for_each(|address| census.release(address));
                    continue;
                }
                Some(_) = refused.join_next() => continue,
                accepted = self.listener.accept() => accepted,
            };
            let Ok((stream, peer)) =
                accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (address, tls) = (peer.ip().to_canonical(), self.tls.clone());
            match census.admit(address) {
                Ok(()) => {
                    _ = addresses.insert(
                        admitted.spawn(serve(stream, tls, router.clone(), closing.clone())).id(),
                        address,
                    )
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
    _ = (stream.set_nodelay(true), setsockopt(&stream, sockopt::TcpUserTimeout, &STALL_TIMEOUT_MS));
    let Some(tls) = tls else { return Some(Box::new(stream)) };
    let mut first = [0];
    if stream.peek(&mut first).await.ok()? == 1 && first != [TLS_HANDSHAKE_RECORD] {
        refuse(stream, StatusCode::BAD_REQUEST, "this coordinator speaks TLS. Use https://").await;
        return None;
    }
    Some(Box::new(tls.accept(stream).await.ok()?))
}

/// Answers before, or without, a request.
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
    // Closing with a request unread would reset the connection, and the answer with it.
    timeout(REFUSAL_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok().map(drop)
}

async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, closing: CancellationToken) {
    let Ok(Some(mut stream)) = timeout(HEAD_TIMEOUT, open(stream, tls)).await else { return };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(LARGEST_HEAD);
    let mut connection =
        Box::pin(http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
    let Some(ended) = closing.run_until_cancelled(connection.as_mut()).await else {
        connection.as_mut().graceful_shutdown();
        return drop(connection.await);
    };
    drop(connection);
    if ended.is_err_and(|error| error.is_timeout()) {
        let detail = format!("no whole request came within {} s", HEAD_TIMEOUT.as_secs());
        _ = timeout(REFUSAL_TIMEOUT, refuse(stream, StatusCode::REQUEST_TIMEOUT, &detail)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_cannot_take_every_connection() {
        let mut census = Census { most: 8, total: 0, by_address: HashMap::new() };
        let [greedy, other] = [1, 2].map(|host| IpAddr::from([192, 0, 2, host]));
        assert_eq!(
            [greedy, greedy, greedy, other].map(|address| census.admit(address).is_ok()),
            [true, true, false, true]
        );
        census.release(greedy);
        assert!(census.admit(greedy).is_ok());
    }
}
