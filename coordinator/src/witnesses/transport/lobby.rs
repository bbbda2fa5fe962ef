//! The limits on callers that have not shown who they are.
//!
//! Idle connections must not keep agents out, and a crowd of agents must not push each other out.
//! So at the limit, a new connection replaces only one that has made no progress for a while.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::Lock;

/// A connection with no authenticated stream is closed after this long.
const MAX_ANONYMOUS_TIME: Duration = Duration::from_secs(10);
/// How long a caller, or the queue of token reviews, may go without progress.
const TIME_LIMIT: Duration = Duration::from_secs(2);

struct Caller {
    since: Instant,
    /// It has sent its token, and waits for the review.
    in_review: bool,
    closed: CancellationToken,
}

pub struct Lobby {
    capacity: usize,
    /// Oldest first.
    callers: BTreeMap<u64, Caller>,
    last_admission: Instant,
}

impl Lobby {
    pub fn new(capacity: usize) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            capacity,
            callers: BTreeMap::new(),
            last_admission: Instant::now(),
        }))
    }

    fn make_room(&mut self, now: Instant) -> Option<()> {
        if self.callers.len() >= self.capacity {
            let reviews_stalled = now >= self.last_admission + TIME_LIMIT;
            let (&id, _) = (self.callers.iter())
                .take_while(|(_, caller)| now >= caller.since + TIME_LIMIT)
                .find(|(_, caller)| !caller.in_review || reviews_stalled)?;
            self.callers.remove(&id)?.closed.cancel();
        }
        Some(())
    }
}

/// A connection's standing, which its requests carry as an extension.
#[derive(Clone)]
pub struct Ticket {
    id: u64,
    lobby: Arc<Mutex<Lobby>>,
    streams: Arc<AtomicUsize>,
    pub closed: CancellationToken,
}

/// Keeps a connection open for as long as it lives.
pub struct Admission(Arc<AtomicUsize>);

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Ticket {
    pub fn issue(id: u64, lobby: &Arc<Mutex<Lobby>>) -> Option<Self> {
        let (mut room, closed) = (lobby.locked(), CancellationToken::new());
        room.make_room(Instant::now())?;
        let caller = Caller {
            since: Instant::now(),
            in_review: false,
            closed: closed.clone(),
        };
        room.callers.insert(id, caller);
        Some(Self {
            id,
            lobby: lobby.clone(),
            streams: Arc::default(),
            closed,
        })
    }

    pub fn set_in_review(&self, in_review: bool) {
        if let Some(caller) = self.lobby.locked().callers.get_mut(&self.id) {
            caller.in_review = in_review;
        }
    }

    pub fn admit(&self) -> Admission {
        let mut lobby = self.lobby.locked();
        lobby.callers.remove(&self.id);
        lobby.last_admission = Instant::now();
        self.streams.fetch_add(1, Ordering::Relaxed);
        Admission(self.streams.clone())
    }

    pub async fn close_when_anonymous(self) {
        while (self
            .closed
            .run_until_cancelled(sleep(MAX_ANONYMOUS_TIME))
            .await)
            .is_some()
            && self.streams.load(Ordering::Relaxed) > 0
        {}
        self.closed.cancel();
        self.lobby.locked().callers.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_under_review_keeps_its_place_while_reviews_get_through() {
        for (in_review, reviews_flow, evicted) in [
            (false, true, true),
            (true, true, false),
            (true, false, true),
        ] {
            let lobby = Lobby::new(1);
            let ticket = Ticket::issue(0, &lobby).unwrap();
            ticket.set_in_review(in_review);
            let (mut lobby, later) = (lobby.locked(), Instant::now() + TIME_LIMIT);
            let arrival = lobby.callers[&0].since;
            assert_eq!(lobby.make_room(arrival), None);
            if reviews_flow {
                lobby.last_admission = later;
            }
            assert_eq!(lobby.make_room(later).is_some(), evicted);
            assert_eq!(ticket.closed.is_cancelled(), evicted);
        }
    }
}
