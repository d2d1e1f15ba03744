//! Asks the local Docker engine which container has a name. Only the engine knows that: cgroups have ids.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: u64 = 4 << 20;

pub struct Container {
    pub id: String,
    pub is_running: bool,
}

/// As Docker's own client has it.
pub fn host() -> String {
    std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()).unwrap_or_else(|| DEFAULT_HOST.into())
}

fn inspect(socket: &str, name: &str) -> std::io::Result<String> {
    let mut engine = UnixStream::connect(socket)?;
    engine.set_read_timeout(Some(PATIENCE))?;
    // In this version a reply is not chunked, and ends with the connection.
    engine.write_all(format!("GET /containers/{name}/json HTTP/1.0\r\nHost: docker\r\n\r\n").as_bytes())?;
    std::io::read_to_string(engine.take(MAX_REPLY_BYTES))
}

/// `None` if it has none of that name. The error says why it could not be asked.
pub fn container_named(host: &str, name: &str) -> Result<Option<Container>> {
    let name: &str = name.trim_start_matches('/');
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
        return Ok(None);
    }
    let Some(socket) = host.strip_prefix("unix://") else { bail!("DOCKER_HOST is no local socket") };
    let reply: String = inspect(socket, name).with_context(|| socket.to_owned())?;
    let body: Value =
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap_or_default().1).unwrap_or_default();
    // The engine also answers for the start of an id.
    let is_named: bool = body["Name"].as_str().and_then(|own| own.strip_prefix('/')) == Some(name);
    let id: Option<&str> = body["Id"].as_str().filter(|_| is_named);
    Ok(id.map(|id| Container { id: id.to_owned(), is_running: body["State"]["Running"] == true }))
}
