//! Hearing only the cluster that a Machine belongs to, whatever its kubeconfig Secret leads to.

use std::sync::Arc;

use super::{Engine, inquiry::Inquiry};
use crate::{
    departure::Stored,
    machines::{Cluster, Machine},
    names::HOME_ANNOTATION,
    verdict::Finding,
    workload::Workload,
};

impl Engine {
    /// An inquiry, and the workload cluster that the rest of the pass may use. In place of another
    /// cluster than the Machine's, that is one which never answers.
    pub(super) async fn inquire_at_home(
        &self,
        (machine, cluster): (&Machine, &Cluster),
        workload: Arc<Workload>,
        record: &mut Stored,
    ) -> (Arc<Workload>, Inquiry) {
        let pinned = (machine.identity.as_ref()).map(|pin| pin.cluster_uid.as_str());
        let home = (pinned.filter(|uid| !uid.is_empty()))
            .or(record.annotation(HOME_ANNOTATION))
            .map(str::to_owned);
        let (home, swaps) = (home.as_deref(), workload.swaps());
        let cause = if let Err(cause) = workload.seems_home(machine, home) {
            cause
        } else {
            let inquiry = (self.inquire(machine, cluster, &workload, &record.status)).await;
            match vouch(&workload, swaps, (machine, home), &inquiry).await {
                Ok(()) => {
                    if let Some(uid) = workload.uid().filter(|_| home.is_none() && heard(&inquiry))
                    {
                        record.annotate(HOME_ANNOTATION, uid);
                    }
                    return (workload, inquiry);
                }
                Err(cause) => cause,
            }
        };
        let silent = workload.silenced(cause);
        let inquiry = (self.inquire(machine, cluster, &silent, &record.status)).await;
        (silent, inquiry)
    }
}

fn heard(inquiry: &Inquiry) -> bool {
    inquiry.evidence.said.kubernetes.finding == Finding::Clear
}

/// Whether all that an inquiry read came from the Machine's own cluster.
async fn vouch(
    workload: &Workload,
    swaps_before: u64,
    (machine, home): (&Machine, Option<&str>),
    inquiry: &Inquiry,
) -> Result<(), String> {
    let pin = machine.identity.as_ref();
    let proven = (pin.zip(inquiry.node.as_ref())).is_some_and(|(pin, n)| pin.node_uid == n.uid);
    match home {
        _ if proven => {}
        // One address can come to serve another cluster, with no change to the Secret.
        Some(home) if heard(inquiry) => workload.is_home(home).await?,
        _ => workload.seems_home(machine, home)?,
    }
    if workload.swaps() == swaps_before {
        Ok(())
    } else {
        Err("the kubeconfig Secret has just come to lead to another cluster".into())
    }
}
