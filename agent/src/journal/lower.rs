//! How far down a volume reaches from the device that kubelet mounted.

use std::collections::{HashMap, HashSet};

use super::Record;
use crate::{
    kernel::{Device, Devices, Facts, Kind},
    kubelet::{LOCAL, Name},
};

/// Adds to each stack the devices under it that serve nothing else, and drops those that now do.
pub fn extend(records: &mut [Record], facts: &Facts) {
    let (devices, whole) = (&facts.devices, facts.is_whole());
    let sharing = Sharing::new(records, facts);
    // The operator built whatever is under a `local` volume, and nobody takes it apart.
    for record in records.iter_mut().filter(|r| r.name.driver != LOCAL) {
        for stack in &mut record.stacks {
            let before = stack.lower.len();
            let is_shared = |lower: &_| devices.find(lower).is_some_and(|d| sharing.is_shared(d));
            stack.lower.retain(|lower| !is_shared(lower));
            stack.pooled |= stack.lower.len() < before;
            stack
                .lower
                .retain(|lower| !whole || devices.find(lower).is_some());

            let mut pending: Vec<_> = devices.find(&stack.top).into_iter().collect();
            while let Some(device) = pending.pop() {
                if device.kind == Kind::Lvm || device.kind == Kind::Dm {
                    stack.pooled |= sharing.is_pooled(device);
                    // An earlier scan may have taken a pool's disks for the volume's. A second map
                    // does not prove that, since it may be the volume's own snapshot.
                    let pool = || devices.parents(device);
                    if is_named_after(device, &record.name) || pool().any(|d| sharing.is_shared(d))
                    {
                        stack.lower.retain(|it| !devices.is_under(&it.name, pool()));
                        stack.pooled = true;
                    }
                    if stack.pooled {
                        continue;
                    }
                }
                for parent in devices.parents(device) {
                    if sharing.is_shared(parent) {
                        stack.pooled = true;
                    } else if !(stack.pooled && device.kind == Kind::Partition) {
                        if !stack.lower.iter().any(|l| l.name == parent.name) {
                            stack.lower.push(parent.instance());
                        }
                        pending.push(parent);
                    }
                }
            }
        }
    }
}

struct Sharing<'a> {
    devices: &'a Devices,
    /// For each device, how many volumes it serves. The host counts as two.
    users: HashMap<&'a str, usize>,
    /// For each device, how many maps are built directly on it.
    maps: HashMap<&'a str, usize>,
}

impl<'a> Sharing<'a> {
    fn new(records: &[Record], facts: &'a Facts) -> Self {
        let devices = &facts.devices;
        let (mut users, mut maps) = (HashMap::new(), HashMap::new());
        let mut serve = |mut pending: Vec<&'a Device>, weight| {
            let mut seen = Vec::new();
            while let Some(device) = pending.pop() {
                if !seen.contains(&&device.name) {
                    seen.push(&device.name);
                    *users.entry(device.name.as_str()).or_default() += weight;
                    pending.extend(devices.parents(device));
                }
            }
        };
        for record in records {
            serve(record.tops(facts).collect(), 1);
        }
        let tops = records.iter().flat_map(|record| record.tops(facts));
        let tops: HashSet<_> = tops.map(|top| &top.name).collect();
        for device in devices.iter() {
            let mounts = &facts.mounts;
            let is_others = mounts.is_hosts(device.number) || mounts.is_inline(device.number);
            if is_others && !tops.contains(&device.name) {
                serve(vec![device], 2);
            }
            for parent in device.parents.iter().filter(|_| device.kind.is_map()) {
                *maps.entry(parent.as_str()).or_default() += 1;
            }
        }
        Self {
            devices,
            users,
            maps,
        }
    }

    fn is_shared(&self, device: &Device) -> bool {
        self.users
            .get(device.name.as_str())
            .is_some_and(|&users| users > 1)
    }

    /// Whether a map is a slice of a pool, even while it happens to be the only one.
    fn is_pooled(&self, map: &Device) -> bool {
        self.devices.parents(map).any(|parent| {
            parent.kind == Kind::Lvm || self.maps.get(parent.name.as_str()) > Some(&1)
        })
    }
}

/// Whether a map is a logical volume that a driver made for this volume, and so a slice of a pool.
fn is_named_after(map: &Device, volume: &Name) -> bool {
    // LVM joins group and volume with a hyphen, and doubles those within either name.
    let name = map.identity.map_name.replace("--", "/");
    let logical = name.split_once('-').map(|(_, lv)| lv.replace('/', "-"));
    let logical = logical
        .filter(|_| map.kind == Kind::Lvm)
        .unwrap_or_default();
    volume.ids().any(|id| logical.contains(id))
}
