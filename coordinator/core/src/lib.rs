//! The model and the decisions of Unmoor's coordinator. There is no I/O here, and time comes in as
//! an argument.
//!
//! ```text
//! model (what was read) ─▶ evidence ─▶ verdict ─▶ plan (what to write)
//! ```
//!
//! This library is part of `unmoor-coordinator`. Other programs should use the gRPC API in
//! `unmoor-proto`.

// Lets the macros name this crate in the same way inside it and outside.
extern crate self as unmoor_core;

pub mod decide;
pub mod model;
