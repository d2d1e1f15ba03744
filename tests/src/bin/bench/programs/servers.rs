//! Servers of our own under their own load tools. Each listens only in the scratch folder or on loopback.

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use physaddr_tests::build::Scratch;
use physaddr_tests::process::{Background, command, eventually, run, shell};
use rustix::process::Signal;

const NOBODY: u32 = 65534;

pub struct Service {
    pub server: Background,
    /// Runs for longer than any measurement.
    pub load: Background,
}

impl Service {
    pub fn stop(self) {
        drop(self.load);
        self.server.signal(Signal::INT);
        self.server.finish().succeeded();
    }
}

fn words(line: &str) -> Command {
    command(&line.split_whitespace().collect::<Vec<_>>())
}

fn start(command: &mut Command) -> Background {
    Background::until(command, "")
}

pub fn postgres(scratch: &Scratch) -> Service {
    postgres_under(scratch, 5, "-S")
}

/// 900 MiB of tables and indices, all in its buffers.
pub fn large_postgres(scratch: &Scratch) -> Service {
    postgres_under(scratch, 60, "-S")
}

/// Every client updates the same row.
pub fn postgres_on_one_row(scratch: &Scratch) -> Service {
    let script = scratch.path("update.sql");
    std::fs::write(&script, "update pgbench_branches set bbalance = bbalance + 1 where bid = 1;").unwrap();
    postgres_under(scratch, 5, &format!("-f {script}"))
}

fn postgres_under(scratch: &Scratch, scale: u32, script: &str) -> Service {
    let (server, pgbench) = idle_postgres(scratch, scale);
    Service { server, load: start(&mut words(&format!("{pgbench} {script} -T 600"))) }
}

/// With the command for its load. Each unit of `scale` is 15 MiB.
pub fn idle_postgres(scratch: &Scratch, scale: u32) -> (Background, String) {
    // PostgreSQL refuses to run as root, and another user may not reach the folder that it was unpacked in.
    let folder = scratch.path("postgres");
    shell(&format!(
        "mkdir -m 777 {folder} && cp -a $(dirname $(command -v initdb))/../../../../../usr {folder}"
    ))
    .succeeded();
    let tool = |line: &str| {
        let mut tool = words(&format!("{folder}/usr/lib/postgresql/15/bin/{line}"));
        tool.uid(NOBODY).gid(NOBODY).current_dir(&folder);
        tool
    };
    let pgbench = format!("{folder}/usr/lib/postgresql/15/bin/pgbench postgres -U test -h {folder}");
    run(&mut tool("initdb --no-sync --no-locale -U test data")).succeeded();
    let buffers = format!("--shared_buffers={}MB", (scale * 20).max(128));
    let server = Background::until(
        &mut tool(&format!(
            "postgres -D data -k {folder} --listen_addresses= --synchronous_commit=off {buffers}"
        )),
        "ready to accept connections",
    );
    run(&mut words(&format!("{pgbench} -i -s {scale}"))).succeeded();
    (server, format!("{pgbench} -M prepared -c 16 -j 2"))
}

pub fn redis(scratch: &Scratch) -> Service {
    redis_with(scratch, 1_000_000, false)
}

pub fn large_redis(scratch: &Scratch) -> Service {
    redis_with(scratch, 4_000_000, true)
}

/// The checker and the server are one program, which goes by the name that it is run under.
pub fn redis_server(scratch: &Scratch) -> String {
    let program = scratch.path("redis-server");
    shell(&format!("cp $(command -v redis-check-rdb) {program}")).succeeded();
    program
}

fn redis_with(scratch: &Scratch, keys: u32, is_filled_first: bool) -> Service {
    let (server, benchmark) = idle_redis(scratch, keys, is_filled_first);
    Service { server, load: start(&mut words(&format!("{benchmark} -l -t set,get -n 200000 -P 16"))) }
}

/// With the command for its load.
pub fn idle_redis(scratch: &Scratch, keys: u32, is_filled_first: bool) -> (Background, String) {
    let (program, socket) = (redis_server(scratch), scratch.path("socket"));
    let mut server = words(&format!("{program} --port 0 --unixsocket {socket}"));
    let server = start(server.args(["--save", ""]).current_dir(scratch.path("")));
    eventually("Redis's socket", || UnixStream::connect(&socket).ok());
    let benchmark = format!("redis-benchmark -s {socket} --csv -r {keys}");
    if is_filled_first {
        // Random keys repeat, so this sets 98% of them.
        run(&mut words(&format!("{benchmark} -t set -n {} -P 256", keys * 4))).succeeded();
    }
    (server, benchmark)
}

pub fn memcached(_: &Scratch) -> Service {
    // memcaslap cannot use a unix socket.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let port = address.port();
    let server = start(&mut words(&format!("memcached -u nobody -l 127.0.0.1 -p {port} -U 0 -t 4 -m 256")));
    eventually("memcached's port", || TcpStream::connect(address).ok());
    // Fetching many keys at once keeps the kernel's network code from taking nearly all of the time.
    let load = format!("memcaslap -s {address} -T 1 -c 16 -X 64 -d 32 -t 600s");
    Service { server, load: start(&mut words(&load)) }
}
