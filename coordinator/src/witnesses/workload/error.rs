//! Why a workload cluster cannot be read or written. The text goes into conditions.

use std::sync::Arc;

use unmoor_core::model::{Key, Unreadable};

use crate::k8s::{self, kubeconfig};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("still connecting to the workload cluster")]
    Connecting,
    #[error("still reading the workload cluster")]
    Listing,
    #[error("the workload cluster did not answer in time")]
    TimedOut,
    #[error(transparent)]
    Api(#[from] k8s::Error),
    #[error("Secret {0} does not exist")]
    NoSecret(Key),
    #[error("Secret {0} has no key `value` or `kubeconfig`")]
    NoKubeconfig(Key),
    #[error("cannot use Secret {0}: {1}")]
    BadKubeconfig(Key, Arc<kubeconfig::Error>),
    #[error(
        "Secret {0} may not read Namespace kube-system, so it could lead to another cluster than \
         this Machine's"
    )]
    Unidentified(Key),
    #[error(
        "Secret {secret} leads to another cluster than this Machine's: its Namespace kube-system has \
         the UID {found} and not {expected}"
    )]
    OtherCluster {
        secret: Key,
        found: String,
        expected: String,
    },
    #[error("the kubeconfig Secret has just come to lead to another cluster")]
    Swapped,
    #[error("two reads of the workload cluster disagree")]
    Inconsistent,
}

impl From<Error> for Unreadable {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}
