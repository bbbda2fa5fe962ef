//! The background threads that play kubelet, the CSI driver and the infrastructure provider.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, bail};

use super::Machine;
use crate::{
    host::{lock, wait::wait_until},
    kubernetes::{ControlPlane, Management},
    node::Node,
    unmoor::Coordinator,
};

const TICK: Duration = Duration::from_millis(20);
const NUDGE: Duration = Duration::from_millis(500);

/// What the actors work on, and everything whose failure should end a wait.
pub(super) struct Stage {
    pub machines: Mutex<Vec<Arc<Machine>>>,
    management: &'static Management,
    workload: &'static ControlPlane,
    coordinator: Arc<Coordinator>,
    failure: OnceLock<String>,
}

impl Stage {
    pub fn new(
        management: &'static Management,
        workload: &'static ControlPlane,
        coordinator: Arc<Coordinator>,
    ) -> Self {
        Self {
            machines: Mutex::default(),
            management,
            workload,
            coordinator,
            failure: OnceLock::new(),
        }
    }

    fn each_machine(&self, act: impl Fn(&Machine) -> Result<()>) -> Result<()> {
        let machines = lock(&self.machines).clone();
        machines.iter().try_for_each(|machine| act(machine))
    }

    pub fn wait_until(&self, what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_until(what, || {
            if let Some(failure) = self.failure.get() {
                bail!("{failure}");
            }
            self.management.check_running()?;
            self.workload.check_running()?;
            self.coordinator.check_running()?;
            self.each_machine(|machine| machine.node.iter().try_for_each(Node::check_agent))?;
            probe()
        })
    }
}

/// One pass of an actor over one Machine.
type Part = fn(&Machine) -> Result<()>;

/// Each has a thread of its own, so that a slow detach cannot delay the provider's record.
const PARTS: [(&str, Duration, Part); 4] = [
    ("kubelet", TICK, |machine| {
        machine.node.iter().try_for_each(Node::finish_evicted_pods)
    }),
    ("CSI driver", TICK, |machine| {
        machine
            .volumes()
            .iter()
            .try_for_each(|volume| volume.reconcile())
    }),
    ("provider", TICK, Machine::run_provider),
    ("nudger", NUDGE, Machine::hurry_cluster_api),
];

pub(super) struct Actors {
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Actors {
    pub fn start(stage: &Arc<Stage>) -> Self {
        let stopping = Arc::new(AtomicBool::new(false));
        let threads = PARTS.map(|(name, pause, part)| {
            let (stage, stopping) = (stage.clone(), stopping.clone());
            thread::spawn(move || {
                while !stopping.load(Ordering::Acquire) {
                    if let Err(error) = stage.each_machine(part) {
                        stage
                            .failure
                            .get_or_init(|| format!("the rig's {name} failed: {error:#}"));
                        return;
                    }
                    thread::park_timeout(pause);
                }
            })
        });
        Self {
            stopping,
            threads: threads.into(),
        }
    }

    pub fn stop(&mut self) {
        self.stopping.store(true, Ordering::Release);
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
}
