//! The management cluster, as the plugin reads it.

use std::{collections::BTreeMap, fmt, net::SocketAddr};

use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{
    Error, PART_OF,
    cli::{Connection, Reach},
};
use crate::{
    departure::Stored,
    k8s::{self, Api, Fields, Key, Kind, Mirrored, kubeconfig},
    machines::{Cluster, Dialect, Machine, Mode},
    names, one_line,
};

const PINS: [&str; 2] = [names::IDENTITY_ANNOTATION, names::SCOPE_ANNOTATION];

pub fn deployments() -> Kind {
    Kind::new("apps/v1", "Deployment", "deployments")
}

/// A Machine, with what the coordinator has no use for.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub machine: Machine,
    /// It is paused, or its Cluster is.
    pub paused: bool,
    /// The MachinePool that owns it.
    pub pool: Option<String>,
    /// The hooks and pins of Unmoor's that it carries.
    pub marks: Vec<String>,
}

impl Mirrored for Seen {
    fn from_object(object: &DynamicObject) -> Self {
        let machine = Machine::from_object(object);
        let paused = object
            .data
            .condition(machine.dialect.conditions(), "Paused");
        let pins = PINS
            .into_iter()
            .filter(|pin| object.annotations().contains_key(*pin));
        Self {
            paused: machine.paused || paused.text("/status") == "True",
            pool: (object.owner_references().iter())
                .find(|owner| owner.kind == "MachinePool")
                .map(|owner| owner.name.clone()),
            marks: (machine.hooks.iter().map(|(key, _)| key.clone()))
                .chain(pins.map(str::to_owned))
                .collect(),
            machine,
        }
    }
}

impl Seen {
    /// Its own Departure, never that of an earlier Machine with the same name.
    pub fn record<'a>(&self, records: &'a [Stored]) -> Option<&'a Stored> {
        (records.iter()).find(|record| record.spec.machine_uid == self.machine.uid)
    }
}

/// The part of a fleet that a command, or a coordinator, covers. `None` is no restriction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub namespace: Option<String>,
    pub filter: Option<String>,
}

impl Share {
    pub fn namespace(namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()),
            filter: None,
        }
    }

    #[must_use]
    pub fn unfiltered(&self) -> Self {
        Self {
            filter: None,
            ..self.clone()
        }
    }

    pub fn selector(&self) -> Option<String> {
        (self.filter.as_ref()).map(|value| format!("{}={value}", names::WATCH_FILTER_LABEL))
    }

    pub fn contains(&self, other: &Self) -> bool {
        (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.filter.is_none() || self.filter == other.filter)
    }

    pub fn admits(&self, key: &Key, labels: &BTreeMap<String, String>) -> bool {
        self.contains(&Self {
            namespace: Some(key.namespace.clone()),
            filter: labels.get(names::WATCH_FILTER_LABEL).cloned(),
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "namespace {namespace}")?,
            None => f.write_str("all namespaces")?,
        }
        (self.filter.iter()).try_for_each(|value| write!(f, " with watch filter {value}"))
    }
}

pub struct Fleet {
    pub api: Api,
    pub dialect: Dialect,
    pub namespace: String,
    pub query_address: Option<SocketAddr>,
    /// The flags that lead another command to the same cluster, each after a space.
    pub flags: String,
}

impl Fleet {
    pub async fn connect(connection: &Connection) -> Result<Self, Error> {
        let config = configure(connection).await?;
        let namespace = connection.namespace.as_ref();
        let file = connection.kubeconfig.iter();
        let file = file.map(|path| format!(" --kubeconfig {}", quoted(&path.to_string_lossy())));
        let context = (connection.context.iter()).map(|c| format!(" --context {}", quoted(c)));
        let namespace = namespace.unwrap_or(&config.default_namespace).clone();
        let api = Api::new(config).map_err(|e| kubeconfig::Error::Unusable(one_line(&e)))?;
        let found = connection.machine_api.discover(&api).await?;
        Ok(Self {
            namespace,
            api,
            dialect: found.unwrap_or(connection.machine_api.preferred()),
            query_address: connection.query_address,
            flags: file.chain(context).collect(),
        })
    }

    pub fn share(&self, reach: &Reach) -> Share {
        Share {
            namespace: (!reach.all_namespaces).then(|| self.namespace.clone()),
            filter: reach.watch_filter.clone(),
        }
    }

    /// Completes a name that was given with no namespace.
    pub fn locate(&self, key: &Key) -> Key {
        match key.namespace.as_str() {
            "" => Key::new(&self.namespace, &key.name),
            _ => key.clone(),
        }
    }

    async fn request(&self, kind: &Kind, share: &Share) -> Result<Vec<DynamicObject>, k8s::Error> {
        let params = ListParams {
            label_selector: share.selector(),
            ..ListParams::default()
        };
        let namespace = share.namespace.as_deref().unwrap_or_default();
        let mut objects = self.api.list(kind, namespace, &params).await?;
        objects.sort_by_cached_key(Key::of);
        Ok(objects)
    }

    /// Sorted. A kind that is not installed has no objects.
    pub async fn objects(
        &self,
        kind: &Kind,
        share: &Share,
    ) -> Result<Vec<DynamicObject>, k8s::Error> {
        match self.request(kind, share).await {
            Err(error) if error.code == 404 => Ok(Vec::new()),
            listed => listed,
        }
    }

    pub async fn list<T: Mirrored>(
        &self,
        kind: &Kind,
        share: &Share,
    ) -> Result<Vec<T>, k8s::Error> {
        let objects = self.objects(kind, share).await?;
        Ok(objects.iter().map(T::from_object).collect())
    }

    pub async fn clusters(&self, share: &Share) -> Result<Vec<Cluster>, k8s::Error> {
        self.list(&self.dialect.clusters(), share).await
    }

    pub async fn records(&self, share: &Share) -> Result<Vec<Stored>, k8s::Error> {
        self.list(&Stored::kind(), share).await
    }

    /// The ClusterResourceSets that ship the agent.
    pub async fn agent_sets(&self, share: &Share) -> Result<Vec<Key>, k8s::Error> {
        if self.dialect == Dialect::Gardener {
            return Ok(Vec::new());
        }
        let version = format!("addons.{}", self.dialect.api_version());
        let kind = Kind::new(&version, "ClusterResourceSet", "clusterresourcesets");
        let sets = self.objects(&kind, &share.unfiltered()).await?;
        Ok(sets
            .iter()
            .filter(|set| is_ours(set))
            .map(Key::of)
            .collect())
    }

    /// Unlike `list`, this takes a missing kind for the sign of a wrong context.
    pub async fn machines(&self, share: &Share) -> Result<Vec<Seen>, Error> {
        let objects = self
            .request(&self.dialect.machines(), share)
            .await
            .map_err(unserved)?;
        Ok(objects.iter().map(Seen::from_object).collect())
    }

    pub async fn machine(&self, key: &Key) -> Result<Option<Seen>, Error> {
        let object = self
            .api
            .get(&self.dialect.machines(), key)
            .await
            .map_err(unserved)?;
        Ok(object.as_ref().map(Seen::from_object))
    }
}

/// A seed has Namespaces that stand for no Cluster.
pub fn is_shoot(namespace: &Cluster, machines: &[Seen]) -> bool {
    namespace.mode != Mode::Off
        || machines
            .iter()
            .any(|it| it.machine.cluster == namespace.key)
}

/// Whether one of Unmoor's charts made it.
pub fn is_ours(object: &DynamicObject) -> bool {
    object
        .labels()
        .get(PART_OF.0)
        .is_some_and(|it| it == PART_OF.1)
}

fn unserved(error: k8s::Error) -> Error {
    match error.code {
        404 => Error::NoMachines,
        _ => error.into(),
    }
}

fn quoted(word: &str) -> String {
    if (word.chars()).all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// As in kubectl, and unlike in the coordinator, a pod's own ServiceAccount is the last resort.
async fn configure(connection: &Connection) -> Result<kube::Config, kubeconfig::Error> {
    let is_default = connection.kubeconfig.is_none()
        && connection.context.is_none()
        && std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty());
    let has_file = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    if is_default
        && !has_file
        && let Ok(config) = kube::Config::incluster()
    {
        return Ok(config);
    }
    let file =
        (connection.kubeconfig.as_ref()).map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let options = KubeConfigOptions {
        context: connection.context.clone(),
        ..KubeConfigOptions::default()
    };
    let file = file.map_err(|error| kubeconfig::describe(&error))?;
    if let Some(name) = &options.context
        && file.contexts.iter().all(|context| context.name != *name)
    {
        return Err(kubeconfig::Error::Unusable(format!(
            "it has no context {name:?}"
        )));
    }
    let config = kube::Config::from_custom_kubeconfig(file, &options).await;
    config.map_err(|error| kubeconfig::describe(&error))
}
