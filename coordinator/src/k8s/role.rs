//! Whether this replica decides, stands by or is still starting.

use std::sync::{Mutex, OnceLock};

use super::clock;
use crate::Lock;

#[derive(Debug, thiserror::Error)]
pub enum NotServing {
    #[error("this replica stands by; {0} leads")]
    StandingBy(String),
    #[error("the coordinator is starting")]
    Starting,
}

#[derive(Default)]
pub struct Role {
    active_since: OnceLock<clock::Reading>,
    /// Who leads, while this process stands by.
    leader: Mutex<Option<String>>,
}

impl Role {
    pub fn stand_by_for(&self, leader: Option<&str>) {
        *self.leader.locked() = leader.map(str::to_owned);
    }

    pub fn is_standing_by(&self) -> bool {
        self.leader.locked().is_some()
    }

    pub fn activate(&self) {
        self.active_since.get_or_init(clock::read);
    }

    /// When this process began to decide.
    pub fn active_since(&self) -> Option<clock::Reading> {
        self.active_since.get().copied()
    }

    /// Whether agents and queries can be answered.
    pub fn serving(&self) -> Result<(), NotServing> {
        match (self.active_since.get(), self.leader.locked().clone()) {
            (Some(_), _) => Ok(()),
            (None, Some(leader)) => Err(NotServing::StandingBy(leader)),
            (None, None) => Err(NotServing::Starting),
        }
    }
}

impl From<NotServing> for tonic::Status {
    fn from(cause: NotServing) -> Self {
        Self::unavailable(cause.to_string())
    }
}
