//! The PersistentVolumes and CSIDrivers that one Machine's evidence needs, copied out of the cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{CsiDriver, PersistentVolume, drivers::is_csi};

/// Which PersistentVolumes to copy.
#[derive(Debug, Default)]
pub struct Lookups {
    pub names: BTreeSet<String>,
    /// Any that has one of these among its [`PersistentVolume::index_keys`].
    pub keys: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Catalog {
    by_name: BTreeMap<String, Arc<PersistentVolume>>,
    by_key: HashMap<String, Vec<Arc<PersistentVolume>>>,
    drivers: Vec<Arc<CsiDriver>>,
}

impl Catalog {
    pub fn new(
        volumes: impl IntoIterator<Item = Arc<PersistentVolume>>,
        drivers: Vec<Arc<CsiDriver>>,
    ) -> Self {
        let named = |pv: Arc<PersistentVolume>| (pv.id.persistent_volume.clone(), pv);
        let by_name: BTreeMap<_, _> = volumes.into_iter().map(named).collect();
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for pv in by_name.values() {
            for key in BTreeSet::from_iter(pv.index_keys()) {
                by_key.entry(key).or_default().push(pv.clone());
            }
        }
        Self {
            by_name,
            by_key,
            drivers,
        }
    }

    pub fn named(&self, name: &str) -> Option<Arc<PersistentVolume>> {
        self.by_name.get(name).cloned()
    }

    /// The volumes that have this index key, sorted by name.
    pub fn indexed(&self, key: &str) -> Vec<Arc<PersistentVolume>> {
        self.by_key.get(key).cloned().unwrap_or_default()
    }

    /// Like Kubernetes, this assumes that a driver with no CSIDriver object attaches.
    pub fn attaches(&self, driver: &str) -> bool {
        let opts_out = |it: &Arc<CsiDriver>| it.name == driver && !it.attach_required;
        is_csi(driver) && !self.drivers.iter().any(opts_out)
    }
}
