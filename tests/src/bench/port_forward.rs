//! Kubelet's part in a tunnel: the far end of the API server's port-forward.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use http::{HeaderValue, header::SEC_WEBSOCKET_PROTOCOL};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    accept_hdr_async,
    tungstenite::{
        Message,
        handshake::server::{Request, Response},
    },
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    faults::serve,
    host::{free_address, pki::ServingCertificate},
    node::Node,
};

/// The coordinator's default `--tunnel-port`.
const PORT: u16 = 9556;
const DATA: u8 = 0;
const ERRORS: u8 = 1;

/// Joins every port-forward to one node's pods to `agent`, until it is dropped.
pub struct PortForward {
    pub agent: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl PortForward {
    pub fn start(node: &Node, certificate: &ServingCertificate) -> Result<Self> {
        let chain = vec![CertificateDer::from_pem_file(&certificate.cert_file)?];
        let key = PrivateKeyDer::from_pem_file(&certificate.key_file)?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(chain, key)?));
        let (kubelet, agent) = (free_address()?, free_address()?);
        let task = serve(kubelet, move |socket| {
            let tls = tls.clone();
            // The coordinator says why a tunnel failed.
            async move { drop(carry(socket, &tls, agent).await) }
        })?;
        node.object.patch_status(&json!({
            "addresses": [{ "type": "InternalIP", "address": kubelet.ip() }],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": kubelet.port() } },
        }))?;
        Ok(Self { agent, _task: task })
    }
}

/// Each WebSocket message starts with its channel, and each channel with the port.
async fn carry(socket: TcpStream, tls: &TlsAcceptor, agent: SocketAddr) -> Result<()> {
    #[allow(clippy::result_large_err)]
    let agree = |_: &Request, mut response: Response| {
        let protocol = HeaderValue::from_static("v4.channel.k8s.io");
        (response.headers_mut()).insert(SEC_WEBSOCKET_PROTOCOL, protocol);
        Ok(response)
    };
    let mut upstream = accept_hdr_async(tls.accept(socket).await?, agree).await?;
    let frame = |channel, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERRORS] {
        upstream.send(frame(channel, &PORT.to_le_bytes())).await?;
    }
    let mut agent = TcpStream::connect(agent).await?;
    agent.set_nodelay(true)?;
    let mut buffer = vec![0; 32 * 1024];
    loop {
        tokio::select! {
            message = upstream.next() => {
                if let Message::Binary(bytes) = message.context("closed")??
                    && let [DATA, data @ ..] = &bytes[..]
                {
                    agent.write_all(data).await?;
                }
            }
            length = agent.read(&mut buffer) => match length? {
                0 => return Ok(upstream.close(None).await?),
                length => upstream.send(frame(DATA, &buffer[..length])).await?,
            },
        }
    }
}
