//! A coordinator that cannot start says why in one line.

use std::{fs, net::TcpListener, path::Path};

use anyhow::Result;
use unmoor_tests::{
    host::{free_address, process::Process, scratch, wait::wait_for},
    kubernetes::{Management, install_cluster_api_crds, spare_workload_cluster},
    unmoor::Coordinator,
};

use crate::assert_mentions;

/// Runs a coordinator with one flag changed, and returns its complaint.
fn complaint(
    case: &str,
    flag: &str,
    value: impl FnOnce(&Path) -> Result<String>,
) -> Result<String> {
    let dir = scratch::directory(case)?;
    let coordinator = Coordinator::new(&dir, &Management::shared()?.plane.kubeconfig_file, case)?;
    let command = coordinator.command(&[(flag, &value(&dir)?)])?;
    let process = Process::start(command, &dir.join("output"))?;
    let status = wait_for("the coordinator to give up", || Ok(process.exit_status()))?;
    let output = process.output();
    assert_eq!(status.code(), Some(1), "{output}");
    assert_eq!(output.lines().count(), 1, "{output}");
    Ok(output)
}

/// Checks that a missing file and one full of nonsense are both named.
fn assert_bad_file_is_named(flag: &str) -> Result<()> {
    for (name, exists) in [("missing-file", false), ("garbled-file", true)] {
        let line = complaint(&format!("{name}{flag}"), flag, |dir| {
            let file = dir.join("input").with_extension(name);
            if exists {
                fs::write(&file, "{ nonsense\nover two lines\n")?;
            }
            Ok(file.display().to_string())
        })?;
        assert_mentions(&line, &[&format!("input.{name}")]);
    }
    Ok(())
}

#[test]
fn a_missing_crd_is_named() -> Result<()> {
    let bare = spare_workload_cluster()?;
    let run = |case| {
        complaint(case, "--kubeconfig", |_| {
            Ok(bare.kubeconfig_file.display().to_string())
        })
    };
    assert_mentions(&run("no-crds")?, &["CRD", "cluster.x-k8s.io"]);
    install_cluster_api_crds(&bare.api)?;
    assert_mentions(
        &run("no-departures")?,
        &["CRD", "departures", "unmoor-coordinator crd"],
    );
    Ok(())
}

#[test]
fn a_bad_kubeconfig_is_named() -> Result<()> {
    assert_bad_file_is_named("--kubeconfig")
}

#[test]
fn an_unreadable_certificate_or_key_is_named() -> Result<()> {
    assert_bad_file_is_named("--tls-cert")?;
    assert_bad_file_is_named("--tls-key")
}

#[test]
fn a_taken_port_is_named() -> Result<()> {
    let taken = TcpListener::bind(free_address()?)?;
    let address = taken.local_addr()?.to_string();
    for flag in ["--listen", "--query-listen", "--metrics-listen"] {
        let line = complaint(&format!("taken{flag}"), flag, |_| Ok(address.clone()))?;
        assert_mentions(&line, &[&address, "in use"]);
    }
    Ok(())
}
