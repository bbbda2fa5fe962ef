//! One stream to the coordinator, over a connection that someone else made.

use std::{collections::VecDeque, future, io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Request, Status,
    metadata::MetadataMap,
    transport::{Endpoint, Uri},
};
use unmoor_proto::v1::{ReportRequest, agent_service_client::AgentServiceClient};

use crate::monitor::{self, Monitor, Report};

const HEARTBEAT: Duration = Duration::from_secs(30);
/// The shortest time between two snapshots that nobody asked for.
const PACE: Duration = Duration::from_millis(100);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many unanswered requests, an answer may skip some of them.
const MAX_PENDING: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start HTTP/2: {}", causes(.0))]
    Handshake(#[from] tonic::transport::Error),
    #[error("the stream ended with {:?}: {}", .0.code(), .0.message())]
    Stream(#[from] Status),
    #[error("the scanner has stopped")]
    Scanner,
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// Reports over `connection` until the coordinator ends the stream or the connection fails.
pub async fn run<C>(
    connection: C,
    origin: Uri,
    metadata: MetadataMap,
    monitor: &Monitor,
) -> Result<(), Error>
where
    C: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut connection = Some(TokioIo::new(connection));
    let once = tower::service_fn(move |_| {
        future::ready(
            connection
                .take()
                .ok_or(io::Error::from(io::ErrorKind::NotConnected)),
        )
    });
    // The plain scheme keeps tonic from adding TLS of its own. Requests carry `origin`.
    let channel = Endpoint::from_static("http://coordinator")
        .origin(origin)
        .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .connect_with_connector(once)
        .await?;

    let (outbox, outgoing) = mpsc::channel(1);
    let (asks, asked) = mpsc::channel(1);
    let mut request = Request::new(ReceiverStream::new(outgoing));
    *request.metadata_mut() = metadata;
    let listen = async {
        let mut client = AgentServiceClient::new(channel).max_decoding_message_size(64 * 1024);
        let mut responses = client.report(request).await?.into_inner();
        tracing::info!("reporting to the coordinator");
        while let Some(response) = responses.message().await? {
            let _ = asks.send(response.rescan_id).await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = listen => outcome,
        () = speak(monitor, asked, outbox) => Err(Error::Scanner),
    }
}

/// Sends snapshots as they fall due. A slow link gets only the newest.
async fn speak(
    monitor: &Monitor,
    mut asked: mpsc::Receiver<u64>,
    outbox: mpsc::Sender<ReportRequest>,
) {
    let mut reports = monitor.reports();
    let mut schedule = Schedule::default();
    loop {
        let due = schedule.due();
        let turn = async {
            match due {
                Some(due) if due > Instant::now() => sleep_until(due).await,
                Some(_) => {}
                None => future::pending().await,
            }
            match outbox.reserve().await {
                Ok(permit) => permit,
                // The other half is about to learn why the stream has closed.
                Err(_) => future::pending().await,
            }
        };
        tokio::select! {
            Some(id) = asked.recv() => schedule.ask(id, monitor.rescan()),
            report = monitor::next(&mut reports) => match report {
                Some(report) => schedule.offer(report),
                None => return,
            },
            permit = turn => {
                if let Some(request) = schedule.take(Instant::now()) {
                    permit.send(request);
                }
            }
        }
    }
}

/// Decides what is sent when.
#[derive(Default)]
struct Schedule {
    /// Unanswered requests, each with the monitor's ticket.
    pending: VecDeque<(u64, u64)>,
    /// The latest report, and the highest request that it answers.
    latest: Option<Arc<Report>>,
    answers: u64,
    has_answer: bool,
    sent: Option<(Arc<Report>, Instant)>,
}

impl Schedule {
    fn ask(&mut self, id: u64, ticket: u64) {
        if self.pending.len() == MAX_PENDING {
            self.pending.pop_back();
        }
        self.pending.push_back((id, ticket));
    }

    fn offer(&mut self, report: Arc<Report>) {
        while let Some((id, _)) = self
            .pending
            .pop_front_if(|(_, ticket)| *ticket <= report.ticket)
        {
            (self.answers, self.has_answer) = (self.answers.max(id), true);
        }
        self.latest = Some(report);
    }

    fn due(&self) -> Option<Instant> {
        let latest = self.latest.as_ref()?;
        Some(match &self.sent {
            None => Instant::now(),
            Some((_, at)) if self.has_answer => *at,
            Some((sent, at)) if sent.snapshot != latest.snapshot => *at + PACE,
            Some((_, at)) => *at + HEARTBEAT,
        })
    }

    fn take(&mut self, now: Instant) -> Option<ReportRequest> {
        let latest = self.latest.clone()?;
        let snapshot = Some(latest.snapshot.clone());
        (self.sent, self.has_answer) = (Some((latest, now)), false);
        Some(ReportRequest {
            snapshot,
            answers_rescan_id: self.answers,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(boot_id: &str, ticket: u64) -> Arc<Report> {
        let mut report = Report::default();
        (report.snapshot.boot_id, report.ticket) = (boot_id.into(), ticket);
        Arc::new(report)
    }

    #[test]
    fn a_scan_that_began_before_a_request_does_not_answer_it() {
        let mut schedule = Schedule::default();
        schedule.ask(1, 41);
        schedule.ask(2, 42);
        for (ticket, answers) in [(40, 0), (41, 1), (41, 1), (42, 2)] {
            schedule.offer(report("a", ticket));
            assert_eq!(
                schedule.take(Instant::now()).unwrap().answers_rescan_id,
                answers
            );
        }
    }

    #[test]
    fn answers_go_at_once_changes_are_paced_and_the_rest_is_a_heartbeat() {
        let (mut schedule, sent) = (Schedule::default(), Instant::now());
        assert_eq!(schedule.due(), None);
        schedule.offer(report("a", 0));
        schedule.take(sent);
        schedule.offer(report("a", 0));
        assert_eq!(schedule.due(), Some(sent + HEARTBEAT));
        schedule.offer(report("b", 0));
        assert_eq!(schedule.due(), Some(sent + PACE));
        schedule.ask(1, 1);
        schedule.offer(report("a", 1));
        assert_eq!(schedule.due(), Some(sent));
    }
}
