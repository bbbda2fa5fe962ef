//! Rollouts: following volumes to their next node, the reattach wait, the paced drain, other
//! controllers' hooks, and Cluster API releases that serve only v1beta1. Needs root.

mod control_plane;
mod follow;
mod handover;
mod paced;
mod reattach;
mod replacement;
mod stateful_set;
mod support;
mod turns;
mod v1beta1;
