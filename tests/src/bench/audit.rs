//! The coordinator's requests, as the API server's own audit log tells them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader, Seek},
    ops::Range,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{gauge::real, report::Figures};
use crate::{host::lock, kubernetes::api::text};

pub const FLAGS: [&str; 3] = [
    "--audit-policy-file=audit.json",
    "--audit-log-path=audit.log",
    "--audit-log-maxsize=100000",
];

pub struct Audit {
    log: PathBuf,
    read_up_to: Mutex<u64>,
}

pub struct Request {
    verb: String,
    resource: String,
    has_selector: bool,
    /// From its arrival until its answer, or the start of that for a watch.
    pub time: Range<Timestamp>,
}

impl Audit {
    /// Has an API server that starts in `dir` with [`FLAGS`] log this user's requests.
    pub fn prepare(dir: &Path, user: &str) -> Result<Self> {
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{ "level": "Metadata", "users": [user] }],
        });
        fs::write(dir.join("audit.json"), policy.to_string())?;
        Ok(Self {
            log: dir.join("audit.log"),
            read_up_to: Mutex::default(),
        })
    }

    /// Passes over the requests so far.
    pub fn skip(&self) -> Result<()> {
        *lock(&self.read_up_to) = self.log.metadata()?.len();
        Ok(())
    }

    /// The requests since the last call of this or of [`Self::skip`].
    pub fn take(&self) -> Result<Vec<Request>> {
        let mut offset = lock(&self.read_up_to);
        let mut log = BufReader::new(File::open(&self.log)?);
        log.seek(std::io::SeekFrom::Start(*offset))?;
        let (mut requests, mut line) = (Vec::new(), String::new());
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            *offset += line.len() as u64;
            // `skip` may have stopped within a line.
            if line.starts_with(r#"{"kind":"Event""#) {
                requests.extend(Request::parse(&serde_json::from_str(&line)?)?);
            }
            line.clear();
        }
        Ok(requests)
    }
}

impl Request {
    fn parse(event: &Value) -> Result<Option<Self>> {
        let (uri, object) = (text(&event["requestURI"]), &event["objectRef"]);
        // Cluster API reads the same kubeconfig Secret. Go clients name their platform.
        let is_cluster_api = text(&event["userAgent"]).contains("(linux/");
        // These are logged when they start, and again when they end.
        let is_long = event["verb"] == "watch" || object["subresource"] == "portforward";
        if is_cluster_api || (is_long && event["stage"] == "ResponseComplete") {
            return Ok(None);
        }
        let resource = match (text(&object["resource"]), text(&object["subresource"])) {
            ("", _) => "discovery".into(),
            (resource, "") => resource.into(),
            (resource, part) => format!("{resource}/{part}"),
        };
        let time = |field: &str| text(&event[field]).parse::<Timestamp>();
        Ok(Some(Self {
            verb: text(&event["verb"]).into(),
            resource,
            has_selector: uri.contains("Selector="),
            time: time("requestReceivedTimestamp")?..time("stageTimestamp")?,
        }))
    }

    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "get" | "list" | "watch")
    }

    pub fn is_lease(&self) -> bool {
        self.resource == "leases"
    }

    /// Whether it lists every VolumeAttachment or Pod.
    pub fn is_sweep(&self) -> bool {
        let is_numerous = matches!(&*self.resource, "pods" | "volumeattachments");
        self.verb == "list" && is_numerous && !self.has_selector
    }
}

/// How many requests, the Lease's aside, pass a test.
pub fn count(requests: &[Request], test: impl Fn(&Request) -> bool) -> f64 {
    real(requests.iter().filter(|r| !r.is_lease() && test(r)).count())
}

/// Puts down the requests for each of some Machines: in all, and by verb and resource.
pub fn itemise(figures: &mut Figures, prefix: &str, requests: &[Request], machines: usize) {
    let each = |number| number / real(machines);
    figures.put(
        format!("{prefix}_requests"),
        each(count(requests, |_| true)),
    );
    figures.put(
        format!("{prefix}_writes"),
        each(count(requests, Request::is_write)),
    );
    figures.put(
        format!("{prefix}_full_lists"),
        count(requests, Request::is_sweep),
    );
    let mut kinds = BTreeMap::<_, usize>::new();
    for request in requests.iter().filter(|request| !request.is_lease()) {
        *kinds.entry((&request.verb, &request.resource)).or_default() += 1;
    }
    for ((verb, resource), number) in kinds {
        figures.put(
            format!("{prefix}_requests.{verb}.{resource}"),
            each(real(number)),
        );
    }
}
