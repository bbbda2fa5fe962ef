//! `kubectl unmoor wait`, through the coordinator and without it.

use anyhow::Result;
use unmoor_tests::host::process::Process;

use crate::{
    autoscaler::drain,
    site::{HOLDER, Site, leak, run_daemon},
};

#[test]
fn wait_names_what_is_left_at_each_stage_and_ends_when_the_disk_has_gone() -> Result<()> {
    let site = Site::shared()?;
    let worker = site.hooked_worker("drained")?;
    let (volume, holder) = leak(&worker)?;
    run_daemon(&worker)?;
    let look = || anyhow::Ok(site.ask("wait node/drained --timeout 0s")?.exits(1));
    look()?.says(&["not cordoned", "Still to be drained: drained/db"]);

    site.plugin.script("kubectl cordon drained")?.exits(0);
    drain(&site.cluster.plane.api, &worker)?;
    worker.wait_until("the detach", || Ok(volume.attachment.is_gone()))?;
    // With no pod of the coordinator's to be found, this one asks the agent itself.
    let log = site.cluster.dir.join("wait.log");
    let waiting = Process::start(site.plugin.command("wait node/drained"), &log)?;
    look()?.says(&[
        "Timed out",
        "InUse",
        HOLDER,
        "stop that process",
        "Ignored PVC drained/data-logs-0",
    ]);
    let shown = site
        .plugin
        .on_terminal("wait drained --timeout 8s", "")?
        .exits(1);
    shown.says(&["1 of 2 volumes done"]);
    worker.wait_until("the holder's name", || {
        Ok(waiting.output().contains(HOLDER))
    })?;

    drop(holder);
    worker.wait_until("an idle disk", || {
        let report = site
            .ask("wait drained --timeout 0s -o json")?
            .exits(1)
            .json()?;
        Ok(report["volumes"][0]["state"] == "Attached")
    })?;
    worker.node.kill_agent();
    volume.finish_detach()?;
    look()?.says(&["Guest unknown"]);
    waiting.check_running()?;

    worker.start_agent()?;
    worker.wait_until("wait to end", || Ok(waiting.exit_status().is_some()))?;
    let (status, output) = (waiting.exit_status().unwrap(), waiting.output());
    assert!(
        status.success() && output.contains("no volume left to wait for"),
        "{output}"
    );
    site.ask("wait drained --cluster unmoor-system")?.exits(0);
    Ok(())
}

#[test]
fn wait_fails_at_once_if_it_has_nothing_to_ask() -> Result<()> {
    let site = Site::shared()?;
    for (words, cause) in [
        ("node/nowhere", "there is no Node nowhere"),
        (
            "node/nowhere --agent-daemon-set a/b",
            "install the chart unmoor-agent",
        ),
        ("node/nowhere --cluster a/b", "no running pod"),
    ] {
        site.plugin
            .run(&format!("wait {words}"))?
            .exits(1)
            .says(&[cause]);
    }
    (site.ask("wait nowhere")?.exits(1)).says(&["there is no Node nowhere"]);
    (site.ask("wait nowhere --cluster a/b")?.exits(1)).says(&["no coordinator watches"]);
    site.plugin
        .run("wait pod/a")?
        .exits(2)
        .says(&["expected node/NAME"]);
    Ok(())
}
