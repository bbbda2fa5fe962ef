//! A TCP proxy between agents and the coordinator. TLS passes through it untouched.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use tokio::{io::copy_bidirectional, net::TcpStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Fault, Injector, serve};
use crate::host::lock;

/// Each fault strikes the connections that are open at that moment. Later ones work.
pub struct StreamProxy {
    switches: Arc<Mutex<Switches>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Switches {
    cut: CancellationToken,
    swallow: CancellationToken,
}

impl StreamProxy {
    pub(super) fn start(from: SocketAddr, to: SocketAddr, faults: Arc<Injector>) -> Result<Self> {
        let switches = Arc::new(Mutex::new(Switches::default()));
        let shared = switches.clone();
        let task = serve(from, move |agent| {
            carry(agent, to, lock(&shared).clone(), faults.clone())
        })?;
        Ok(Self {
            switches,
            _task: task,
        })
    }

    /// Closes every connection, black-holed ones too.
    pub fn cut(&self) {
        std::mem::take(&mut lock(&self.switches).cut).cancel();
    }

    /// Makes every connection carry nothing more, not even word that one end has closed it.
    pub fn black_hole(&self) {
        std::mem::take(&mut lock(&self.switches).swallow).cancel();
    }
}

async fn carry(mut agent: TcpStream, to: SocketAddr, switches: Switches, faults: Arc<Injector>) {
    let Ok(mut coordinator) = TcpStream::connect(to).await else {
        return;
    };
    coordinator.set_nodelay(true).ok();
    tokio::select! {
        biased;
        () = switches.swallow.cancelled() => {
            faults.count(Fault::BlackHole, 1);
            switches.cut.cancelled().await;
        }
        () = switches.cut.cancelled() => faults.count(Fault::CutStream, 1),
        _ = copy_bidirectional(&mut agent, &mut coordinator) => {}
    }
}
