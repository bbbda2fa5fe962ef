//! Reading what is the same on every kind of Machine and Cluster: metadata, and Unmoor's own labels
//! and annotations.

mod cluster;
mod machine;

pub use cluster::cluster;
pub use machine::machine;
