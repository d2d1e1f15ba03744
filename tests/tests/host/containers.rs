use std::collections::BTreeSet;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::evidence::LONG_MS;
use physaddr_tests::process::{Background, binary, command, eventually, run, shell};
use physaddr_tests::{has_warning, items};
use serde_json::{Value, json};

const THREE: [&str; 3] = ["CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE"];

const RING: &str = "/ring";

/// runc, with its state and its cgroups apart from any other's.
struct Runtime {
    scratch: Scratch,
    group: String,
    started: Vec<String>,
}

impl Runtime {
    fn new() -> Self {
        let scratch = Scratch::default();
        let unpack = format!(
            "cd {} && mkdir image layer upper work workload && tar -xf {}.oci.tar && tar -xf $(ls -S blobs/sha256/* | head -1) -C image && ls image",
            scratch.path(""),
            binary()
        );
        assert_eq!(shell(&unpack).succeeded().stdout, "physaddr\n");
        scratch.copy(&probe(), "layer/only-here");
        // As under Docker and containerd. Its files have a device and an inode in each of two file systems.
        let options = "lowerdir=layer,upperdir=upper,workdir=work";
        shell(&format!(
            "cd {} && chmod 777 upper && mount -t overlay none -o {options} workload",
            scratch.path("")
        ))
        .succeeded();
        Self { scratch, group: format!("/physaddr-test-{}", std::process::id()), started: Vec::new() }
    }

    /// `joins` is a process whose pid namespace the container shares, as a debug container does.
    fn container(
        &mut self,
        root: &str,
        uid: u32,
        capabilities: &[&str],
        joins: Option<u32>,
        arguments: &[&str],
    ) -> std::process::Command {
        let id = format!("{:02x}{:062x}", 0xc0 + self.started.len(), std::process::id());
        let pid_namespace = joins.map_or(
            json!({ "type": "pid" }),
            |pid| json!({ "type": "pid", "path": format!("/proc/{pid}/ns/pid") }),
        );
        let config = json!({
            "ociVersion": "1.0.2",
            "root": { "path": self.scratch.path(root) },
            "process": {
                "args": arguments, "cwd": "/", "env": ["PATH=/"], "user": { "uid": uid, "gid": uid }, "noNewPrivileges": true,
                "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            },
            "mounts": [
                { "destination": "/proc", "type": "proc", "source": "proc" },
                { "destination": "/dev", "type": "tmpfs", "source": "tmpfs" },
                { "destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"] },

            ],
            "linux": { "cgroupsPath": format!("{}/docker-{id}.scope", self.group), "namespaces": [pid_namespace, { "type": "mount" }, { "type": "ipc" }] },
        });
        let bundle = self.scratch.path(&id);
        std::fs::create_dir(&bundle).unwrap();
        std::fs::write(format!("{bundle}/config.json"), config.to_string()).unwrap();
        self.started.push(id.clone());
        command(&[
            "runc",
            "--root",
            &self.scratch.path("state"),
            "run",
            "--pid-file",
            &format!("{bundle}/pid"),
            "-b",
            &bundle,
            &id,
        ])
    }

    fn physaddr(&mut self, capabilities: &[&str], joins: Option<u32>, flags: &str) -> std::process::Command {
        let words: Vec<&str> = ["physaddr"].into_iter().chain(flags.split(' ')).collect();
        self.container("image", 0, capabilities, joins, &words)
    }

    /// Of the first process of the container with this number.
    fn pid(&self, container: usize) -> u32 {
        let file = self.scratch.path(&format!("{}/pid", self.started[container]));
        eventually("the container's pid", || std::fs::read_to_string(&file).ok()?.parse().ok())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        for id in &self.started {
            run(&mut command(&["runc", "--root", &self.scratch.path("state"), "delete", "--force", id]));
        }
        shell(&format!(
            "umount {}; rmdir /sys/fs/cgroup{1} /sys/fs/cgroup/*{1}",
            self.scratch.path("workload"),
            self.group
        ));
    }
}

#[track_caller]
fn assert_ring_is_named(report: &Value) {
    let names: BTreeSet<_> =
        items(&report["rows"][0]["accesses"]).iter().map(|access| access["data"].as_str()).collect();
    assert_eq!(names, [Some("ring.head"), Some("ring.tail")].into(), "{report}");
}

#[test]
fn the_image_with_three_capabilities_names_another_users_data() {
    let mut runtime = Runtime::new();

    let _pod = Background::workload(&mut runtime.container(
        "workload",
        1234,
        &[],
        None,
        &["/only-here", "named", RING, "one", "two", LONG_MS],
    ));
    let pid = runtime.pid(0);
    let mut top = |capabilities: &[&str]| {
        let mut top = runtime.physaddr(capabilities, Some(pid), "top -v -d 60 -p 1 --format json");
        Background::until(&mut top, "sampling has begun").stop_after_cpu_ms(&[pid], 400).succeeded()
    };
    let report = top(&THREE).json();
    assert_ring_is_named(&report);
    assert!(items(&report["rows"][0]["accesses"]).iter().any(|access| access["pid"] == 1));
    assert!(report["rows"][0]["memory"].is_null() && has_warning(&report, "memory-kind-unknown"));
    let nameless = top(&THREE[..2]).json();
    assert!(nameless["warnings"].to_string().contains("CAP_SYS_PTRACE"), "{nameless}");
    run(&mut runtime.physaddr(&["CAP_BPF"], None, "top -p 1")).assert_refusal(1, "missing CAP_PERFMON;");
}

#[test]
fn the_archive_is_one_image_to_docker_and_to_oci_tools() {
    let [docker, oci] = ["docker-archive:$0.oci.tar:localhost/physaddr:latest", "oci-archive:$0.oci.tar"]
        .map(|image| shell(&format!("skopeo inspect --config {image}")).succeeded().json());
    assert_eq!((&docker["rootfs"], &docker["config"]["Entrypoint"]), (&oci["rootfs"], &json!(["/physaddr"])));
}

#[test]
fn from_the_host_a_line_that_two_containers_share_shows_both() {
    let mut runtime = Runtime::new();

    let _both = ["0", "1"].map(|end| {
        Background::workload(&mut runtime.container(
            "workload",
            0,
            &[],
            None,
            &["/only-here", "file_pair", RING, end, LONG_MS],
        ))
    });
    let top = |flags: &str| {
        let top = Background::physaddr(&format!("top -d 60 --format json {flags}"), &[]);
        top.stop_after_cpu_ms(&[runtime.pid(0), runtime.pid(1)], 300).succeeded().json()
    };
    let containers = |report: &Value| {
        let all = items(&report["rows"][0]["accesses"])
            .iter()
            .map(|access| access["container"].as_str().unwrap().to_owned());
        Vec::from_iter(all.collect::<BTreeSet<_>>())
    };
    let (first, second) = (&runtime.started[0][..12], &runtime.started[1][..12]);
    for flags in [format!("--container {first},{second}"), format!("--cgroup {}", runtime.group)] {
        let report = top(&flags);
        assert_ring_is_named(&report);
        assert_eq!(containers(&report), runtime.started);
    }
    assert_eq!(containers(&top(&format!("--container {first}"))), runtime.started[..1]);
}
