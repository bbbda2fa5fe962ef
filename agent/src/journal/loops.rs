//! What each loop device is built on.

use std::collections::{BTreeSet, HashMap};

use super::{Journal, Loop};
use crate::kernel::{Backing, Device, Devices, Facts};

impl Journal {
    /// Records the backing of new loop devices, and gives each known one its recorded backing.
    pub(super) fn learn_loops(&mut self, facts: &mut Facts) {
        let whole = facts.is_whole();
        let devices = &mut facts.devices;
        if let Some(name) = self.circle(devices) {
            self.loops.clear();
            self.lose(format!(
                "the journal is corrupt: it has {name} built on itself"
            ));
        }
        self.loops
            .retain(|known| !whole || devices.find(&known.device).is_some());
        let known: BTreeSet<_> = self.loops.iter().map(|l| l.device.clone()).collect();
        self.loops.extend(devices.iter().filter_map(|device| {
            let (backing, device) = (device.backing.clone()?, device.instance());
            (!known.contains(&device)).then_some(Loop { device, backing })
        }));
        for Loop { device, backing } in &self.loops {
            if devices.find(device).is_none() {
                continue;
            }
            let mut parents = Vec::new();
            if let Backing::Device(parent) = backing {
                if devices.get(&parent.name).is_none() {
                    devices.insert(Device::vanished(&parent.name));
                }
                // A path can come to name another device than the one that it was opened as.
                let parent = devices.find(parent).into_iter();
                let parent = parent.filter(|p| !devices.is_under(&device.name, [*p].into_iter()));
                parents.extend(parent.map(|parent| parent.name.clone()));
            }
            if let Some(device) = devices.get_mut(&device.name) {
                (device.backing, device.parents) = (Some(backing.clone()), parents);
            }
        }
    }

    /// A loop device that would lie under itself, directly or through other devices.
    fn circle(&self, devices: &Devices) -> Option<String> {
        let mut backings = HashMap::<_, Vec<_>>::new();
        for Loop { device, backing } in &self.loops {
            if let Backing::Device(parent) = backing {
                backings.entry(device.clone()).or_default().push(parent);
            }
        }
        let is_circular = |start: &&Loop| {
            let (mut pending, mut seen) = (vec![start.device.clone()], BTreeSet::new());
            while let Some(instance) = pending.pop() {
                let recorded = backings.get(&instance).into_iter().flatten();
                let live = devices.find(&instance).into_iter();
                let live = live.flat_map(|device| devices.parents(device).map(Device::instance));
                let under = recorded.map(|&parent| parent.clone()).chain(live);
                pending.extend(under.filter(|parent| seen.insert(parent.clone())));
            }
            seen.contains(&start.device)
        };
        let found = self.loops.iter().find(is_circular);
        found.map(|found| found.device.name.clone())
    }
}
