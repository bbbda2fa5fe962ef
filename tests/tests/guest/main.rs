//! The agent on real filesystems and loop devices, with no cluster.

mod commands;
mod harm;
mod journal;
mod layouts;
mod leaks;
mod node;
mod raw;
mod stream;
