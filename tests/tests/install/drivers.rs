//! The value `drivers`, from the charts to the file that each program reads.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use unmoor_proto::drivers::Profiles;
use unmoor_tests::kubernetes::{
    Management,
    api::{items, text},
    kinds::{DAEMON_SET, DEPLOYMENT},
};

use crate::{
    helm::{AGENT, COORDINATOR, Objects},
    read,
};

/// What kubelet would put in the file that the container's flag or variable names.
fn mounted_file(template: &Value) -> Option<&str> {
    let container = &template["spec"]["containers"][0];
    let by_flag = (items(&container["args"]).iter())
        .find_map(|argument| text(argument).strip_prefix("--driver-profiles="));
    let by_variable = (items(&container["env"]).iter())
        .find(|it| it["name"] == "UNMOOR_DRIVER_PROFILES")
        .map(|it| text(&it["value"]));
    let (directory, file) = by_flag.or(by_variable)?.rsplit_once('/')?;
    let with = |list, key, value: &Value| items(list).iter().find(|it| it[key] == *value);
    let mount = with(&container["volumeMounts"], "mountPath", &directory.into())?;
    let volume = with(&template["spec"]["volumes"], "name", &mount["name"])?;
    let item = with(&volume["downwardAPI"]["items"], "path", &file.into())?;
    let key = text(&item["fieldRef"]["fieldPath"]).strip_prefix("metadata.annotations['")?;
    template["metadata"]["annotations"][key.strip_suffix("']")?].as_str()
}

/// The coordinator's Deployment, the DaemonSet that it ships, and that of the agent's own chart.
fn workloads(values: &Value) -> Result<[Value; 3]> {
    let release = Objects::render(COORDINATOR, values)?;
    let shipped = &release.get("ConfigMap", "unmoor-agent")?["data"]["objects.yaml"];
    let (shipped, own) = (
        Objects::parse(text(shipped))?,
        Objects::render(AGENT, values)?,
    );
    Ok([
        release.get("Deployment", "unmoor-coordinator")?.clone(),
        shipped.get("DaemonSet", "unmoor-agent")?.clone(),
        own.get("DaemonSet", "unmoor-agent")?.clone(),
    ])
}

#[test]
fn drivers_reach_every_pod_through_its_template() -> Result<()> {
    let built_in: Value = serde_saphyr::from_str(&read("proto/drivers.yaml")?)?;
    let mut drivers = items(&built_in["drivers"]).to_vec();
    drivers.push(json!({
        "name": "*.[a-z]xample",
        "deviceStays": true,
        "note": "it's \"odd\": {{ x }} <&> é\n---\n# $(HOME)",
    }));
    let values = json!({ "drivers": drivers, "podAnnotations": { "team": "storage" } });
    let api = &Management::shared()?.plane.api;
    for (index, mut workload) in workloads(&values)?.into_iter().enumerate() {
        let template = &workload["spec"]["template"];
        let file = mounted_file(template).with_context(|| format!("no file in {template:#}"))?;
        assert_eq!(
            serde_json::from_str::<Value>(file)?["drivers"],
            json!(drivers)
        );
        assert!(Profiles::parse("", file)?.of("a.example", "").device_stays);

        let kind = [DEPLOYMENT, DAEMON_SET, DAEMON_SET][index];
        workload["metadata"] = json!({});
        workload["spec"]["template"]["spec"]["nodeSelector"] = json!({ "nowhere": "true" });
        (api.object(kind, "default", &format!("profiled-{index}"))).create(workload)?;
    }
    for workload in workloads(&json!({}))? {
        assert!(!workload.to_string().contains("driver"), "{workload:#}");
    }
    Ok(())
}

#[test]
fn what_would_stop_the_programs_fails_in_helm() {
    let handles = |handle: Value| json!([{ "name": "a", "handles": [handle] }]);
    for (drivers, cause) in [
        (json!([{ "title": "A" }]), "name"),
        (json!([{ "name": "" }]), "name"),
        (json!([{ "name": "a b" }]), "name"),
        (json!([{ "name": "a[b" }]), "name"),
        (json!([{ "name": "a**" }]), "name"),
        (json!([{ "name": "a" }, { "name": "a" }]), "name a twice"),
        (json!([{ "name": "a", "diesWithVm": true }]), "diesWithVm"),
        (json!([{ "name": "a", "mountStays": "true" }]), "mountStays"),
        (json!([{ "name": "a", "clues": ["serial"] }]), "clues"),
        (json!([{ "name": "a", "clues": [{ "key": "k" }] }]), "clues"),
        (handles(json!({ "match": "x" })), "handles"),
        (
            handles(json!({ "match": "[!]", "mountStays": true })),
            "match",
        ),
    ] {
        assert!(Profiles::parse("", &drivers.to_string()).is_err());
        for chart in [COORDINATOR, AGENT] {
            let error = Objects::render(chart, &json!({ "drivers": drivers })).expect_err(cause);
            let error = error.to_string();
            let complaint = error.rsplit_once("from [").map_or("", |(before, _)| before);
            assert!(complaint.contains(cause), "{drivers}: {error}");
        }
    }
    let apart = json!({ "agent.drivers": [{ "name": "a" }] });
    let error = Objects::render(COORDINATOR, &apart).expect_err("agent.drivers");
    assert!(error.to_string().contains("set drivers, not"), "{error}");
}
