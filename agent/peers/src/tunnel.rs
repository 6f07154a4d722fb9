//! Tunnels through the coordinator. Each is two upgraded HTTP connections, whose bytes the coordinator copies.

use std::io;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use highwater_common::ids::NodeName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const BUFFER_BYTES: usize = 64 << 10;
/// A tunnel on which nothing has moved for this long is closed within as long again. Its ends give up far sooner,
/// unless both have vanished.
const LONGEST_STILLNESS: Duration = Duration::from_secs(300);
/// When one end has hung up, the other gets this long to read what was sent to it.
const LINGER: Duration = Duration::from_secs(60);

/// A way to have the coordinator relay.
pub trait Relay: Send + Sync + 'static {
    /// Waits until the node has joined a new tunnel, and returns the caller's end of that.
    fn tunnel_to(&self, node: &NodeName) -> io::Result<UnixStream>;
}

/// Returns a blocking socket whose bytes a task of the current runtime copies to and from `stream`. That task holds
/// `guard` until it ends.
pub fn blocking_end(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    guard: impl Send + 'static,
) -> io::Result<UnixStream> {
    let (blocking, pumped) = UnixStream::pair()?;
    pumped.set_nonblocking(true)?;
    let pumped = tokio::net::UnixStream::from_std(pumped)?;
    tokio::spawn(async move {
        join_streams(stream, pumped).await;
        drop(guard);
    });
    Ok(blocking)
}

/// Copies bytes both ways between two streams, until they have hung up or nothing moves any more.
pub async fn join_streams(first: impl AsyncRead + AsyncWrite, second: impl AsyncRead + AsyncWrite) {
    let ((from_first, to_first), (from_second, to_second)) =
        (tokio::io::split(first), tokio::io::split(second));
    let has_moved = AtomicBool::new(false);
    let mut forth = pin!(copy(from_first, to_second, &has_moved));
    let mut back = pin!(copy(from_second, to_first, &has_moved));
    let stillness = async {
        sleep(LONGEST_STILLNESS).await;
        while has_moved.swap(false, Ordering::Relaxed) {
            sleep(LONGEST_STILLNESS).await;
        }
    };
    tokio::select! {
        was_delivered = &mut forth => if was_delivered { _ = timeout(LINGER, back).await },
        was_delivered = &mut back => if was_delivered { _ = timeout(LINGER, forth).await },
        () = stillness => {}
    }
}

/// Returns true if the source has ended and the sink has taken all of it, and false if the sink is broken.
async fn copy(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    has_moved: &AtomicBool,
) -> bool {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while let Ok(1..) = source.read_buf(&mut buffer).await {
        if sink.write_all(&buffer).await.is_err() || sink.flush().await.is_err() {
            return false;
        }
        buffer.clear();
        has_moved.store(true, Ordering::Relaxed);
    }
    sink.shutdown().await.is_ok()
}
