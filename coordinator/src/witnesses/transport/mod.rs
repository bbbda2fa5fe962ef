//! The two ways for an agent's stream to arrive, and how each learns which node is speaking.
//!
//! An agent dials in: `listener` accepts the connection, `lobby` limits those that have not yet
//! authenticated, and `auth` reviews the token. Or the coordinator opens a `tunnel` to its pod.
//!
//! `ask` gets one snapshot by either way, and `direct` lets the plugin open tunnels of its own.

pub mod ask;
mod auth;
pub mod direct;
pub mod listener;
mod lobby;
pub mod service;
pub mod tls;
pub mod tunnel;

pub use service::Reports;
