# A fleet in which every metric has a series, every kind of Event is posted, `check` has every
# finding, and every field of the plugin's JSON has a value.

- &cluster
  apiVersion: cluster.x-k8s.io/v1beta2
  kind: Cluster
  metadata:
    namespace: fleet
    name: prod
    labels: &enforce {unmoor.dev/mode: enforce}
    annotations: {unmoor.dev/wait-for-reattach: "true", unmoor.dev/paced-drain: "1"}
- <<: *cluster
  metadata: {namespace: fleet, name: observed, labels: {unmoor.dev/mode: observe}}
- <<: *cluster
  metadata: {namespace: fleet, name: not-opted-in}
- <<: *cluster
  metadata: {namespace: other, name: not-watched, labels: *enforce}
# It has no kubeconfig either.
- <<: *cluster
  metadata:
    namespace: fleet
    name: mistaken
    labels: {unmoor.dev/mode: enforced}
    annotations: {unmoor.dev/paced-drain: slowly, unmoor.dev/cloud-credentials: missing}

- &machine
  apiVersion: cluster.x-k8s.io/v1beta2
  kind: Machine
  metadata: {namespace: fleet, name: running}
  spec: {clusterName: prod, providerID: "mock://running"}
  status: {nodeRef: {name: node-1}}
- <<: *machine
  metadata: {namespace: fleet, name: skipped, annotations: {unmoor.dev/skip: "true"}}
  status: {}
- <<: *machine
  metadata: {namespace: fleet, name: of-mistaken}
  spec: {clusterName: mistaken, providerID: "mock://of-mistaken"}
- <<: *machine
  metadata: {namespace: fleet, name: of-observed}
  spec: {clusterName: observed}
  status: {}

- <<: *machine
  metadata: &deleting
    namespace: fleet
    name: held
    deletionTimestamp: "2026-01-01T00:00:00Z"
    annotations: &hook
      pre-terminate.delete.hook.machine.cluster.x-k8s.io/unmoor: unmoor-coordinator
  spec: {clusterName: prod, providerID: "mock://held"}
  status: &at-hook
    nodeRef: {name: node-2}
    conditions: &hook-stage [{type: Deleting, status: "True", reason: WaitingForPreTerminateHook}]
# Its InfraMachine has been deleted despite the hook.
- <<: *machine
  metadata: {<<: *deleting, name: bypassed}
  spec:
    clusterName: prod
    providerID: mock://held
    infrastructureRef: {apiGroup: infrastructure.example.com, kind: MockMachine, name: bypassed}
  status: *at-hook
- <<: *machine
  metadata: {<<: *deleting, name: unhooked, annotations: {}}
  spec: {clusterName: observed, providerID: "mock://held"}
  status: *at-hook
- <<: *machine
  metadata: {<<: *deleting, name: locked, labels: {mock/locked: "true"}}
  spec: {clusterName: prod}
  status: {conditions: *hook-stage}
# Its paced drain waits for another hook.
- <<: *machine
  metadata:
    <<: *deleting
    name: pacing
    annotations: &both-hooks
      <<: *hook
      pre-drain.delete.hook.machine.cluster.x-k8s.io/unmoor: unmoor-coordinator
      pre-drain.delete.hook.machine.cluster.x-k8s.io/other: other
  status: &before-drain
    nodeRef: {name: node-1}
    conditions: [{type: Deleting, status: "True", reason: WaitingForPreDrainHook}]
- <<: *machine
  metadata:
    <<: *deleting
    name: not-drained
    annotations: {<<: *both-hooks, machine.cluster.x-k8s.io/exclude-node-draining: ""}
  status: *before-drain

- apiVersion: infrastructure.example.com/v1
  kind: MockMachine
  metadata: {namespace: fleet, name: running}
- apiVersion: cluster.x-k8s.io/v1beta2
  kind: MachinePool
  metadata: {namespace: fleet, name: pool}
  spec: {clusterName: prod, replicas: 1}
- apiVersion: cluster.x-k8s.io/v1beta2
  kind: MachineDeployment
  metadata: {namespace: fleet, name: workers}
  spec: {template: {metadata: {annotations: *hook}}}
- apiVersion: machine.sapcloud.io/v1alpha1
  kind: Machine
  metadata: {namespace: shoot, name: worker}
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    namespace: unmoor-system
    name: unmoor-coordinator
    labels: {app.kubernetes.io/name: unmoor-coordinator}
  spec: {replicas: 2}

# The workload cluster.
- apiVersion: v1
  kind: Namespace
  metadata: {name: kube-system}
- apiVersion: v1
  kind: Namespace
  metadata: {name: unmoor-system}
- apiVersion: v1
  kind: ServiceAccount
  metadata: {namespace: unmoor-system, name: unmoor-agent}
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: node-1}
  spec: {providerID: "mock://running"}
  status:
    conditions: &ready [{type: Ready, status: "True"}]
    nodeInfo: {systemUUID: uuid-1, operatingSystem: linux}
- <<: *node
  metadata: {name: node-2}
  spec: {providerID: "mock://held"}
  status:
    conditions: *ready
    nodeInfo: {systemUUID: uuid-2, operatingSystem: linux}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pv-2}
  spec:
    csi: {driver: csi.example.com, volumeHandle: vol-2}
    claimRef: {namespace: db, name: data-2}
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: csi-2}
  spec: {attacher: csi.example.com, nodeName: node-2, source: {persistentVolumeName: pv-2}}
  status: {attached: true}
