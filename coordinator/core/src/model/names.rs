//! The public names that Unmoor reads from and writes to Kubernetes objects.

/// What the keys of Unmoor's own labels and annotations start with.
pub const PREFIX: &str = "unmoor.dev/";
/// The label that opts a Cluster in.
pub const MODE_LABEL: &str = "unmoor.dev/mode";
/// The annotation that opts a Machine out.
pub const SKIP_ANNOTATION: &str = "unmoor.dev/skip";
/// The annotation that pins which VM a Machine is.
pub const IDENTITY_ANNOTATION: &str = "unmoor.dev/identity";
/// The Departure annotation that names the workload cluster, where the Machine's pin does not.
pub const CLUSTER_UID_ANNOTATION: &str = "unmoor.dev/cluster-uid";
/// The Departure annotation that says which steps of the clock its stored clocks allow for.
pub const STEPPED_ANNOTATION: &str = "unmoor.dev/clock-stepped";
/// The Departure annotation that says which of a Node's deletions it records.
pub const DELETION_ANNOTATION: &str = "unmoor.dev/deletion-id";
/// The annotation that Cluster API waits for.
pub const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/unmoor";
/// The annotation under which a paced drain runs.
pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/unmoor";
/// The condition that explains the wait for reattachment.
pub const REATTACH_CONDITION: &str = "VolumesReattached";
/// The condition that explains a deletion.
pub const CONDITION: &str = "VolumesDetached";
/// The field manager, the Events' source and the hook's value.
pub const MANAGER: &str = "unmoor-coordinator";
/// The audience of an agent's token.
pub const TOKEN_AUDIENCE: &str = "unmoor";
/// Cluster API's label for the Cluster that an object belongs to.
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Cluster API's label for sharing objects among controllers.
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
/// The Cluster annotation that names its cloud credentials Secret.
pub const CREDENTIALS_ANNOTATION: &str = "unmoor.dev/cloud-credentials";
/// The Cluster annotation that lets Unmoor taint the Node of a VM that is proven off.
pub const OUT_OF_SERVICE_ANNOTATION: &str = "unmoor.dev/out-of-service";
/// The Cluster annotation that turns off Events about stuck volumes.
pub const VOLUME_EVENTS_ANNOTATION: &str = "unmoor.dev/volume-events";
/// The Machine annotation that pins where the cloud witness saw its VM.
pub const SCOPE_ANNOTATION: &str = "unmoor.dev/cloud-scope";
/// The Cluster or Machine annotation that keeps the hook until volumes are attached elsewhere.
pub const REATTACH_ANNOTATION: &str = "unmoor.dev/wait-for-reattach";
/// The Cluster annotation that has Unmoor evict pods with volumes a few at a time. A Machine
/// can opt out with it.
pub const PACE_ANNOTATION: &str = "unmoor.dev/paced-drain";
/// The annotation by which a shoot's Namespace names its kubeconfig Secret.
pub const KUBECONFIG_ANNOTATION: &str = "unmoor.dev/kubeconfig-secret";
/// The Cluster or Machine annotation that takes the place of `--doubt-timeout`.
pub const DOUBT_TIMEOUT_ANNOTATION: &str = "unmoor.dev/doubt-timeout";
/// The Cluster or Machine annotation that takes the place of `--hold-timeout`.
pub const HOLD_TIMEOUT_ANNOTATION: &str = "unmoor.dev/hold-timeout";
