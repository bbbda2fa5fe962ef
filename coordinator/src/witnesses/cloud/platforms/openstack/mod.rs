//! OpenStack: the union of Nova's two lists of a server's volumes and of Cinder's attachments.

mod config;
mod keystone;
mod records;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use http::{Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use unmoor_core::model::{drivers::CINDER, text::sha256_hex};
use unmoor_proto::text::printable;

use self::{
    config::Config,
    keystone::Login,
    records::{AttachmentsReply, Listing, Record, ServerReply, VolumeReply},
};
use super::{
    NIL_UUID, PARALLEL_REQUESTS, Platform,
    http::Client,
    is_word,
    secret::Secret,
    session::{Failure, Session},
    uuid_of, word,
};
use crate::witnesses::cloud::witness::{Answer, Question, Unknown, Vm, Witness};

pub(super) const PLATFORM: Platform = Platform::new(
    "openstack",
    |secret| secret.has_any(&["clouds.yaml"]),
    |setup| Ok(Arc::new(OpenStack::new(setup.secret)?)),
);

/// The first with `delete_on_termination` on a server. From 2.69, a server in a cell that is down
/// comes back in part, where this one fails.
const NOVA_VERSION: &str = "2.3";
/// Nova's default `max_limit`. It cuts a longer list without saying so.
const MAX_LISTED: usize = 1000;

pub struct OpenStack {
    client: Client,
    config: Config,
    session: Session<Login>,
}

/// One region's services, with a token for them.
struct Region<'a> {
    client: &'a Client,
    login: &'a Login,
    name: &'a str,
    nova: String,
    cinder: Option<String>,
}

impl OpenStack {
    pub fn new(secret: Secret<'_>) -> Result<Self, Unknown> {
        let (config, trust) = config::read(secret)?;
        Ok(Self {
            client: Client::new(trust)?,
            config,
            session: Session::default(),
        })
    }

    async fn log_in(&self) -> Result<Login, Unknown> {
        Login::new(&self.client, &self.config).await
    }

    /// The regions in which a server may be. `named` is its providerID's, which is usually empty, and
    /// `seen` is where an earlier search found it. Never empty.
    fn regions<'a>(
        &'a self,
        login: &'a Login,
        named: &str,
        seen: &str,
    ) -> Result<Vec<Region<'a>>, Unknown> {
        let given = self.config.region.as_deref().unwrap_or_default();
        let wanted = [named, given, seen].into_iter().find(|it| !it.is_empty());
        let mut found = BTreeMap::new();
        for (name, nova) in login.endpoints("compute") {
            if wanted.is_none_or(|wanted| wanted == name) {
                found.entry(name).or_insert(nova);
            }
        }
        if found.is_empty() {
            return Err(Unknown::new(format!(
                "Keystone lists no {} compute endpoint in {}; check `interface` and `region_name`",
                word(&self.config.interface),
                printable(wanted.unwrap_or("any region"), 80)
            )));
        }
        let regions = found.into_iter().map(|(name, nova)| Region {
            client: &self.client,
            login,
            name,
            nova,
            cinder: (["volumev3", "block-storage"].into_iter())
                .flat_map(|kind| login.endpoints(kind))
                .find_map(|(region, url)| (region == name).then_some(url)),
        });
        Ok(regions.collect())
    }
}

/// Gardener writes `openstack:///REGION/ID`, and the cloud provider `openstack://REGION/ID`.
fn region_of(provider_id: &str) -> &str {
    let mut segments = provider_id.trim_start_matches("openstack://").rsplit('/');
    segments.nth(1).unwrap_or_default()
}

impl Region<'_> {
    /// `None` only if the service itself says "not found". A wrong URL gives a 404 as well.
    async fn get<T: DeserializeOwned>(
        &self,
        service: &'static str,
        url: String,
    ) -> Result<Option<T>, Failure> {
        let request = Request::get(url)
            .header("accept", "application/json")
            .header("x-auth-token", &self.login.token)
            .header("x-openstack-nova-api-version", NOVA_VERSION);
        let reply = self.client.send(service, request, String::new()).await?;
        let says_so = || {
            serde_json::from_str(&reply.body)
                .is_ok_and(|body: Value| body["itemNotFound"].is_object())
        };
        match reply.status {
            StatusCode::UNAUTHORIZED => Err(Failure::Expired(reply.unexpected())),
            StatusCode::NOT_FOUND if says_so() => Ok(None),
            _ => Ok(Some(reply.json()?)),
        }
    }

    async fn volume(&self, id: &str) -> Result<Record, Failure> {
        let Some(url) = self.cinder.as_ref().filter(|_| is_word(id)) else {
            return Ok(Record::NotAsked);
        };
        let reply = self
            .get::<VolumeReply>("Cinder", format!("{url}/volumes/{id}"))
            .await?;
        Ok(reply.map_or(Record::Missing, |reply| Record::Found(reply.volume)))
    }

    async fn answer(&self, id: &str, question: &Question) -> Result<Answer, Failure> {
        let (project, region) = (printable(&self.login.project, 80), printable(self.name, 80));
        let scope = format!("OpenStack project {project} in {region}");
        Ok(Answer::new(scope, CINDER, self.server(id, question).await?))
    }

    async fn server(&self, id: &str, question: &Question) -> Result<Option<Vm>, Failure> {
        let url = format!("{}/servers/{id}", self.nova);
        let Some(ServerReply { server }) = self.get("Nova", url.clone()).await? else {
            return Ok(None);
        };
        let power = server.power()?;
        let attachments = (self.get("Nova", url + "/os-volume_attachments").await?)
            .map(|reply: AttachmentsReply| reply.attachments)
            .filter(|attachments| attachments.len() < MAX_LISTED && server.id == id)
            .ok_or_else(|| Unknown::new("Nova sent an incomplete list of the server's volumes"))?;

        let mut volumes = BTreeMap::<&str, Listing>::new();
        for (_, handle) in question
            .volumes
            .iter()
            .filter(|(driver, _)| driver == CINDER)
        {
            volumes.entry(handle).or_default();
        }
        for mapping in &server.volumes {
            let listing = volumes.entry(&mapping.id).or_default();
            listing.listed = true;
            listing.delete_on_termination = mapping.delete_on_termination;
        }
        for attachment in &attachments {
            let listing = volumes.entry(&attachment.volume).or_default();
            listing.listed = true;
            listing.is_root = matches!(attachment.device.as_deref(), Some("/dev/vda" | "/dev/sda"));
        }
        let mut disks = Vec::new();
        let volumes: Vec<_> = volumes.into_iter().collect();
        for batch in volumes.chunks(PARALLEL_REQUESTS) {
            let records = try_join_all(batch.iter().map(|(volume, _)| self.volume(volume))).await?;
            for ((volume, nova), cinder) in batch.iter().zip(&records) {
                disks.extend(records::disk(volume, id, nova, cinder));
            }
        }
        Ok(Some(Vm {
            reference: printable(self.name, 80),
            power,
            disks,
        }))
    }
}

#[tonic::async_trait]
impl Witness for OpenStack {
    /// Only a call could tell an application credential's project, so each login counts as one.
    fn account(&self) -> String {
        let auth = &self.config.login["auth"];
        let credential = &auth["identity"]["application_credential"];
        let who = format!(
            "{}{}{}",
            auth["scope"], credential["id"], credential["name"]
        );
        format!("{} {}", self.config.tokens_url, sha256_hex(&who))
    }

    async fn check(&self, provider_id: &str) -> Result<(), Unknown> {
        let check = |login: Arc<Login>| async move {
            let region = self
                .regions(&login, region_of(provider_id), "")?
                .swap_remove(0);
            let servers = region.get::<Value>("Nova", format!("{}/servers?limit=1", region.nova));
            if !servers
                .await?
                .is_some_and(|list| list["servers"].is_array())
            {
                return Err(Unknown::new("the compute endpoint does not list servers").into());
            }
            region.volume(NIL_UUID).await.map(drop)
        };
        self.session.run(|| self.log_in(), check).await
    }

    async fn look(&self, question: &Question) -> Result<Answer, Unknown> {
        let id = &uuid_of(&question.provider_id)?;
        let named = region_of(&question.provider_id);
        let look = |login: Arc<Login>| async move {
            let regions = self.regions(&login, named, &question.reference)?;
            if let [only] = &regions[..] {
                return only.answer(id, question).await;
            }
            // A UUID is unique, so the region that has the server is the right one.
            let mut failure = None;
            for region in &regions {
                match region.answer(id, question).await {
                    Ok(answer) if answer.vm.is_some() => return Ok(answer),
                    Ok(_) => {}
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            Err(failure.unwrap_or_else(|| {
                Unknown::new("the server is in none of the cloud's regions").into()
            }))
        };
        self.session.run(|| self.log_in(), look).await
    }
}
