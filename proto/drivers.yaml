# What Unmoor knows about storage drivers. It is built into the agent and the coordinator, and a file
# given to --driver-profiles has the same form. docs/drivers.md describes the fields, and
# `make manifests` writes its table from this file.
#
# Each entry here has `title`, `source` and `tested`. Set a field only from what the driver's source
# or a run shows: a wrong `deviceStays` or `mountStays` can release a Machine early, and a missing
# `diesWithVM` can lose data.
version: 1
drivers:
  # Disks that a cloud or hypervisor plugs into the VM.
  - name: diskplugin.csi.alibabacloud.com
    title: Alibaba Cloud Disk
    clues:
      - value: serialNumber
    source: "kubernetes-sigs/alibaba-cloud-csi-driver@8aacf9009b: pkg/disk/nodeserver.go, pkg/disk/cloud.go"
    tested: read
    note: >-
      Elastic ephemeral disks die with the VM, but can never move to another. With
      `disk-detach-disable`, set `deviceStays`.
  - name: ebs.csi.aws.com
    title: Amazon EBS
    clues:
      - handle
      - xenDevice: devicePath
    handles:
      - match: "local-ebs://*"
        deviceStays: true
        listedByCloud: false
    source: "kubernetes-sigs/aws-ebs-csi-driver@429e202e58: pkg/driver/controller.go, pkg/mounter/mount_linux.go"
    tested: read
    note: The driver never sets `DeleteOnTermination`.
  - name: disk.csi.azure.com
    title: Azure Disk
    clues:
      - azureLun: LUN
    source: "kubernetes-sigs/azuredisk-csi-driver@d983d613b6: pkg/azuredisk/nodeserver.go, pkg/azuredisk/controllerserver.go"
    tested: read
    note: The driver never sets `deleteOption`.
  - name: csi.cloudstack.apache.org
    title: CloudStack
    diesWithVM: true
    clues: [handle]
    source: >-
      cloudstack/cloudstack-csi-driver@3c9de1009d: pkg/driver/node.go, pkg/mount/mount.go;
      kubernetes-sigs/cluster-api-provider-cloudstack@4ad583a24b: pkg/cloud/instance.go
    tested: read
    note: The provider destroys every data disk that the VM has, whoever made it.
  - name: dobs.csi.digitalocean.com
    title: DigitalOcean
    clues:
      - value: dobs.csi.digitalocean.com/volume-name
    source: >-
      digitalocean/csi-digitalocean@0711283de5: driver/node.go;
      kubernetes-sigs/cluster-api-provider-digitalocean@d5a8016b3c: cloud/services/computes/droplets.go
    tested: read
  - name: pd.csi.storage.gke.io
    title: GCE Persistent Disk
    clues: [diskName]
    source: "kubernetes-sigs/gcp-compute-persistent-disk-csi-driver@b560165c35: pkg/gce-pd-csi-driver/node.go, pkg/gce-pd-csi-driver/cache.go, pkg/common/utils.go"
    tested: read
    note: With the data cache, kubelet mounts a logical volume over the disk and the node's local SSDs.
  - name: driver.harvesterhci.io
    title: Harvester
    clues: [handle]
    source: >-
      harvester/harvester-csi-driver@97b6c358d7: pkg/csi/node_server.go;
      harvester/docker-machine-driver-harvester@0b90d05a03: harvester/client.go
    tested: read
    note: >-
      If the VM has the annotation `harvesterhci.io/removeAllPersistentVolumeClaims`, Rancher's node
      driver deletes the cluster's volumes, attached or not. No hold prevents that.
  - name: csi.hetzner.cloud
    title: Hetzner Cloud
    clues: [handle]
    source: "hetznercloud/csi-driver@53ead0b2b8: internal/driver/node.go, internal/volumes/mount.go"
    tested: run
    testedWith: 53ead0b2b8, after v2.22.1; node service only
    note: It has no staging mount. It closes its LUKS map at unpublish.
  - name: csi.kubevirt.io
    title: KubeVirt
    clues:
      - value: serial
    source: "kubevirt/csi-driver@27b52aa22d: pkg/service/node.go, pkg/service/controller.go"
    tested: read
  - name: linodebs.csi.linode.com
    title: Linode
    source: >-
      linode/linode-blockstorage-csi-driver@def6be4fae: internal/driver/nodeserver.go;
      linode/cluster-api-provider-linode@9d6f396142: internal/controller/linodemachine_controller.go
    tested: read
    note: The guest shows only the volume's label, which no clue gives.
  - name: cinder.csi.openstack.org
    title: OpenStack Cinder
    clues: [handle]
    source: "kubernetes/cloud-provider-openstack@c453fb7c9b: pkg/csi/cinder/nodeserver.go, pkg/util/mount/mount.go"
    tested: read
  - name: blockvolume.csi.oraclecloud.com
    title: Oracle Cloud Block Volume
    source: >-
      oracle/oci-cloud-controller-manager@1100ac3624: pkg/csi/driver/bv_node.go;
      oracle/cluster-api-provider-oci@f917d3c5c5: cloud/scope/machine.go
    tested: read
    note: iSCSI or paravirtualised. The provider deletes only volumes that were made at launch.
  - name: csi.ovirt.org
    title: oVirt
    diesWithVM: true
    clues: [handle]
    source: >-
      openshift/ovirt-csi-driver@b418c0b94e: pkg/service/node.go, pkg/service/controller.go;
      openshift/cluster-api-provider-ovirt@abb91c8408: pkg/actuators/machine/machine.go
    tested: read
    note: The provider removes the VM without `detach_only`, so its disks go too.
  - name: csi.proxmox.sinextra.dev
    title: Proxmox
    clues:
      - wwnSlot: DevicePath
    source: "sergelogvinov/proxmox-csi-plugin@a7c58ec6a7: pkg/csi/node.go, pkg/csi/utils.go"
    tested: read
    note: >-
      It sets the disk offline at unstage. Its volumes belong to VM 9999 by default; set `diesWithVM`
      for a static volume that is named after a node's own VM ID.
  - name: com.smartx.elf-csi-driver
    title: SmartX ELF
    diesWithVM: true
    source: >-
      Levi080513/elf-csi-driver@5e6d27dc6f: pkg/driver/node.go;
      smartxworks/cluster-api-provider-elf@8ac809ec6c: controllers/elfmachine_controller.go
    tested: read
    testedWith: a fork of 2022 only
    note: >-
      A volume has been deleted with its VM when the detach overlapped the deletion. Which releases of
      ELF are safe is not known.
  - name: named-disk.csi.cloud-director.vmware.com
    title: VMware Cloud Director
    clues:
      - value: diskUUID
    source: >-
      vmware/cloud-director-named-disk-csi-driver@22414a3068: pkg/csi/node.go;
      vmware/cluster-api-provider-cloud-director@adc480c6d4: controllers/vcdmachine_controller.go
    tested: read
    note: The provider refuses to delete a VM that has a named disk.
  - name: csi.vsphere.vmware.com
    title: vSphere
    clues:
      - value: diskUUID
    handles:
      - match: "*.vmdk*"
        diesWithVM: true
      # An in-tree volume may leave the extension off its `[datastore] path`.
      - match: "[[]*"
        diesWithVM: true
      - match: "file:*"
        listedByCloud: false
    source: "kubernetes-sigs/vsphere-csi-driver@bf80902567: pkg/csi/service/node.go, pkg/csi/service/vanilla/controller.go"
    tested: read
    note: >-
      The driver marks a migrated vmdk to be kept when it attaches it, which only the cloud witness can
      see.
  - name: csi.xenorchestra.vates.tech
    title: Xen Orchestra
    diesWithVM: true
    clues:
      - xenDevice: device
    source: >-
      vatesfr/xenorchestra-csi-driver@471f2ff2d0: pkg/xenorchestra-csi/nodeserver.go, pkg/xenorchestra-csi/clients/xoclient.go;
      vatesfr/cluster-api-provider-vates@f1a4d63794: internal/controller/xomachine_reconcile.go;
      vatesfr/xen-orchestra@0293e90b20: @xen-orchestra/xapi/vm.mjs
    tested: read
    note: >-
      A detach only unplugs the disk. Deleting the VM still destroys it, unless another VM has it by
      then.

  # Block storage that the node reaches over the network.
  - name: "*rbd.csi.ceph.com"
    title: Ceph RBD
    clues: [trailingUuid]
    source: "ceph/ceph-csi@52fcb7b00c: internal/rbd/nodeserver.go, internal/journal/voljournal.go"
    tested: read
    note: It mounts in a folder under the staging path, and unmaps the image at unstage.
  - name: csi-vxflexos.dellemc.com
    title: Dell PowerFlex
    source: "dell/csi-powerflex@ce1dbd0c46: service/mount.go, service/node.go"
    tested: read
    note: >-
      It mounts first in `X_CSI_PRIVATE_MOUNT_DIR`, which its chart puts in kubelet's `plugins/`, and
      removes that mount at the last unpublish.
  - name: csi-powermax.dellemc.com
    title: Dell PowerMax
    clues:
      - value: DEVICE_WWN
      - value: REMOTE_DEVICE_WWN
    source: "dell/csi-powermax@36eda06561: service/mount.go, service/node.go, service/controller.go"
    tested: read
    note: It mounts as PowerFlex does. The clues do not match a disk that comes over NVMe.
  - name: csi-powerstore.dellemc.com
    title: Dell PowerStore
    clues:
      - value: DEVICE_WWN
      - value: REMOTE_DEVICE_WWN
    source: "dell/csi-powerstore@8db0ba6aa8: pkg/node/node.go, pkg/node/stager.go, pkg/controller/publisher.go"
    tested: read
    note: It binds the device's node under the staging path, and mounts the filesystem in each pod.
  - name: csi-unity.dellemc.com
    title: Dell Unity XT
    source: "dell/csi-unity@8a247ce2cd: service/mount.go, service/node.go"
    tested: read
    note: The node asks the array for the WWN, so Kubernetes has no clue.
  - name: "org.democratic-csi.*"
    title: democratic-csi
    source: "democratic-csi/democratic-csi@8a4a28a87f: src/driver/index.js"
    tested: read
    note: >-
      Each installation chooses its own name. It also serves NFS, SMB and local ZFS; set `deviceStays`
      for `zfs-local-zvol`. It reports success after a failed iSCSI logout.
  - name: csi.hpe.com
    title: HPE
    clues:
      - value: serialNumber
    source: "hpe-storage/csi-driver@94c8cd10ee: pkg/driver/node_server.go, pkg/driver/controller_server.go"
    tested: read
    note: It mounts first in kubelet's `plugins/hpe.com/mounts/`, and removes that mount at unstage.
  - name: iscsi.csi.k8s.io
    title: iSCSI
    source: "kubernetes-csi/csi-driver-iscsi@2cd66b8e3b: pkg/iscsi/iscsi_util.go"
    tested: run
    testedWith: 2cd66b8e3b, after v0.1.0
    note: It has no staging mount and no attach. It logs out at the last unpublish.
  - name: linstor.csi.linbit.com
    title: LINSTOR
    deviceStays: true
    clues: []
    source: "piraeusdatastore/linstor-csi@44aa98afcf: pkg/client/linstor.go, pkg/driver/driver.go"
    tested: read
    note: A detach removes the DRBD device only from a node that has no replica and is no tiebreaker.
  - name: driver.longhorn.io
    title: Longhorn
    clues: [handle]
    source: "longhorn/longhorn-manager@5ddaa369fa: csi/node_server.go, vendor/github.com/longhorn/go-iscsi-helper/iscsidev/iscsi.go"
    tested: read
  - name: csi.trident.netapp.io
    title: NetApp Trident
    clues:
      - value: iscsiLunSerial
      - value: fcpLunSerial
      - value: nvmeNamespaceUUID
    source: "NetApp/trident@71dd716184: frontend/csi/controller_server.go, core/node/detach.go"
    tested: read
  - name: csi.nutanix.com
    title: Nutanix
    source: >-
      nutanix/helm@c98be4b08b: charts/nutanix-csi-storage;
      nutanix-cloud-native/cluster-api-provider-nutanix@946f0db32e: controllers/nutanixmachine_controller.go
    tested: read
    testedWith: its chart and the provider only
    note: The provider detaches volume groups before it deletes the VM, mounted or not.
  - name: io.openebs.csi-mayastor
    title: OpenEBS Mayastor
    clues: [handle]
    source: "openebs/mayastor-control-plane@c02e0cb779: control-plane/csi-driver/src/bin/node/node.rs, control-plane/csi-driver/src/bin/node/dev.rs"
    tested: read
  - name: pxd.portworx.com
    title: Portworx
    source: >-
      libopenstorage/openstorage@033255168c: csi/node.go;
      libopenstorage/operator@303cc37350: drivers/storage/portworx/component/csi.go
    tested: read
    testedWith: its open CSI layer and operator only
    note: It needs no VolumeAttachment, and detaches at unpublish.
  - name: pure-csi
    title: Pure Service Orchestrator
    source: "purestorage/pso-csi@9018a57d62: pure-pso/templates/plugin/node-server.yaml"
    tested: read
    testedWith: its chart only
  - name: csi.san.synology.com
    title: Synology
    source: "SynologyOpenSource/synology-csi@280790021b: pkg/driver/nodeserver.go"
    tested: read

  # The node's own storage.
  - name: directpv-min-io
    title: DirectPV
    deviceStays: true
    mountStays: true
    clues: []
    source: "minio/directpv@a9adb854cd: pkg/csi/node/stage_unstage.go, pkg/drive/event.go"
    tested: read
    note: A volume is a folder of a drive that stays mounted in `/var/lib/directpv/mnt/`.
  - name: hostpath.csi.k8s.io
    title: Host path
    deviceStays: true
    clues: []
    source: "kubernetes-csi/csi-driver-host-path@1f2b2e64d0: pkg/hostpath/hostpath.go, pkg/hostpath/nodeserver.go"
    tested: run
    testedWith: 1f2b2e64d0, after v1.18.0
    note: A raw block volume's loop device lasts until the volume is deleted.
  - name: lvm.csi.metal-stack.io
    title: metal-stack LVM
    deviceStays: true
    clues: []
    source: "metal-stack/csi-driver-lvm@14db8f3cf9: pkg/server/node.go, pkg/lvm/lvm.go"
    tested: run
    testedWith: 14db8f3cf9, after v0.8.2
    note: It unmounts lazily, and reports success even while a file is open.
  - name: disk.hwameistor.io
    title: HwameiStor disks
    deviceStays: true
    clues: []
    source: "hwameistor/hwameistor@e806f9f6a6: pkg/local-disk-manager/csi/driver/node/node.go, pkg/local-disk-manager/csi/driver/controller/controller.go"
    tested: read
  - name: lvm.hwameistor.io
    title: HwameiStor LVM
    deviceStays: true
    clues: []
    source: "hwameistor/hwameistor@e806f9f6a6: pkg/local-storage/member/csi/node.go, pkg/local-storage/member/csi/controller.go"
    tested: read
    note: A replicated volume is a DRBD device.
  - name: local.csi.aliyun.com
    title: Open-Local
    deviceStays: true
    mountStays: true
    clues: []
    source: "alibaba/open-local@c0fbee4bf7: pkg/csi/nodeserver.go, pkg/csi/nodeutils.go"
    tested: read
    note: Only a volume of type `MountPoint` has a first mount, which is the host's own.
  - name: device.csi.openebs.io
    title: OpenEBS Device LocalPV
    deviceStays: true
    clues: []
    source: "openebs/device-localpv@1948fe1e79: pkg/device/mount.go"
    tested: read
  - name: local.csi.openebs.io
    title: OpenEBS LVM LocalPV
    deviceStays: true
    clues: []
    source: "openebs/lvm-localpv@f3276f4cb2: pkg/lvm/mount.go, pkg/driver/agent.go"
    tested: read
  - name: rawfile.csi.openebs.io
    title: OpenEBS Rawfile LocalPV
    deviceStays: true
    clues: []
    source: "openebs/rawfile-localpv@12c375e2a5: bd2fs.py, rawfile_servicer.py"
    tested: read
    note: >-
      It frees its loop device at unstage. One that is left idle is backed by the node's own file, and
      so is not waited for.
  - name: zfs.csi.openebs.io
    title: OpenEBS ZFS LocalPV
    deviceStays: true
    clues: []
    source: "openebs/zfs-localpv@d52f9a9a57: pkg/zfs/mount.go"
    tested: read
  - name: topolvm.io
    title: TopoLVM
    deviceStays: true
    clues: []
    source: "topolvm/topolvm@83e3dcee2f: internal/driver/node.go"
    tested: read
  - name: topolvm.cybozu.com
    title: TopoLVM, by its old name
    deviceStays: true
    clues: []
    source: "topolvm/topolvm@83e3dcee2f: constants.go"
    tested: read

  # Network filesystems.
  - name: nasplugin.csi.alibabacloud.com
    title: Alibaba Cloud NAS
    clues: []
    source: "kubernetes-sigs/alibaba-cloud-csi-driver@8aacf9009b: pkg/nas/nodeserver.go"
    tested: read
  - name: efs.csi.aws.com
    title: Amazon EFS
    clues: []
    source: "kubernetes-sigs/aws-efs-csi-driver@a4fc67600b: pkg/driver/node.go"
    tested: read
  - name: file.csi.azure.com
    title: Azure Files
    clues: []
    source: "kubernetes-sigs/azurefile-csi-driver@7b5ae18e74: pkg/azurefile/nodeserver.go"
    tested: read
  - name: "*nfs.csi.ceph.com"
    title: Ceph NFS
    clues: []
    source: "ceph/ceph-csi@52fcb7b00c: internal/nfs/nodeserver/nodeserver.go"
    tested: read
  - name: "*cephfs.csi.ceph.com"
    title: CephFS
    clues: []
    source: "ceph/ceph-csi@52fcb7b00c: internal/cephfs/nodeserver.go"
    tested: read
  - name: csi-isilon.dellemc.com
    title: Dell PowerScale
    clues: []
    source: "dell/csi-powerscale@82fe23fbc1: service/mount.go"
    tested: read
  - name: nfs.csi.k8s.io
    title: NFS
    clues: []
    source: "kubernetes-csi/csi-driver-nfs@d3b27c0074: pkg/nfs/nodeserver.go"
    tested: run
    testedWith: d3b27c0074, after v4.13.0
    note: It has no staging mount, and forces an unmount after 30 s.
  - name: "*manila.csi.openstack.org"
    title: OpenStack Manila
    clues: []
    source: "kubernetes/cloud-provider-openstack@c453fb7c9b: pkg/csi/manila/nodeserver.go"
    tested: read
    note: It hands the mount to another driver.
  - name: fss.csi.oraclecloud.com
    title: Oracle Cloud File Storage
    clues: []
    source: "oracle/oci-cloud-controller-manager@1100ac3624: pkg/csi/driver/fss_node.go"
    tested: read
  - name: smb.csi.k8s.io
    title: SMB
    clues: []
    source: "kubernetes-csi/csi-driver-smb@95c6968057: pkg/smb/nodeserver.go"
    tested: run
    testedWith: 95c6968057, after v1.20.0

  # FUSE.
  - name: ossplugin.csi.alibabacloud.com
    title: Alibaba Cloud OSS
    clues: []
    source: "kubernetes-sigs/alibaba-cloud-csi-driver@8aacf9009b: pkg/oss/nodeserver.go, pkg/mounter/utils/utils.go"
    tested: read
    note: It mounts first in `/run/fuse.ossfs/`, and removes that mount at unstage.
  - name: blob.csi.azure.com
    title: Azure Blob
    clues: []
    source: "kubernetes-sigs/blob-csi-driver@0744a60b39: pkg/blob/nodeserver.go"
    tested: read
  - name: gcsfuse.csi.storage.gke.io
    title: Cloud Storage FUSE
    clues: []
    source: "GoogleCloudPlatform/gcs-fuse-csi-driver@5fcdc04a02: pkg/csi_driver/node.go"
    tested: read
  - name: csi-rclone
    title: csi-rclone
    clues: []
    source: "wunderio/csi-rclone@52bf6f31e7: pkg/rclone/nodeserver.go"
    tested: read
    note: An unpublish waits up to an hour for uploads.
  - name: ru.yandex.s3.csi
    title: csi-s3
    clues: []
    source: "yandex-cloud/k8s-csi-s3@cd2d29f0e6: pkg/driver/nodeserver.go"
    tested: read
  - name: csi.juicefs.com
    title: JuiceFS
    clues: []
    source: "juicedata/juicefs-csi-driver@5e5a4b3b9b: pkg/juicefs/juicefs.go, pkg/juicefs/mount/pod_mount.go"
    tested: read
    note: >-
      A helper pod mounts first in `/var/lib/juicefs/volume/`, until the last unpublish. With
      `juicefs/mount-delete-delay` that mount lingers; set `mountStays` only if it caches no writes.
  - name: s3.csi.aws.com
    title: Mountpoint for Amazon S3
    clues: []
    source: "awslabs/mountpoint-s3-csi-driver@57c6bedb46: pkg/driver/node/mounter/pod_mounter.go, pkg/driver/node/mounter/pod_unmounter.go"
    tested: read
    note: >-
      It mounts first in kubelet's `plugins/s3.csi.aws.com/mnt/`, and removes that mount some time after
      the last unpublish.
  - name: seaweedfs-csi-driver
    title: SeaweedFS
    clues: []
    source: "seaweedfs/seaweedfs-csi-driver@05c90b2a9d: pkg/driver/nodeserver.go, pkg/driver/volume.go"
    tested: read

  # Kubelet's own plugins.
  - name: kubernetes.io/fc
    title: In-tree Fibre Channel
    source: "kubernetes/kubernetes@6672a99eab: pkg/volume/fc/fc_util.go"
    tested: simulated
    testedWith: its mounts, on loop devices
  - name: kubernetes.io/iscsi
    title: In-tree iSCSI
    source: "kubernetes/kubernetes@21d53d4b80: pkg/volume/iscsi/iscsi_util.go"
    tested: simulated
    testedWith: its mounts, on loop devices
    note: A raw block volume's disk stays while another volume uses the session.
  - name: kubernetes.io/nfs
    title: In-tree NFS
    clues: []
    source: "kubernetes/kubernetes@032fb64b76: pkg/volume/nfs/nfs.go"
    tested: read
  - name: kubernetes.io/local-volume
    title: Local volumes
    deviceStays: true
    mountStays: true
    clues: []
    source: "kubernetes/kubernetes@a145f1508d: pkg/volume/local/local.go"
    tested: simulated
    testedWith: its mounts, on loop devices
