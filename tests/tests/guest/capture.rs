//! `capture`, and `inspect --from`.

use anyhow::Result;
use unmoor_tests::vm::Shell;

use crate::node::Node;

/// The checkout may be closed to other users, and this is not.
const AGENT_BINARY: &str = "/var/lib/rig/unmoor-agent";
const REPLAY: &str = "unmoor-agent inspect --from /var/lib/capture.json";

/// A node whose volume has leaked to a process with secrets.
fn leaking() -> Result<Node> {
    let node = Node::with_volume("ext4")?.0;
    node.sh(
        "mkdir /var/lib/payroll; ln -s /bin/sleep /var/lib/rig/shipper
        echo hush-content >$(published data)/salaries
        TOKEN=hush-variable unshare -m sh -ec '. $LIBRARY; mount -o bind $(published data) /var/lib/payroll
            exec 3</var/lib/payroll/salaries; exec /var/lib/rig/shipper 7654321' &
        await grep -qx shipper /proc/$!/comm; unstage data",
    )?;
    Ok(node)
}

#[test]
fn a_capture_is_judged_as_its_node_is_with_no_root_and_no_node() -> Result<()> {
    let node = leaking()?;
    let capture = node.sh("unmoor-agent capture | tee /var/lib/capture.json")?;
    assert!(
        !capture.contains("hush") && !capture.contains("7654321"),
        "{capture}"
    );
    let live = node.inspect()?;
    assert_eq!(live.holder("data", "open-file")["process"], "shipper");
    let replayed = node.sh(&format!(
        "mount -t tmpfs none /sys; rm -r $UNMOOR_STATE_DIR
        env -i $(command -v setpriv) --reuid 65534 --regid 65534 --clear-groups \
            {AGENT_BINARY} inspect -o json --from /var/lib/capture.json"
    ))?;
    let replayed: serde_json::Value = serde_json::from_str(&replayed)?;
    for key in ["volumes", "unexplained_disks", "problems", "boot_id"] {
        assert_eq!(replayed[key], live.0[key]);
    }
    Ok(())
}

#[test]
fn a_redacted_capture_has_no_names_and_the_same_judgement() -> Result<()> {
    let node = leaking()?;
    let capture = node.sh("unmoor-agent capture --redact | tee /var/lib/capture.json")?;
    let boot_id = node.sh("cat /proc/sys/kernel/random/boot_id")?;
    for name in [
        "payroll",
        "salaries",
        "shipper",
        "vol-data",
        "digest",
        &boot_id[..8],
    ] {
        assert!(!capture.contains(name), "{name} is in {capture}");
    }
    let replayed: serde_json::Value =
        serde_json::from_str(&node.sh(&format!("{REPLAY} -o json"))?)?;
    let (volume, live) = (&replayed["volumes"][0], node.inspect()?);
    for key in ["state", "disks", "driver"] {
        assert_eq!(volume[key], live.volume("data")[key]);
    }
    assert_eq!(
        volume["holders"][0]["pid"],
        live.holder("data", "mount")["pid"]
    );
    let again = node.sh("unmoor-agent capture --redact")?;
    assert!(again.contains(volume["handle"].as_str().unwrap()));
    Ok(())
}

#[test]
fn a_file_that_is_no_capture_gives_one_line_that_names_the_cause() -> Result<()> {
    let node = Node::boot()?;
    let circle =
        r#"{"unmoor_capture":1,"mounts":[{}],"devices":[{"name":"dm-0","parents":["dm-0"]}]}"#;
    for (make, cause) in [
        ("true".into(), "cut short"),
        ("unmoor-agent capture | head -c 300".into(), "cut short"),
        ("unmoor-agent inspect -o json".into(), "did not write it"),
        (r#"echo '{"unmoor_capture":2}'"#.into(), "version 2"),
        (r#"echo '{"unmoor_capture":1}'"#.into(), "no mounts"),
        (format!("echo '{circle}'"), "dm-0 is built on itself"),
    ] {
        let make: String = make;
        node.sh(&format!("{make} >/var/lib/capture.json"))?;
        let (status, output) = node.attempt(REPLAY)?;
        assert_eq!((status, output.lines().count()), (2, 1), "{output}");
        assert!(
            output.contains("capture.json") && output.contains(cause),
            "{output}"
        );
    }
    Ok(())
}
