//! The rig's Machines on paper, and a bare stream for tests of the protocol.

mod wire;

pub use unmoor_tests::{assert_mentions, scene::*};
pub use wire::{Line, connect};
