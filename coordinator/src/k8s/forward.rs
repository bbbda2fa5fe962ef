//! A connection to a port on a pod's loopback, through the API server and kubelet.

use kube::api::Portforwarder;
use tokio::io::DuplexStream;

/// Dropping it closes the connection.
pub struct Forward {
    forwarder: Portforwarder,
    port: u16,
}

impl Forward {
    pub(super) fn new(forwarder: Portforwarder, port: u16) -> Self {
        Self { forwarder, port }
    }

    /// `Some` the first time.
    pub fn take_stream(&mut self) -> Option<DuplexStream> {
        self.forwarder.take_stream(self.port)
    }

    /// Waits for the connection to end, and says how: `was closed` or `failed: …`.
    pub async fn broken(&mut self) -> String {
        let error = match self.forwarder.take_error(self.port) {
            Some(error) => error.await,
            None => None,
        };
        error.map_or("was closed".into(), |cause| format!("failed: {cause}"))
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}
