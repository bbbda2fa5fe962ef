//! What the rig takes from the machine it runs on: processes, ports, files and time.

pub mod pki;
pub mod process;
pub mod scratch;
pub mod wait;

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use tokio::runtime::{Builder, Runtime};

/// The runtime behind the rig's blocking API.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    runtime.expect("starting tokio")
});

/// Locks a mutex even if a failed test poisoned it, so that clean-up and other tests go on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A free loopback address. Its port is below the ephemeral range, so no outgoing connection takes
/// it before its server starts, or while that restarts.
pub fn free_address() -> Result<SocketAddr> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    (0..1000)
        .map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(10_000..32_000))))
        .find(|address| lock(&GIVEN).insert(address.port()) && is_free(*address))
        .context("no free port on loopback")
}

fn is_free(address: SocketAddr) -> bool {
    TcpListener::bind(address).is_ok()
}

/// The body of a plain HTTP reply. Any status but 200 is an error.
pub fn http_get(address: SocketAddr, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(wait::DEADLINE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("not an HTTP reply")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "GET {path}: {reply}");
    Ok(body.into())
}

/// Random hexadecimal digits, for names and identities.
pub fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
