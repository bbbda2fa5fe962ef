//! What the rig takes from the machine it runs on: processes, ports, files and time.

pub mod pki;
mod ports;
pub mod process;
pub mod scratch;
pub mod wait;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
pub use ports::free_address;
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

/// Random digits in the shape of a UUID.
pub fn uuid() -> String {
    [8, 4, 4, 4, 12].map(random_hex).join("-")
}
