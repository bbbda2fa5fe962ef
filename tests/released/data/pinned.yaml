# A Machine with both pins as release 0.1.0 writes them. It has no nodeRef, as after `clusterctl
# move`, so only they say which Node and VM it is. The mock cloud answers from another site.
- apiVersion: cluster.x-k8s.io/v1beta2
  kind: Machine
  metadata:
    namespace: fleet
    name: pinned
    deletionTimestamp: "2026-01-01T00:00:00Z"
    annotations:
      pre-terminate.delete.hook.machine.cluster.x-k8s.io/unmoor: unmoor-coordinator
      unmoor.dev/identity: '{"node":"node-9","nodeUID":"uid-node-9","providerID":"mock://pinned","systemUUID":"uuid-9","version":1}'
      unmoor.dev/cloud-scope: '{"providerID":"mock://pinned","reference":"vm-9","scope":"site-b","version":1}'
  spec: {clusterName: prod, providerID: "mock://pinned"}
  status:
    conditions: [{type: Deleting, status: "True", reason: WaitingForPreTerminateHook}]
