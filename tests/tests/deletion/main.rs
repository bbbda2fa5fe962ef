//! Machine deletions from end to end, on a real API server, the real external-attacher and real
//! block devices. Needs root.

mod attacher;
mod holds;
mod identity;
mod query;
mod releases;
mod startup;

use std::sync::Arc;

use anyhow::Result;
use unmoor_tests::{
    assert_mentions,
    node::{Detach, Holder, Volume},
    world::{Machine, Options, World},
};

const HOLDER: &str = "backup-agent";

/// What every world of this suite starts from.
fn usual() -> Options<'static> {
    Options {
        real_attacher: true,
        ..Options::default()
    }
}

fn new_world(name: &str) -> Result<World> {
    World::with(name, &usual())
}

/// Gives a Machine two volumes. The returned one stays mounted after kubelet has unmounted it, and
/// its driver reports it detached all the same.
fn leak_a_volume(machine: &Machine) -> Result<(Arc<Volume>, Holder)> {
    let leaked = machine.node().run_pod("db", 2)?.remove(1);
    leaked.on_detach(Detach::Lie);
    let holder = machine.node().leak_mount(&leaked, HOLDER)?;
    Ok((leaked, holder))
}
