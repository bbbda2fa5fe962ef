//! The public names that Unmoor reads from and writes to Kubernetes objects.

/// The label that opts a Cluster in.
pub const MODE_LABEL: &str = "unmoor.dev/mode";
/// The annotation that opts a Machine out.
pub const SKIP_ANNOTATION: &str = "unmoor.dev/skip";
/// The annotation that pins which VM a Machine is.
pub const IDENTITY_ANNOTATION: &str = "unmoor.dev/identity";
/// The annotation that Cluster API waits for.
pub const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/unmoor";
/// The Machine condition that explains a deletion.
pub const CONDITION: &str = "VolumesDetached";
/// The field manager, the Events' source and the hook's value.
pub const MANAGER: &str = "unmoor-coordinator";
/// The audience of an agent's token.
pub const TOKEN_AUDIENCE: &str = "unmoor";
/// Cluster API's label for the Cluster that an object belongs to.
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Cluster API's label for sharing objects among controllers.
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
