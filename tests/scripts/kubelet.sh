#!/bin/sh
# Kubelet's and a CSI driver's part, for the scripts of the suites `guest` and `vm`.
# The volume NAME has the handle `vol-NAME` and belongs to the pod `uid-NAME`. DRIVER names its driver.

KUBELET=/var/lib/kubelet
export KUBELET
DRIVER=csi.example.com

csi() { echo "$KUBELET/plugins/kubernetes.io/csi"; }
global() { echo "$(csi)/$DRIVER/digest-$1/globalmount"; }
published() { echo "$KUBELET/pods/uid-$1/volumes/kubernetes.io~csi/$1/mount"; }
mapped() { echo "$(csi)/volumeDevices/$1/dev/uid-$1"; }

# describe NAME PATH: makes the directory PATH, with vol_data.json beside it.
describe() {
    mkdir -p "$2"
    echo "{\"driverName\":\"$DRIVER\",\"volumeHandle\":\"vol-$1\"}" >"${2%/*}/vol_data.json"
}

# publish NAME MOUNT_ARGUMENTS...: mounts straight into the pod, as a driver that does not stage.
publish() {
    name=$1
    shift
    describe "$name" "$(published "$name")"
    mount "$@" "$(published "$name")"
}

# stage NAME MOUNT_ARGUMENTS...: makes the global mount and binds it into the pod.
stage() {
    name=$1
    shift
    describe "$name" "$(global "$name")"
    mount "$@" "$(global "$name")"
    publish "$name" -o bind "$(global "$name")"
}

# unstage NAME [UMOUNT_OPTION]: unmounts, then erases all that tied the volume to its device.
unstage() {
    for point in "$(published "$1")" "$(global "$1")"; do
        if [ -e "${point%/*}" ]; then
            umount ${2:+"$2"} "$point"
            rm -r "${point%/*}"
        fi
    done
}

# map NAME NODE: binds a raw block volume's device node as kubelet does.
map() {
    describe "$1" "$(csi)/volumeDevices/$1/data/."
    mkdir -p "$(csi)/volumeDevices/$1/dev"
    touch "$(mapped "$1")"
    mount -o bind "$2" "$(mapped "$1")"
}

# await COMMAND...: runs a command until it succeeds.
await() {
    tries=0
    until "$@" >/dev/null 2>&1; do
        tries=$((tries + 1))
        if [ "$tries" -ge 1200 ]; then
            echo "last try: $*"
            "$@"
            return
        fi
        sleep 0.05
    done
}

# hold SCRIPT [WRAPPER...]: runs the script in a process that then sleeps, and prints its PID.
hold() {
    script=$1
    shift
    "$@" sh -ec ". $LIBRARY; $script; exec sleep 9999" </dev/null >/dev/null &
    await grep -qx sleep "/proc/$!/comm"
    echo $!
}

# remembered TEXT: waits until the running agent's journal mentions it.
remembered() {
    await sh -c "grep -qF '$1' $UNMOOR_STATE_DIR/journal-*.json"
}

# arrival [KNOWN...]: waits for a disk that is not among those named, and prints its name.
arrival() {
    await newcomer "$@"
    newcomer "$@"
}

newcomer() {
    for path in /sys/block/sd* /sys/block/vd* /sys/block/nvme*; do
        case " $* " in
        *" ${path##*/} "*) ;;
        *) [ -b "/dev/${path##*/}" ] && head -c 1 "/dev/${path##*/}" >/dev/null && echo "${path##*/}" && return ;;
        esac
    done
    return 1
}
