//! QEMU's monitor protocol.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub struct Qmp {
    socket: BufReader<UnixStream>,
    /// The devices whose removal QEMU has announced.
    deleted: Vec<Value>,
}

impl Qmp {
    pub fn new(socket: BufReader<UnixStream>) -> Result<Self> {
        let mut qmp = Self {
            socket,
            deleted: Vec::new(),
        };
        qmp.call("qmp_capabilities", &json!({}))?;
        Ok(qmp)
    }

    pub fn call(&mut self, command: &str, arguments: &Value) -> Result<()> {
        let request = json!({ "execute": command, "arguments": arguments });
        writeln!(self.socket.get_mut(), "{request}")?;
        loop {
            let message = self.receive()?;
            ensure!(message["error"].is_null(), "{request}: {message}");
            if !message["return"].is_null() {
                return Ok(());
            }
        }
    }

    pub fn remove(&mut self, id: &str) -> Result<()> {
        self.call("device_del", &json!({ "id": id }))?;
        while !self.deleted.iter().any(|deleted| deleted == id) {
            self.receive()?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        self.socket
            .read_line(&mut line)
            .context("reading from QEMU")?;
        let message: Value = serde_json::from_str(&line)?;
        if message["event"] == "DEVICE_DELETED" {
            self.deleted.push(message["data"]["device"].clone());
        }
        Ok(message)
    }
}
