//! The rig's Machines with fake volumes, and a bare stream for tests of the protocol.

mod wire;

pub use unmoor_tests::{assert_mentions, scene::*};
pub use wire::{RawStream, connect};
