//! Two coordinators that share a fleet, by namespace and then by watch filter. It fails unless each
//! holds its own Lease and hooks its own Machines alone.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    Scale,
    gauge::{real, resident_kib},
    report::Report,
    site::{Site, at_once, has_hook},
};
use crate::{
    host::wait::stays,
    kubernetes::{
        api::text,
        kinds::{LEASE, MACHINE},
    },
    unmoor::{MODE_LABEL, credentials},
};

const MACHINES_EACH: u32 = 100;
const FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("shards", false)?;
    let each = scale.of(MACHINES_EACH);
    for way in ["namespace", "watch-filter"] {
        // A shard's name is also its namespace, its filter and its Lease.
        let names = [format!("{way}-a"), format!("{way}-b")];
        let mut shares = Vec::new();
        for name in &names {
            let labels = json!({ MODE_LABEL: "enforce", FILTER_LABEL: name });
            let cluster = site.cluster_with(name, labels)?;
            shares.push(at_once(each, |index| {
                let node = cluster.node(&index.to_string())?;
                cluster.machine(&node)?;
                cluster.watched(MACHINE, &node)
            })?);
        }

        let (flag, coordinators) = (
            format!("--{way}"),
            [site.coordinator("")?, site.coordinator("")?],
        );
        let start = |index: usize| {
            let leader = site.lead(
                &coordinators[index],
                &names[index],
                &[(&flag, &names[index])],
            )?;
            leader.wait_for("unmoor_machines_hooked", each)?;
            anyhow::Ok(leader)
        };
        let first = start(0)?;
        let is_untouched = || !shares[1].iter().any(has_hook);
        stays(
            "the other share to stay as it is",
            Duration::from_secs(2),
            is_untouched,
        )?;
        let leaders = [first, start(1)?];

        let mut holders = Vec::new();
        for (leader, name) in leaders.iter().zip(&names) {
            leader.wait_for("unmoor_leader", 1)?;
            leader.wait_for("unmoor_machines", each)?;
            let lease = site.api.object(LEASE, credentials::NAMESPACE, name).get()?;
            holders.push(text(&lease["spec"]["holderIdentity"]).to_owned());
        }
        ensure!(holders[0] != holders[1], "one process holds both Leases");
        for (letter, (leader, share)) in ('a'..).zip(leaders.iter().zip(&shares)) {
            let hooked = share.iter().filter(|machine| has_hook(machine)).count();
            let key = format!("shard_by_{}.{letter}", way.replace('-', "_"));
            (report.full).put(format!("{key}.hooked"), real(hooked));
            (report.full).put(
                format!("{key}.rss_mib"),
                resident_kib(leader.pid())? / 1024.0,
            );
        }
    }
    Ok(())
}
