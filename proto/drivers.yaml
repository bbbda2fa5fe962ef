# What Unmoor knows about storage drivers. It is built into the agent and the coordinator, and a file
# given to --driver-profiles has the same form. `make manifests` copies it into docs/drivers.md.
#
# Every entry whose name matches a driver applies, in order, and sets only the fields that it gives.
# Then the `handles` of those entries apply, in the same way. An operator's entries come last.
#
# name           The CSI driver or in-tree plugin. It may be a glob, with *, ? and [...].
# title          What people call it.
# deviceStays    Its idle device stays on the node after a detach. Default: false.
# mountStays     The mount that it made before kubelet's stays by design. Default: false.
# diesWithVM     Deleting the VM destroys a volume that is still attached. Default: false.
# listedByCloud  A cloud witness that knows this driver lists an attached volume among the VM's
#                disks, so that its absence there counts. Default: true.
# handles        Exceptions. Each has `match`, a glob for the whole handle in which case is ignored
#                and [[] is a bracket, and any of the four fields above.
# clues          How its disks are recognised in the guest, whether or not kubelet has mounted them.
#                Case and punctuation are ignored. With no `clues`, a handle of 16 or more letters
#                and digits is looked for; with `clues: []`, nothing is.
#                  - handle          The handle, whole or cut to 20 bytes, is the disk's serial, its
#                                    WWID or the end of its target's name.
#                  - diskName        So is the handle's last path segment, with or without _regional.
#                  - trailingUuid    So is the UUID that ends the handle. It may also end the name
#                                    of an RBD image or NBD backend.
#                  - value: KEY      Like `handle`, for the value of KEY.
#                  - wwnSlot: KEY    The value is a path that ends in wwn-0x..., and names a slot.
#                  - azureLun: KEY   The value is a LUN on Azure's data controller.
#                  - xenDevice: KEY  The value is a Xen device, such as /dev/xvdf.
#                KEY is looked up in the VolumeAttachment's attachmentMetadata and the PV's
#                volumeAttributes. Its value is stored in Departures, so never name a credential.
# source         Where this was read, as "owner/repo@commit: path".
# tested         read (its source only), simulated (its layout, on made-up devices) or run (the
#                driver itself).
# testedWith     The version and backend.
# note           Anything more.
#
# Only `name` is required, but each entry here also has `title`, `source` and `tested`.
version: 1
drivers:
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
    source: kubernetes-sigs/vsphere-csi-driver
    tested: read
  - name: ebs.csi.aws.com
    title: Amazon EBS
    clues:
      - handle
      - xenDevice: devicePath
    handles:
      - match: "local-ebs://*"
        deviceStays: true
        listedByCloud: false
    source: kubernetes-sigs/aws-ebs-csi-driver
    tested: read
  - name: cinder.csi.openstack.org
    title: OpenStack Cinder
    clues: [handle]
    source: kubernetes/cloud-provider-openstack
    tested: read
  - name: disk.csi.azure.com
    title: Azure Disk
    clues:
      - azureLun: LUN
    source: kubernetes-sigs/azuredisk-csi-driver
    tested: read
  - name: pd.csi.storage.gke.io
    title: GCE Persistent Disk
    clues: [diskName]
    source: kubernetes-sigs/gcp-compute-persistent-disk-csi-driver
    tested: read
  - name: csi.cloudstack.apache.org
    title: CloudStack
    diesWithVM: true
    clues: [handle]
    source: leaseweb/cloudstack-csi-driver
    tested: read
  - name: com.smartx.elf-csi-driver
    title: SmartX ELF
    diesWithVM: true
    source: smartxworks/cluster-api-provider-elf
    tested: read
  - name: csi.xenorchestra.vates.tech
    title: Xen Orchestra
    diesWithVM: true
    source: vatesfr/xenorchestra-csi-driver
    tested: read
  - name: csi.ovirt.org
    title: oVirt
    diesWithVM: true
    source: openshift/ovirt-csi-driver
    tested: read
  - name: csi.hetzner.cloud
    title: Hetzner Cloud
    clues: [handle]
    source: hetznercloud/csi-driver
    tested: read
  - name: dobs.csi.digitalocean.com
    title: DigitalOcean
    clues:
      - value: dobs.csi.digitalocean.com/volume-name
    source: digitalocean/csi-digitalocean
    tested: read
  - name: csi.kubevirt.io
    title: KubeVirt
    clues:
      - value: serial
    source: kubevirt/csi-driver
    tested: read
  - name: csi.proxmox.sinextra.dev
    title: Proxmox
    clues:
      - wwnSlot: DevicePath
    source: sergelogvinov/proxmox-csi-plugin
    tested: read
  - name: csi.trident.netapp.io
    title: NetApp Trident
    clues:
      - value: iscsiLunSerial
      - value: fcpLunSerial
      - value: nvmeNamespaceUUID
    source: NetApp/trident
    tested: read
  - name: "*rbd.csi.ceph.com"
    title: Ceph RBD
    clues: [trailingUuid]
    source: ceph/ceph-csi
    tested: read
  - name: driver.longhorn.io
    title: Longhorn
    clues: [handle]
    source: longhorn/longhorn-manager
    tested: read
  - name: linstor.csi.linbit.com
    title: LINSTOR
    deviceStays: true
    source: piraeusdatastore/linstor-csi
    tested: read
  - name: kubernetes.io/local-volume
    title: Local volumes
    deviceStays: true
    mountStays: true
    source: kubernetes/kubernetes
    tested: read
  - name: device.csi.openebs.io
    title: OpenEBS Device LocalPV
    deviceStays: true
    source: openebs/device-localpv
    tested: read
  - name: rawfile.csi.openebs.io
    title: OpenEBS Rawfile LocalPV
    deviceStays: true
    source: openebs/rawfile-localpv
    tested: read
  - name: directpv-min-io
    title: MinIO DirectPV
    deviceStays: true
    source: minio/directpv
    tested: read
  - name: hostpath.csi.k8s.io
    title: Host path
    deviceStays: true
    source: kubernetes-csi/csi-driver-host-path
    tested: read
  - name: local.csi.aliyun.com
    title: Open-Local
    deviceStays: true
    source: alibaba/open-local
    tested: read
  - name: lvm.hwameistor.io
    title: HwameiStor
    deviceStays: true
    source: hwameistor/hwameistor
    tested: read
