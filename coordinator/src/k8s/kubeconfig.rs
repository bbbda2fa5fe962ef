//! Clients from kubeconfigs: the operator's own file, and workload clusters' Secrets.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::Api;
use crate::one_line;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Read(#[from] std::io::Error),
    /// The parser's own message quotes the text, which holds credentials.
    #[error("it is not a valid kubeconfig{0}")]
    Parse(String),
    #[error("it uses `{0}`, which runs a command or reads a file; use inline credentials")]
    NotInline(&'static str),
    #[error("{0}")]
    Unusable(String),
}

/// The management cluster: the given file, else `KUBECONFIG`, `~/.kube/config` or the pod's own
/// ServiceAccount.
pub async fn management(path: Option<&Path>) -> Result<Api, Error> {
    Api::keeping_time(management_config(path).await?).map_err(|error| unusable(&error))
}

async fn management_config(path: Option<&Path>) -> Result<kube::Config, Error> {
    if let Some(path) = path {
        parse(&std::fs::read(path)?)?;
        // Read by path, so that relative paths inside it resolve.
        return resolve(Kubeconfig::read_from(path).map_err(|e| describe(&e))?).await;
    }
    match (Kubeconfig::from_env(), kube::Config::incluster()) {
        (Ok(Some(kubeconfig)), _) => resolve(kubeconfig).await,
        (Err(error), _) => Err(describe(&error)),
        (Ok(None), Ok(config)) => Ok(config),
        (Ok(None), Err(_)) => resolve(Kubeconfig::read().map_err(|e| describe(&e))?).await,
    }
}

/// A workload cluster. Whoever can write its Secret must not gain the coordinator's files or shell.
pub async fn workload(bytes: &[u8]) -> Result<Api, Error> {
    let kubeconfig = parse(bytes)?;
    let users = (kubeconfig.auth_infos.iter()).filter_map(|named| named.auth_info.as_ref());
    let clusters = (kubeconfig.clusters.iter()).filter_map(|named| named.cluster.as_ref());
    let forbidden = users
        .flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        })
        .chain(clusters.map(|c| ("certificate-authority", c.certificate_authority.is_some())))
        .find(|(_, used)| *used);
    match forbidden {
        Some((field, _)) => Err(Error::NotInline(field)),
        None => Api::new(resolve(kubeconfig).await?).map_err(|error| unusable(&error)),
    }
}

fn parse(bytes: &[u8]) -> Result<Kubeconfig, Error> {
    let text = std::str::from_utf8(bytes).map_err(|_| Error::Parse(" (not UTF-8)".into()))?;
    Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}')).map_err(|error| describe(&error))
}

async fn resolve(kubeconfig: Kubeconfig) -> Result<kube::Config, Error> {
    let options = KubeConfigOptions::default();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
    config.map_err(|error| describe(&error))
}

fn unusable(error: &kube::Error) -> Error {
    Error::Unusable(one_line(error))
}

pub fn describe(error: &KubeconfigError) -> Error {
    match error {
        KubeconfigError::Parse(error) => Error::Parse(
            (error.location())
                .map(|at| format!(" (line {})", at.line()))
                .unwrap_or_default(),
        ),
        other => Error::Unusable(one_line(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::workload;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: c\n\
             contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n"
        )
    }

    async fn refusal(text: &str) -> String {
        workload(text.as_bytes()).await.err().unwrap().to_string()
    }

    #[tokio::test]
    async fn a_secret_cannot_run_commands_or_read_files() {
        for (cluster, user, field) in [
            ("", "exec: {command: /bin/true}", "`exec`"),
            ("", "auth-provider: {name: gcp}", "`auth-provider`"),
            ("", "tokenFile: /token", "`tokenFile`"),
            ("", "client-certificate: /crt", "`client-certificate`"),
            ("", "client-key: /key", "`client-key`"),
            ("certificate-authority: /ca", "", "`certificate-authority`"),
        ] {
            let error = refusal(&kubeconfig(cluster, user)).await;
            assert!(error.contains(field), "{error}");
        }
    }

    #[tokio::test]
    async fn inline_credentials_are_accepted_however_the_file_was_saved() {
        let text = kubeconfig("insecure-skip-tls-verify: true", "token: t");
        for text in [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text] {
            assert!(workload(text.as_bytes()).await.is_ok(), "{text:?}");
        }
    }

    #[tokio::test]
    async fn a_parse_error_gives_the_line_and_quotes_nothing() {
        let error = refusal("kind: Config\nusers: hunter2\n").await;
        assert_eq!(error, "it is not a valid kubeconfig (line 2)");
    }
}
