file:
  - name: unmoor/v1/agent.proto
    package: unmoor.v1
    messageType:
      - name: ReportRequest
        field:
          - name: snapshot
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Snapshot
            jsonName: snapshot
          - name: answers_rescan_id
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_UINT64
            jsonName: answersRescanId
      - name: ReportResponse
        field:
          - name: rescan_id
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_UINT64
            jsonName: rescanId
      - name: Snapshot
        field:
          - name: agent_version
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: agentVersion
          - name: system_uuid
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: systemUuid
          - name: boot_id
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: bootId
          - name: disks
            number: 4
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Disk
            jsonName: disks
          - name: volumes
            number: 5
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.GuestVolume
            jsonName: volumes
          - name: problems
            number: 6
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: problems
          - name: warnings
            number: 7
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: warnings
          - name: truncated
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: truncated
      - name: Disk
        field:
          - name: name
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: name
          - name: device_number
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: deviceNumber
          - name: sequence
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_UINT64
            jsonName: sequence
          - name: size_bytes
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_UINT64
            jsonName: sizeBytes
          - name: kind
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: kind
          - name: transport
            number: 6
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.Transport
            jsonName: transport
          - name: identity
            number: 7
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.DiskIdentity
            jsonName: identity
          - name: state
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.UseState
            jsonName: state
          - name: detail
            number: 9
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: detail
          - name: filesystem
            number: 10
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: filesystem
          - name: host_owned
            number: 11
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: hostOwned
          - name: parents
            number: 12
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: parents
          - name: holders
            number: 13
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Holder
            jsonName: holders
      - name: DiskIdentity
        field:
          - name: serial
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: serial
          - name: wwid
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: wwid
          - name: vendor
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: vendor
          - name: model
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: model
          - name: lun
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_UINT64
            oneofIndex: 0
            jsonName: lun
            proto3Optional: true
          - name: target
            number: 6
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: target
          - name: map_name
            number: 7
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: mapName
          - name: map_uuid
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: mapUuid
          - name: links
            number: 9
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: links
          - name: device_path
            number: 10
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: devicePath
        oneofDecl:
          - name: _lun
      - name: GuestVolume
        field:
          - name: driver
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: driver
          - name: handle
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: handle
          - name: persistent_volume
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: persistentVolume
          - name: state
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.UseState
            jsonName: state
          - name: detail
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: detail
          - name: disks
            number: 6
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: disks
          - name: filesystem
            number: 7
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: filesystem
          - name: source
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: source
          - name: holders
            number: 9
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Holder
            jsonName: holders
          - name: remembered
            number: 10
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: remembered
      - name: Holder
        field:
          - name: kind
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.HoldKind
            jsonName: kind
          - name: pid
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_UINT32
            jsonName: pid
          - name: process
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: process
          - name: container_id
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: containerId
          - name: pod_uid
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: podUid
          - name: path
            number: 6
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: path
          - name: device
            number: 7
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: device
          - name: detail
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: detail
    enumType:
      - name: UseState
        value:
          - name: USE_STATE_UNSPECIFIED
            number: 0
          - name: USE_STATE_IN_USE
            number: 1
          - name: USE_STATE_IDLE
            number: 2
          - name: USE_STATE_DEAD
            number: 3
          - name: USE_STATE_UNKNOWN
            number: 4
      - name: Transport
        value:
          - name: TRANSPORT_UNSPECIFIED
            number: 0
          - name: TRANSPORT_VIRTUAL
            number: 1
          - name: TRANSPORT_VIRTIO
            number: 2
          - name: TRANSPORT_SCSI
            number: 3
          - name: TRANSPORT_NVME
            number: 4
          - name: TRANSPORT_XEN
            number: 5
          - name: TRANSPORT_ISCSI
            number: 6
          - name: TRANSPORT_FC
            number: 7
          - name: TRANSPORT_NVME_OF
            number: 8
          - name: TRANSPORT_RBD
            number: 9
          - name: TRANSPORT_NBD
            number: 10
      - name: HoldKind
        value:
          - name: HOLD_KIND_UNSPECIFIED
            number: 0
          - name: HOLD_KIND_KUBELET_MOUNT
            number: 1
          - name: HOLD_KIND_MOUNT
            number: 2
          - name: HOLD_KIND_OPEN_FILE
            number: 3
          - name: HOLD_KIND_DIRECTORY
            number: 4
          - name: HOLD_KIND_MEMORY_MAP
            number: 5
          - name: HOLD_KIND_OPEN_DEVICE
            number: 6
          - name: HOLD_KIND_DEVICE_BIND
            number: 7
          - name: HOLD_KIND_STACKED_DEVICE
            number: 8
          - name: HOLD_KIND_SWAP
            number: 9
          - name: HOLD_KIND_OVERLAY
            number: 10
          - name: HOLD_KIND_KERNEL
            number: 11
    service:
      - name: AgentService
        method:
          - name: Report
            inputType: .unmoor.v1.ReportRequest
            outputType: .unmoor.v1.ReportResponse
            clientStreaming: true
            serverStreaming: true
    syntax: proto3
    bufExtension:
      isImport: false
      isSyntaxUnspecified: false
  - name: google/protobuf/timestamp.proto
    package: google.protobuf
    messageType:
      - name: Timestamp
        field:
          - name: seconds
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_INT64
            jsonName: seconds
          - name: nanos
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_INT32
            jsonName: nanos
    options:
      javaPackage: com.google.protobuf
      javaOuterClassname: TimestampProto
      javaMultipleFiles: true
      goPackage: google.golang.org/protobuf/types/known/timestamppb
      ccEnableArenas: true
      objcClassPrefix: GPB
      csharpNamespace: Google.Protobuf.WellKnownTypes
    syntax: proto3
    bufExtension:
      isImport: true
      isSyntaxUnspecified: false
  - name: unmoor/v1/query.proto
    package: unmoor.v1
    dependency:
      - google/protobuf/timestamp.proto
    messageType:
      - name: ListClustersRequest
        field:
          - name: namespace
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
      - name: ListClustersResponse
        field:
          - name: clusters
            number: 1
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Cluster
            jsonName: clusters
      - name: Cluster
        field:
          - name: namespace
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
          - name: name
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: name
          - name: mode
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: mode
          - name: kubernetes
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: kubernetes
          - name: cloud
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: cloud
          - name: nodes_without_agent
            number: 6
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: nodesWithoutAgent
      - name: ListMachinesRequest
        field:
          - name: namespace
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
          - name: cluster
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: cluster
          - name: deleting_only
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: deletingOnly
      - name: ListMachinesResponse
        field:
          - name: machines
            number: 1
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Machine
            jsonName: machines
      - name: GetMachineRequest
        field:
          - name: namespace
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
          - name: name
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: name
      - name: GetMachineResponse
        field:
          - name: machine
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Machine
            jsonName: machine
      - name: WatchMachinesRequest
        field:
          - name: namespace
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
          - name: cluster
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: cluster
          - name: deleting_only
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: deletingOnly
      - name: WatchMachinesResponse
        field:
          - name: machine
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Machine
            jsonName: machine
      - name: Machine
        field:
          - name: namespace
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
          - name: name
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: name
          - name: cluster
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: cluster
          - name: node
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: node
          - name: mode
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: mode
          - name: phase
            number: 6
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.Phase
            jsonName: phase
          - name: hooked
            number: 7
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: hooked
          - name: agent_connected
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: agentConnected
          - name: condition
            number: 9
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Condition
            jsonName: condition
          - name: volumes
            number: 10
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Volume
            jsonName: volumes
          - name: guest
            number: 11
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: guest
          - name: kubernetes
            number: 12
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: kubernetes
          - name: cloud
            number: 13
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: cloud
          - name: held_since
            number: 14
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .google.protobuf.Timestamp
            jsonName: heldSince
          - name: departure
            number: 15
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: departure
          - name: reattachment
            number: 16
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Condition
            jsonName: reattachment
      - name: Condition
        field:
          - name: status
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: status
          - name: reason
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: reason
          - name: message
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: message
      - name: Volume
        field:
          - name: persistent_volume
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: persistentVolume
          - name: claim
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: claim
          - name: driver
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: driver
          - name: handle
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: handle
          - name: devices
            number: 5
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: devices
          - name: reason
            number: 6
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: reason
          - name: guest
            number: 7
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: guest
          - name: kubernetes
            number: 8
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: kubernetes
          - name: cloud
            number: 9
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.Testimony
            jsonName: cloud
          - name: dies_with_vm
            number: 10
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: diesWithVm
          - name: next_step
            number: 11
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: nextStep
          - name: detached_at
            number: 12
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .google.protobuf.Timestamp
            jsonName: detachedAt
          - name: next_node
            number: 13
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: nextNode
          - name: reattached_at
            number: 14
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .google.protobuf.Timestamp
            jsonName: reattachedAt
      - name: Testimony
        field:
          - name: answer
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.Answer
            jsonName: answer
          - name: detail
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: detail
    enumType:
      - name: Phase
        value:
          - name: PHASE_UNSPECIFIED
            number: 0
          - name: PHASE_RUNNING
            number: 1
          - name: PHASE_DRAINING
            number: 2
          - name: PHASE_HELD
            number: 3
          - name: PHASE_OBSERVED
            number: 4
          - name: PHASE_RELEASED
            number: 5
          - name: PHASE_GONE
            number: 6
      - name: Answer
        value:
          - name: ANSWER_UNSPECIFIED
            number: 0
          - name: ANSWER_ATTACHED
            number: 1
          - name: ANSWER_CLEAR
            number: 2
          - name: ANSWER_UNKNOWN
            number: 3
          - name: ANSWER_NOT_ASKED
            number: 4
    service:
      - name: QueryService
        method:
          - name: ListMachines
            inputType: .unmoor.v1.ListMachinesRequest
            outputType: .unmoor.v1.ListMachinesResponse
          - name: GetMachine
            inputType: .unmoor.v1.GetMachineRequest
            outputType: .unmoor.v1.GetMachineResponse
          - name: WatchMachines
            inputType: .unmoor.v1.WatchMachinesRequest
            outputType: .unmoor.v1.WatchMachinesResponse
            serverStreaming: true
          - name: ListClusters
            inputType: .unmoor.v1.ListClustersRequest
            outputType: .unmoor.v1.ListClustersResponse
    syntax: proto3
    bufExtension:
      isImport: false
      isSyntaxUnspecified: false
  - name: unmoor/v1/witness.proto
    package: unmoor.v1
    messageType:
      - name: CheckRequest
        field:
          - name: credentials
            number: 1
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.CheckRequest.CredentialsEntry
            jsonName: credentials
          - name: namespace
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
        nestedType:
          - name: CredentialsEntry
            field:
              - name: key
                number: 1
                label: LABEL_OPTIONAL
                type: TYPE_STRING
                jsonName: key
              - name: value
                number: 2
                label: LABEL_OPTIONAL
                type: TYPE_BYTES
                jsonName: value
            options:
              mapEntry: true
      - name: CheckResponse
      - name: LookRequest
        field:
          - name: credentials
            number: 1
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.LookRequest.CredentialsEntry
            jsonName: credentials
          - name: namespace
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: namespace
          - name: provider_id
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: providerId
          - name: system_uuid
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: systemUuid
          - name: reference
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: reference
          - name: volumes
            number: 6
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.KnownVolume
            jsonName: volumes
        nestedType:
          - name: CredentialsEntry
            field:
              - name: key
                number: 1
                label: LABEL_OPTIONAL
                type: TYPE_STRING
                jsonName: key
              - name: value
                number: 2
                label: LABEL_OPTIONAL
                type: TYPE_BYTES
                jsonName: value
            options:
              mapEntry: true
      - name: KnownVolume
        field:
          - name: driver
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: driver
          - name: handle
            number: 2
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: handle
      - name: LookResponse
        field:
          - name: scope
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: scope
          - name: drivers
            number: 2
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: drivers
          - name: vm
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.CloudVm
            oneofIndex: 0
            jsonName: vm
          - name: not_found
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.VmNotFound
            oneofIndex: 0
            jsonName: notFound
          - name: settling_seconds
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_UINT32
            jsonName: settlingSeconds
        oneofDecl:
          - name: result
      - name: VmNotFound
      - name: CloudVm
        field:
          - name: power
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_ENUM
            typeName: .unmoor.v1.Power
            jsonName: power
          - name: disks
            number: 2
            label: LABEL_REPEATED
            type: TYPE_MESSAGE
            typeName: .unmoor.v1.CloudDisk
            jsonName: disks
          - name: reference
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: reference
      - name: CloudDisk
        field:
          - name: driver
            number: 1
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: driver
          - name: handles
            number: 2
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: handles
          - name: state
            number: 3
            label: LABEL_OPTIONAL
            type: TYPE_STRING
            jsonName: state
          - name: machines_own
            number: 4
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            jsonName: machinesOwn
          - name: dies_with_vm
            number: 5
            label: LABEL_OPTIONAL
            type: TYPE_BOOL
            oneofIndex: 0
            jsonName: diesWithVm
            proto3Optional: true
          - name: serials
            number: 6
            label: LABEL_REPEATED
            type: TYPE_STRING
            jsonName: serials
        oneofDecl:
          - name: _dies_with_vm
    enumType:
      - name: Power
        value:
          - name: POWER_UNSPECIFIED
            number: 0
          - name: POWER_ON
            number: 1
          - name: POWER_OFF
            number: 2
          - name: POWER_GONE
            number: 3
    service:
      - name: WitnessService
        method:
          - name: Check
            inputType: .unmoor.v1.CheckRequest
            outputType: .unmoor.v1.CheckResponse
          - name: Look
            inputType: .unmoor.v1.LookRequest
            outputType: .unmoor.v1.LookResponse
    syntax: proto3
    bufExtension:
      isImport: false
      isSyntaxUnspecified: false
