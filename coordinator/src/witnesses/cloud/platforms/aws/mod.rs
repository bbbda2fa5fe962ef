//! AWS: an instance's block device mappings, and the volumes that name it.

mod ec2;
mod identity;
mod query;
mod sign;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use unmoor_core::model::drivers::EBS;

pub use identity::WebIdentity;

use self::{
    ec2::Attachment,
    identity::{Identity, Login},
    query::Service,
};
use super::{
    http::{Client, base_url},
    is_word,
    secret::{Secret, invalid},
    session::{Failure, Session},
    tls::Trust,
    word,
    xml::Element,
};
use crate::witnesses::cloud::witness::{Answer, Question, Unknown, Witness};

/// EC2's reads are eventually consistent.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const MAX_PAGES: usize = 20;
const NO_INSTANCE: &str = "i-00000000000000000";

pub struct Aws {
    client: Client,
    ec2: Service,
    sts: Service,
    identity: Identity,
    session: Session<Login>,
}

impl Aws {
    pub fn new(secret: Secret<'_>, namespace: &str, web: &WebIdentity) -> Result<Self, Unknown> {
        let identity = Identity::new(secret, namespace, web)?;
        let region = secret.required("region")?;
        if !is_region(&region) {
            return Err(invalid("region", "is not a region such as eu-west-1"));
        }
        let endpoint = match (&identity, secret.optional("endpoint")?) {
            (Identity::Role { .. }, _) => web.endpoint.clone(),
            (_, Some(url)) => {
                Some(base_url(&url).ok_or_else(|| invalid("endpoint", "is not a URL"))?)
            }
            (_, None) => None,
        };
        let service = |name: &'static str, version| Service {
            name,
            version,
            url: (endpoint.clone()).unwrap_or_else(|| regional_url(name, &region)),
            region: region.clone(),
        };
        Ok(Self {
            client: Client::new(Trust::from_secret(secret, false)?)?,
            ec2: service("EC2", "2016-11-15"),
            sts: service("STS", "2011-06-15"),
            identity,
            session: Session::default(),
        })
    }

    async fn log_in(&self) -> Result<Login, Unknown> {
        self.identity.log_in(&self.client, &self.sts).await
    }

    fn instance_id<'a>(&self, provider_id: &'a str) -> Result<&'a str, Unknown> {
        let mut segments = provider_id.trim_start_matches("aws://").rsplit('/');
        let id = (segments
            .next()
            .filter(|id| id.starts_with("i-") && is_word(id)))
        .ok_or_else(|| Unknown::new("the Machine's providerID does not end in an instance ID"))?;
        let (zone, region) = (segments.next().unwrap_or_default(), &self.ec2.region);
        if !zone.is_empty() && !zone.starts_with(region) {
            let problem = format!("is {region}, but the instance is in {}", word(zone));
            return Err(invalid("region", &problem));
        }
        Ok(id)
    }

    async fn volumes(&self, login: &Login, id: &str) -> Result<Vec<Attachment>, Failure> {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let mut parameters = vec![
                ("Filter.1.Name", "attachment.instance-id"),
                ("Filter.1.Value.1", id),
            ];
            parameters.extend(token.as_deref().map(|token| ("NextToken", token)));
            let (action, parameters) = ("DescribeVolumes", &parameters);
            let page = (self.ec2).call(
                &self.client,
                Some(&login.keys),
                action,
                parameters,
                |reply| ec2::read_volumes(reply, id),
            );
            let Some((attachments, next)) = page.await? else {
                break;
            };
            all.extend(attachments);
            token = next;
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(Unknown::new("EC2's list of volumes does not end").into())
    }
}

#[tonic::async_trait]
impl Witness for Aws {
    fn account(&self) -> String {
        format!("{} {}", self.ec2.url, self.identity.account())
    }

    fn settling_time(&self) -> Duration {
        SETTLING_TIME
    }

    /// Makes both of a look's calls, to prove both permissions.
    async fn check(&self) -> Result<(), Unknown> {
        let check = |login: Arc<Login>| async move {
            let filter = [
                ("Filter.1.Name", "instance-id"),
                ("Filter.1.Value.1", NO_INSTANCE),
            ];
            let (action, parameters) = ("DescribeInstances", &filter);
            let instances = (self.ec2).call(
                &self.client,
                Some(&login.keys),
                action,
                parameters,
                |reply| reply.at("reservationSet").map(drop),
            );
            instances.await?;
            self.volumes(&login, NO_INSTANCE).await.map(drop)
        };
        self.session.run(|| self.log_in(), check).await
    }

    async fn look(&self, question: &Question) -> Result<Answer, Unknown> {
        let id = self.instance_id(&question.provider_id)?;
        let look = |login: Arc<Login>| async move {
            let (action, parameters) = ("DescribeInstances", &[("InstanceId.1", id)]);
            let instance = (self.ec2).call(
                &self.client,
                Some(&login.keys),
                action,
                parameters,
                |reply| ec2::read_instance(reply, id),
            );
            Ok(Answer {
                vm: ec2::combine(instance.await?, &self.volumes(&login, id).await?)?,
                scope: format!("AWS account {} in {}", login.account, self.ec2.region),
                drivers: vec![EBS.into()],
            })
        };
        self.session.run(|| self.log_in(), look).await
    }
}

/// The region becomes part of a host name. `sts.s3.amazonaws.com` would be somebody's bucket.
fn is_region(text: &str) -> bool {
    let only =
        |part: &str, test: fn(&u8) -> bool| !part.is_empty() && part.as_bytes().iter().all(test);
    text.rsplit_once('-').is_some_and(|(words, number)| {
        only(number, u8::is_ascii_digit)
            && words.contains('-')
            && (words.split('-')).all(|word| only(word, u8::is_ascii_lowercase))
    })
}

fn regional_url(service: &str, region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://{}.{region}.{domain}", service.to_ascii_lowercase())
}
