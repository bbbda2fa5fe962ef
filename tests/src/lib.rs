//! The rig that Unmoor's end-to-end suites and its demo run on. `docs/testing.md` describes it.

// A panic is how a test fails.
#![allow(clippy::missing_panics_doc)]

pub mod binaries;
pub mod loops;
