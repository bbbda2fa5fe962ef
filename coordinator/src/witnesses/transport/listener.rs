//! TLS connections from agents.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, sleep},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::{DropGuard, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use super::lobby::{Lobby, Ticket};
use crate::{k8s::Role, metrics::Metrics, rate_limit::RateLimit};

/// A replica that does not serve says why, but only after a TLS handshake, and an agent that got
/// so far soon dials again. The rest of a crowd is closed on arrival, which costs nothing.
const REFUSALS_PER_SECOND: u32 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub unauthenticated: usize,
}

/// Accepts connections until the returned stream is dropped.
pub fn accept(
    listener: TcpListener,
    tls: TlsAcceptor,
    limits: Limits,
    role: Arc<Role>,
    metrics: Arc<Metrics>,
) -> ReceiverStream<io::Result<Connection>> {
    let (ready, connections) = mpsc::channel(64);
    let lobby = Lobby::new(limits.unauthenticated);
    let slots = Arc::new(Semaphore::new(limits.connections));
    let mut refusals = RateLimit::new(REFUSALS_PER_SECOND, REFUSALS_PER_SECOND);
    tokio::spawn(async move {
        for id in 0.. {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = ready.closed() => return,
            };
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an agent's connection");
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            if role.serving().is_err() && !refusals.allows(Instant::now()) {
                metrics.refused_connection("not_serving");
                continue;
            }
            let admitted = (slots.clone().try_acquire_owned().ok())
                .and_then(|slot| Some((slot, Ticket::issue(id, &lobby)?)));
            let Some((slot, ticket)) = admitted else {
                metrics.refused_connection("too_many_connections");
                continue;
            };
            tokio::spawn(ticket.clone().close_when_anonymous());
            let (tls, ready) = (tls.clone(), ready.clone());
            tokio::spawn(async move {
                if let Some(connection) = handshake(socket, &tls, slot, ticket).await {
                    drop(ready.send(Ok(connection)).await);
                }
            });
        }
    });
    ReceiverStream::new(connections)
}

async fn handshake(
    socket: TcpStream,
    tls: &TlsAcceptor,
    slot: OwnedSemaphorePermit,
    ticket: Ticket,
) -> Option<Connection> {
    let guard = ticket.closed.clone().drop_guard();
    socket.set_nodelay(true).ok()?;
    let stream = ticket
        .closed
        .run_until_cancelled(tls.accept(socket))
        .await?;
    Some(Connection {
        stream: (stream.inspect_err(|error| tracing::debug!(%error, "TLS handshake failed")))
            .ok()?,
        closed: Box::pin(ticket.closed.clone().cancelled_owned()),
        ticket,
        _held: (slot, guard),
    })
}

/// A TLS stream that fails once its ticket is withdrawn.
pub struct Connection {
    stream: TlsStream<TcpStream>,
    ticket: Ticket,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    _held: (OwnedSemaphorePermit, DropGuard),
}

impl Connection {
    fn open(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut TlsStream<TcpStream>>> {
        match self.closed.as_mut().poll(cx) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = Ticket;

    fn connect_info(&self) -> Ticket {
        self.ticket.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.open(cx)?.poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_shutdown(cx)
    }
}
