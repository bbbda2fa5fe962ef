//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};
use unmoor_proto::v1::{Holder, Snapshot};

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(8507),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Escapes a path as the kernel does in procfs tables.
pub fn mangle(path: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    path.iter().flat_map(escape).collect()
}

/// A snapshot's judgement, without the names that redaction replaces.
pub fn outline(snapshot: &Snapshot) -> Vec<String> {
    let kinds = |holders: &[Holder]| {
        holders
            .iter()
            .map(|h| (h.kind(), h.pid))
            .collect::<Vec<_>>()
    };
    let disks = snapshot.disks.iter().map(|d| {
        let owner = (d.host_owned, d.unclaimed);
        format!(
            "{:?}",
            (&d.name, d.state(), &d.filesystem, owner, kinds(&d.holders))
        )
    });
    let volumes = snapshot.volumes.iter().map(|v| {
        let marks = (v.remembered, v.only_first_mount, v.shares_disk_with.len());
        format!(
            "{:?}",
            (
                &v.driver,
                v.state(),
                &v.disks,
                &v.filesystems,
                marks,
                kinds(&v.holders)
            )
        )
    });
    let mut lines: Vec<_> = disks.chain(volumes).collect();
    lines.sort();
    lines.push(format!(
        "{:?}",
        (snapshot.problems.is_empty(), snapshot.truncated)
    ));
    lines
}
