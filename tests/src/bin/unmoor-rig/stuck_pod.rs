//! The demo's third act: a pod that cannot move, while no Machine is being deleted.

use anyhow::{Result, ensure};
use serde_json::json;
use unmoor_tests::{
    binaries::built,
    host::process::command,
    kubernetes::{api::is_deleting, kinds::POD},
    node::Claim,
    world::{Voice, World},
};

const HOLDER: &str = "backup-agent";

pub fn play(world: &World) -> Result<()> {
    let (api, timeline) = (&world.workload.api, &world.timeline);
    let (old, new) = (world.machine("worker-3")?, world.machine("worker-7")?);
    let (old, new) = (old.node(), new.node());
    let claims = [Claim::provision(api, &world.namespace, "data-0")?];
    let pod = api.watched(POD, &world.namespace, "postgres-0")?;
    let schedule = |node: &str| {
        pod.create(json!({ "spec": {
            "nodeName": node,
            "containers": [{ "name": "app", "image": "app" }],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data-0" } }],
        }}))
    };
    let volume = old.start_pod(&schedule(old.name())?, &claims)?.remove(0);
    let holder = old.leak_mount(&volume, HOLDER)?;

    timeline.show();
    let line = format!("moves pod postgres-0 from {} to {}", old.name(), new.name());
    timeline.say(Voice::Operator, line);
    pod.delete()?;
    world.wait_until("the detach", || Ok(is_deleting(&volume.attachment.seen())))?;
    let next = schedule(new.name())?;
    let line = "asks for the detach, which hangs; the new pod stays Pending";
    timeline.say(Voice::Kubernetes, line);
    ask_why(world)?;

    timeline.say(Voice::Operator, format!("stops {HOLDER}"));
    drop(holder);
    new.start_pod(&next, &claims)?;
    timeline.hide();
    Ok(())
}

fn ask_why(world: &World) -> Result<()> {
    let words = format!(
        "why pod/postgres-0 -n {} --cluster {}",
        world.namespace,
        world.cluster_id()
    );
    let mut plugin = command(built("kubectl-unmoor")?);
    let address = world.coordinator.query_address.to_string();
    plugin.env("KUBECONFIG", &world.management.kubeconfig_file);
    plugin
        .env("UNMOOR_QUERY_ADDRESS", address)
        .env("COLUMNS", "98");
    let output = plugin.args(words.split(' ')).output()?;
    let answer = String::from_utf8(output.stdout)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let first = answer.split("\n\n").next().unwrap_or_default();
    ensure!(
        first.contains("cannot move") && first.contains(HOLDER),
        "the answer does not name {HOLDER}: {answer}{complaint}"
    );
    println!("\n  $ kubectl unmoor {words}");
    answer.lines().for_each(|line| println!("  {line}"));
    println!();
    Ok(())
}
