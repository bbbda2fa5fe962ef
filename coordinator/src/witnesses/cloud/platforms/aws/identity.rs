//! Who the witness is to AWS: a Secret's own keys, or a role that trusts the coordinator.

use std::path::PathBuf;

use clap::Args;
use unmoor_core::model::text::sha256_hex;

use super::{
    super::{
        http::{Client, base_url},
        is_word,
        secret::{Secret, invalid},
        xml::Element,
    },
    query::Service,
    sign::Keys,
};
use crate::witnesses::cloud::witness::Unknown;

const MAX_SESSION_NAME: usize = 64;

/// The coordinator's own identity. Only its operator sets this.
#[derive(Args, Clone, Debug, Default)]
pub struct WebIdentity {
    /// Let Secrets in NAMESPACE (or `*`) use this IAM role through the coordinator's web identity
    #[arg(long = "aws-role", env = "UNMOOR_AWS_ROLE", value_name = "NAMESPACE=ARN", value_delimiter = ',', value_parser = grant)]
    pub grants: Vec<(String, String)>,
    /// The token to present for --aws-role [default: $AWS_WEB_IDENTITY_TOKEN_FILE]
    #[arg(
        long = "aws-token-file",
        env = "UNMOOR_AWS_TOKEN_FILE",
        value_name = "FILE"
    )]
    pub token_file: Option<PathBuf>,
    /// Where --aws-role reaches both STS and EC2 [default: the region's own endpoints]
    #[arg(long = "aws-endpoint", env = "UNMOOR_AWS_ENDPOINT", value_name = "URL", value_parser = endpoint)]
    pub endpoint: Option<String>,
}

fn grant(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.trim().split_once('=');
    (parts.filter(|(namespace, role)| !namespace.is_empty() && role_account(role).is_some()))
        .map(|(namespace, role)| (namespace.into(), role.into()))
        .ok_or("expected NAMESPACE=arn:aws:iam::ACCOUNT:role/NAME")
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    base_url(text).ok_or("expected a URL")
}

fn role_account(arn: &str) -> Option<&str> {
    match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "iam", "", account, role] if role.starts_with("role/") => Some(account),
        _ => None,
    }
}

pub enum Identity {
    Keys(Keys),
    Role {
        arn: String,
        session_name: String,
        token_file: PathBuf,
    },
}

pub struct Login {
    pub keys: Keys,
    pub account: String,
}

impl Identity {
    pub fn new(secret: Secret<'_>, namespace: &str, web: &WebIdentity) -> Result<Self, Unknown> {
        let Some(arn) = secret.optional("roleARN")? else {
            return Ok(Self::Keys(Keys {
                id: secret.required("AccessKeyID")?,
                secret: secret.required("SecretAccessKey")?,
                token: secret.optional("SessionToken")?,
            }));
        };
        // The coordinator's token, and the keys that it buys, go only where its operator says.
        for key in ["endpoint", "ca.crt", "cacert", "thumbprint", "AccessKeyID"] {
            if secret.optional(key)?.is_some() {
                return Err(invalid(key, "cannot be used with `roleARN`"));
            }
        }
        // Every tenant's role trusts the same token, so a tenant could otherwise name another's.
        let granted =
            |(to, role): &(String, String)| (to == namespace || to == "*") && *role == arn;
        if !web.grants.iter().any(granted) {
            let problem =
                format!("names a role that no --aws-role grants to namespace {namespace}");
            return Err(invalid("roleARN", &problem));
        }
        let injected = || std::env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE").map(PathBuf::from);
        let token_file = web.token_file.clone().or_else(injected).ok_or_else(|| {
            invalid(
                "roleARN",
                "needs AWS_WEB_IDENTITY_TOKEN_FILE or --aws-token-file on the coordinator",
            )
        })?;
        let session_name = format!("unmoor.{namespace}");
        Ok(Self::Role {
            arn,
            session_name: session_name.chars().take(MAX_SESSION_NAME).collect(),
            token_file,
        })
    }

    /// Only a call could tell which account a key belongs to, so each key counts as one.
    pub fn account(&self) -> String {
        match self {
            Self::Keys(keys) => sha256_hex(&keys.id),
            Self::Role { arn, .. } => role_account(arn).unwrap_or(arn).into(),
        }
    }

    pub async fn log_in(&self, client: &Client, sts: &Service) -> Result<Login, Unknown> {
        let login = match self {
            Self::Keys(keys) => {
                let call = sts.call(client, Some(keys), "GetCallerIdentity", &[], |reply| {
                    Some(Login {
                        keys: keys.clone(),
                        account: reply.value("GetCallerIdentityResult/Account")?.into(),
                    })
                });
                call.await?
            }
            Self::Role {
                arn,
                session_name,
                token_file,
            } => {
                // Kubelet replaces the token before it expires.
                let token = std::fs::read_to_string(token_file).map_err(|error| {
                    Unknown::new(format!("cannot read the web identity token: {error}"))
                })?;
                let parameters = [
                    ("RoleArn", arn.as_str()),
                    ("RoleSessionName", session_name),
                    ("WebIdentityToken", token.trim()),
                ];
                let action = "AssumeRoleWithWebIdentity";
                let call = sts.call(client, None, action, &parameters, |reply| {
                    let issued = reply.at("AssumeRoleWithWebIdentityResult/Credentials")?;
                    let keys = Keys {
                        id: issued.value("AccessKeyId")?.into(),
                        secret: issued.value("SecretAccessKey")?.into(),
                        token: Some(issued.value("SessionToken")?.into()),
                    };
                    let account = self.account();
                    Some(Login { keys, account })
                });
                call.await?
            }
        };
        (login.filter(|login| is_word(&login.account)))
            .ok_or_else(|| Unknown::new("STS named no account"))
    }
}
