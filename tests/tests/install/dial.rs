//! Dial mode's part of the life of a release, with the agent's chart as a release of its own.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    host::{pki::ServingCertificate, process::read_log, scratch},
    kubernetes::{
        api::is_deleting,
        kinds::{POD, SECRET},
    },
};

use crate::{
    helm::AGENT,
    site::{FLEET, RELEASE, Site},
};

const HOST: &str = "unmoor.rig.test";

pub struct Dial {
    ca: String,
}

impl Dial {
    /// Stores a certificate, and sets the coordinator's values to serve it.
    pub fn enable(site: &Site, values: &mut Value) -> Result<Self> {
        let certificate = ServingCertificate::with_names(&scratch::directory("dial")?, &[HOST])?;
        site.api.object(SECRET, RELEASE, "serving").create(json!({
            "type": "kubernetes.io/tls",
            "stringData": {
                "tls.crt": read_log(&certificate.cert_file),
                "tls.key": read_log(&certificate.key_file),
            },
        }))?;
        values["dial"] = json!({
            "enabled": true,
            "service": { "type": "ClusterIP" },
            "tls": { "secretName": "serving" },
        });
        Ok(Self { ca: certificate.ca })
    }

    pub fn an_agent_from_its_own_chart_dials_in(&self, site: &Site) -> Result<()> {
        // With no kube-proxy the agent dials a pod, which must be the leader.
        site.kubectl(&format!(
            "scale -n {RELEASE} deployment/unmoor-coordinator --replicas=1"
        ))?;
        site.kubectl("delete -n unmoor-system daemonset,serviceaccount unmoor-agent")?;
        let mut pods = Vec::new();
        site.wait("one coordinator is left", || {
            pods = site.api.list(POD, RELEASE)?;
            pods.retain(|pod| !is_deleting(pod));
            Ok(pods.len() == 1)
        })?;
        let values = json!({
            "global.imageRegistry": "localhost",
            "namespace.create": false,
            "podLabels": { "mode": "dial" },
            "hostAliases": [{ "ip": pods[0]["status"]["podIP"], "hostnames": [HOST] }],
            "dial": { "coordinator": format!("https://{HOST}:9555"), "cluster": format!("{FLEET}/prod"), "ca": self.ca },
        });
        site.helm(&format!("install agent {AGENT} -n kube-system"), &values)?;
        // It logs this once the coordinator has accepted its token.
        site.wait("the agent has dialled in", || {
            let log = site.kubectl("logs -n unmoor-system --selector=mode=dial --tail=-1");
            Ok(log.is_ok_and(|log| log.contains("reporting to the coordinator")))
        })
    }
}
