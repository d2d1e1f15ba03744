use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use physaddr_tests::build::{Scratch, compile, probe, project, text};
use physaddr_tests::evidence::{LONG_MS, LONG_S};
use physaddr_tests::hostile::{THREAD_NAMES, assert_plain};
use physaddr_tests::note;
use physaddr_tests::process::{Background, command, eventually, physaddr, shell, sleep_ms};

fn get(address: &str, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    Some(std::io::read_to_string(stream).ok()?.split_once("\r\n\r\n")?.1.to_owned())
}

fn value(address: &str, name: &str) -> f64 {
    get(address, "/metrics")
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
        .unwrap()
}

/// Serves on a free loopback port, for as long as the script runs.
fn serve(flags: &str, script: &str, arguments: &[&str]) -> (Background, String) {
    let mut serve = physaddr(&format!("serve --listen 0 {flags} -- sh -c"), &[script, &probe()]);
    let server = Background::until(serve.args(arguments), "serving");
    let address = server.said.split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    (server, address)
}

fn stop(server: Background) {
    server.signal(rustix::process::Signal::TERM);
    server.finish().succeeded();
}

/// Two processes with hostile names share a line falsely, until the server is told to `go`.
fn serve_false_sharing(flags: &str, scratch: &Scratch) -> (Background, String) {
    let script = format!(
        r#"timeout {LONG_S} $0 named "$1" "$2" "$3" {LONG_MS} & read go; kill $!; exec sleep {LONG_S}"#
    );
    serve(flags, &script, &[&scratch.path("ring"), THREAD_NAMES[0], THREAD_NAMES[1]])
}

#[test]
#[ignore = "Prometheus takes several seconds to begin scraping"]
fn prometheus_scrapes_it() {
    let scratch = Scratch::default();
    let (mut server, address) = serve_false_sharing("--interval 1s --expire 2s", &scratch);
    let settings = format!(
        "scrape_configs: [{{job_name: p, scrape_interval: 1s, static_configs: [{{targets: ['{address}']}}]}}]"
    );
    std::fs::write(scratch.path("prometheus.yml"), settings).unwrap();
    let own = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let flags = [
        format!("--config.file={}", scratch.path("prometheus.yml")),
        format!("--storage.tsdb.path={}", scratch.path("data")),
        format!("--web.listen-address={own}"),
    ];
    let _prometheus = Background::until(command(&["prometheus"]).args(flags), "Server is ready");
    let query = "/api/v1/query?query=physaddr_verdict_seconds_total%7Bverdict=%22false-sharing%22%7D%3E0.5";
    assert!(
        eventually("false sharing in Prometheus", || get(&own, query)
            .filter(|answer| answer.contains("=1+1")))
        .contains("success")
    );
    server.go();
    eventually("the series expire", || get(&address, "/metrics").filter(|metrics| !metrics.contains("=1+1")));
    stop(server);
}

#[test]
fn the_metrics_are_well_formed_and_dead_workloads_expire() {
    let scratch = Scratch::default();
    let (mut server, address) = serve_false_sharing("--interval 500ms --expire 1s", &scratch);
    let is_diagnosis = |line: &str| {
        line.starts_with("physaddr_diagnosis_") && line.contains("false-sharing") && !line.ends_with(" 0")
    };
    let metrics =
        eventually("a diagnosis", || get(&address, "/metrics").filter(|text| text.lines().any(is_diagnosis)));
    assert_plain(&metrics);
    assert!(metrics.contains("=1+1") && !metrics.contains("0x"), "{metrics}");
    std::fs::write(scratch.path("metrics"), metrics).unwrap();
    shell(&format!(
        "promtool check metrics < {} && promtool check rules {}",
        scratch.path("metrics"),
        text(project("deploy/alerts.yaml"))
    ))
    .succeeded();
    server.go();
    eventually("the series expire", || get(&address, "/metrics").filter(|metrics| !metrics.contains("=1+1")));
    stop(server);
}

#[test]
fn the_wait_for_memory_is_counted_for_its_workload() {
    let program = compile("tests/workloads/stalls/cases/callback.c", &["-O2"]);
    let (server, address) = serve("--interval 500ms", "exec $1", &[&program]);
    let seconds = |metrics: &str, name: &str| -> f64 {
        let own = metrics.lines().filter(|line| line.starts_with(&format!("{name}{{workload=\"callback\"")));
        own.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let [before, after] = [2.0, 4.0].map(|least| {
        let has_enough = |metrics: &String| seconds(metrics, "physaddr_sampled_seconds_total") >= least;
        eventually("enough samples", || get(&address, "/metrics").filter(has_enough))
    });
    let [sampled, stalled] = ["physaddr_sampled_seconds_total", "physaddr_memory_stall_seconds_total"]
        .map(|name| seconds(&after, name) - seconds(&before, name));
    assert!((0.5 * sampled..=1.001 * sampled).contains(&stalled), "{before} {after}");
    stop(server);
}

#[test]
fn stalled_and_oversized_requests_hold_nothing_up() {
    let (server, address) = serve("--interval 300ms", "exec $0 hot 60000", &[]);
    let stalled: Vec<TcpStream> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let mut oversized = TcpStream::connect(&address).unwrap();
    let _ = write!(oversized, "GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(1 << 20));
    let mut answer = [0; 12];
    assert!(oversized.read_exact(&mut answer).is_err() || answer.ends_with(b"431"));
    let before = value(&address, "physaddr_samples_total");
    eventually("more samples", || (value(&address, "physaddr_samples_total") > before).then_some(()));
    // The newest stalled client is still connected, so those scrapes did not wait for it.
    stalled[199].set_nonblocking(true).unwrap();
    assert_eq!(stalled[199].peek(&mut answer).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(value(&address, "physaddr_lost_samples_total"), 0.0);
    stop(server);
}

#[test]
#[ignore = "takes 30 minutes"]
fn a_soak_under_churn_keeps_memory_and_files_flat() {
    let (server, address) = serve(
        "",
        "while :; do $0 churn exec 300; $0 churn maps 300; $0 churn threads 1; sleep 3; done >/dev/null",
        &[],
    );
    let minute = |_| {
        sleep_ms(60_000);
        ["process_resident_memory_bytes", "process_open_fds"].map(|name| value(&address, name))
    };
    let readings: Vec<[f64; 2]> = (0..30).map(minute).collect();
    note(&format!("{readings:?}"));
    let peak = |readings: &[[f64; 2]], column: usize| {
        readings.iter().map(|reading| reading[column]).fold(0.0, f64::max)
    };
    assert!(
        peak(&readings[15..], 0) <= 1.2 * peak(&readings[..15], 0)
            && peak(&readings[15..], 1) <= peak(&readings[..15], 1) + 2.0
    );
    stop(server);
}
