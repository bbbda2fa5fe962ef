# Departures as release 0.1.0 stores them. Add a later release's, and change none.

# Every field, but for the machineGoneAt that would make it expire.
- apiVersion: unmoor.dev/v1alpha1
  kind: Departure
  metadata: {namespace: fleet, name: worker-1-0a1b2c3d}
  spec: {formatVersion: 1, machine: worker-1, machineUID: 0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9, cluster: prod,
    node: node-1, providerID: 'mock://worker-1'}
  status:
    phase: Held
    hooked: true
    reason: DataAtRisk
    message: 'Held: deleting the VM would destroy 1 volume.'
    witnesses:
      guest: {finding: Unknown, detail: no agent, nextStep: check the pod}
      kubernetes: {finding: Clear}
      cloud: {finding: NotAsked}
    bootID: b1
    volumes:
    - claim: db/data-0
      persistentVolume: pv-1
      driver: csi.vsphere.vmware.com
      handle: '[ds] kubevols/a.vmdk'
      devices: [sdb]
      guest: {finding: InUse, detail: still mounted, standing: true}
      kubernetes: {finding: Unconfirmed}
      cloud: {finding: Attached}
      diesWithVM: true
      disposable: true
      lastSeenAttached: true
      attaches: true
      pod: {name: db/db-0, why: DrainSkipsPod}
      attachments: [csi-1]
      marks: ['id:6000c29']
      reason: DataAtRisk
    remainingVolumes: 1
    undrainedPods: [web/web-0]
    moves:
    - persistentVolume: pv-1
      claim: db/data-0
      sharedWith: [node-2]
      detachedAt: '2026-01-01T00:01:10Z'
      node: node-3
      reattachedAt: '2026-01-01T00:01:20Z'
    reattachment: {status: 'False', reason: WaitingForReattach, message: 'Held until 2026-01-01T00:01:35Z
        unless that changes.', until: '2026-01-01T00:01:35Z'}
    pacedDrain:
      pods:
      - name: db/db-0
        uid: p1
        state: Arriving
        order: -5
        volumes: [db/data-0]
        returnsFor: [db/data-0]
        clocks: {reattachSince: '2026-01-01T00:00:00Z'}
      otherHookSince: '2025-12-31T23:59:30Z'
      handedOver: TimedOut
    clocks: {detachWaitSince: '2026-01-01T00:00:00Z', heldSince: '2026-01-01T00:00:01.5Z', doubtSince: '2026-01-01T00:00:02Z',
      pausedSince: '2026-01-01T00:00:03Z', silentSince: '2026-01-01T00:00:04Z', reattachSince: '2026-01-01T00:00:05Z',
      pacedSince: '2025-12-31T23:59:00Z'}
    timeline:
    - {at: '2026-01-01T00:00:01.5Z', what: 'DataAtRisk: Held'}
    wouldHold: InUseInGuest
    outcome: {kind: Overridden, at: '2026-01-01T00:01:00Z', heldSeconds: 58}
    override: {by: admin, reason: restored from backup, at: '2026-01-01T00:01:00Z'}

# As it wrote them in the middle of a hold, of a paced drain and of an observed deletion.
- apiVersion: unmoor.dev/v1alpha1
  kind: Departure
  metadata:
    labels: {}
    name: was-held-uid-held
    namespace: fleet
  spec: {cluster: prod, formatVersion: 1, machine: was-held, machineUID: uid-held, node: node-2, providerID: 'mock://held'}
  status:
    clocks: {heldSince: '2026-12-26T08:45:46.841Z'}
    hooked: true
    message: 'Held: 1 volume is still attached.

      * Kubernetes: PVC db/data-2 is still on the Node: VolumeAttachment csi-2 is attached; Kubernetes
      detaches it once no pod uses it and kubelet has unmounted it

      * Guest unknown: no agent is connected from Node node-2; check the unmoor-agent pod on that Node

      Asked the guest, Kubernetes and the cloud.'
    moves:
    - {claim: db/data-2, persistentVolume: pv-2}
    phase: Held
    reason: StillAttached
    remainingVolumes: 1
    timeline:
    - {at: '2026-12-26T08:45:46.841Z', what: 'StillAttached: Held: 1 volume is still attached. Kubernetes:
        PVC db/data-2 is still on the Node: VolumeAttachment csi-2 is attached; Kubernetes detaches it
        once no pod uses it and kubelet has unmounted it'}
    volumes:
    - attaches: true
      attachments: [csi-2]
      claim: db/data-2
      cloud: {detail: not among the VM's disks, finding: Clear}
      diesWithVM: false
      disposable: false
      driver: csi.example.com
      guest: {detail: no agent is connected from Node node-2, finding: Unknown, nextStep: check the unmoor-agent
          pod on that Node}
      handle: vol-2
      kubernetes: {detail: 'still on the Node: VolumeAttachment csi-2 is attached', finding: Attached,
        nextStep: Kubernetes detaches it once no pod uses it and kubelet has unmounted it}
      lastSeenAttached: false
      persistentVolume: pv-2
      reason: StillAttached
    witnesses:
      cloud: {detail: the VM is on, finding: Clear}
      guest: {detail: no agent is connected from Node node-2, finding: Unknown, nextStep: check the unmoor-agent
          pod on that Node}
      kubernetes: {finding: Clear}
- apiVersion: unmoor.dev/v1alpha1
  kind: Departure
  metadata:
    labels: {}
    name: was-pacing-uid-paci
    namespace: fleet
  spec: {cluster: prod, formatVersion: 1, machine: was-pacing, machineUID: uid-pacing, node: node-1, providerID: 'mock://running'}
  status:
    clocks: {pacedSince: '2026-12-26T08:45:46.818Z'}
    hooked: true
    message: 'Paced drain: no pod has been evicted yet.

      * Pre-drain hook pre-drain.delete.hook.machine.cluster.x-k8s.io/other has yet to go'
    pacedDrain:
      otherHookSince: '2026-12-26T08:45:46.818Z'
      pods: []
    phase: Draining
    reason: AwaitingHookStage
    remainingVolumes: 0
    timeline:
    - {at: '2026-12-26T08:45:46.818Z', what: 'Paced drain: no pod has been evicted yet.'}
    volumes: []
    witnesses:
      cloud: {detail: the VM is on, finding: Clear}
      guest: {detail: no agent is connected from Node node-1, finding: Unknown, nextStep: check the unmoor-agent
          pod on that Node}
      kubernetes: {finding: Clear}
- apiVersion: unmoor.dev/v1alpha1
  kind: Departure
  metadata:
    labels: {}
    name: was-unhooked-uid-unho
    namespace: fleet
  spec: {cluster: observed, formatVersion: 1, machine: was-unhooked, machineUID: uid-unhooked, node: node-2,
    providerID: 'mock://held'}
  status:
    clocks: {heldSince: '2026-12-26T08:45:46.881Z'}
    hooked: false
    message: 'No hook, so only observed. Held: 1 volume is still attached.

      * Kubernetes: PVC db/data-2 is still on the Node: VolumeAttachment csi-2 is attached; Kubernetes
      detaches it once no pod uses it and kubelet has unmounted it

      * Guest unknown: no agent is connected from Node node-2; check the unmoor-agent pod on that Node

      Asked the guest, Kubernetes and the cloud.'
    moves:
    - {claim: db/data-2, persistentVolume: pv-2}
    phase: Observed
    reason: StillAttached
    remainingVolumes: 1
    timeline:
    - {at: '2026-12-26T08:45:46.881Z', what: 'StillAttached: No hook, so only observed. Held: 1 volume
        is still attached. Kubernetes: PVC db/data-2 is still on the Node: VolumeAttachment csi-2 is attached;
        Kubernetes detaches it once no pod uses it and kubelet has unmounted it'}
    volumes:
    - attaches: true
      attachments: [csi-2]
      claim: db/data-2
      cloud: {detail: not among the VM's disks, finding: Clear}
      diesWithVM: false
      disposable: false
      driver: csi.example.com
      guest: {detail: no agent is connected from Node node-2, finding: Unknown, nextStep: check the unmoor-agent
          pod on that Node}
      handle: vol-2
      kubernetes: {detail: 'still on the Node: VolumeAttachment csi-2 is attached', finding: Attached,
        nextStep: Kubernetes detaches it once no pod uses it and kubelet has unmounted it}
      lastSeenAttached: false
      persistentVolume: pv-2
      reason: StillAttached
    witnesses:
      cloud: {detail: the VM is on, finding: Clear}
      guest: {detail: no agent is connected from Node node-2, finding: Unknown, nextStep: check the unmoor-agent
          pod on that Node}
      kubernetes: {finding: Clear}
    wouldHold: StillAttached
