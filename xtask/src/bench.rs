//! Runs the benchmarks.

use anyhow::Result;

use crate::build::{self, Arch};
use crate::environment::Environment;
use crate::shell::{Run, command};
use crate::tools;

/// Peers, programs to profile, and the libraries of `BENCH_SERVERS`.
const BENCH_PACKAGES: &[&str] = &[
    "libc6-dbg",
    "python3.11-dbg",
    "binutils-x86-64-linux-gnu-dbg",
    "libh2-java",
    "golang-go",
    "default-jdk-headless",
    "g++",
    "binutils",
    "linux-perf",
    "procps",
    "time",
    "sqlite3",
    "xz-utils",
    "python3",
    "nodejs",
    "stress-ng",
    "rocksdb-tools",
    "libmemcached-tools",
    "libatomic1",
    "libevent-2.1-7",
    "libjemalloc2",
    "liblzf1",
    "libpq5",
    "libsasl2-2",
    "libxslt1.1",
];

/// Packages whose install would start a service or add a user, each with the folder of its programs.
const BENCH_SERVERS: [(&str, &str); 3] =
    [("postgresql-15", "usr/lib/postgresql/15/bin"), ("redis-tools", "usr/bin"), ("memcached", "usr/bin")];

pub fn run(arguments: &[String]) -> Result<()> {
    if arguments.first().is_none_or(|name| name == "replay") {
        let built = build::executables(Arch::HOST, &["build", "-p", "physaddr", "--bench", "replay"])?;
        command(build::pick(&built, "replay tests")?).run()?;
        if !arguments.is_empty() {
            return Ok(());
        }
    }
    tools::packages(BENCH_PACKAGES)?;
    let mut tool_folders = Vec::new();
    for (package, programs) in BENCH_SERVERS {
        tool_folders.push(tools::unpacked(Arch::HOST, package)?.join(programs));
    }
    let environment = Environment::new(&tool_folders)?;
    let bench = build::pick(&build::executables(Arch::HOST, &["build", "-p", "physaddr-tests"])?, "bench")?;
    environment.as_root(&bench).args(arguments).run()
}
