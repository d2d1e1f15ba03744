//! What this process is allowed to do, and how to be allowed more.

use rustix::thread::{CapabilitySet, capabilities};

use super::Root;

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

/// Why sampling is not allowed, with the fix; `None` if it is.
pub fn sampling_obstacle() -> Option<String> {
    let missing: Vec<&str> = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")]
        .into_iter()
        .filter(|(capability, _)| !has(*capability) && !has(CapabilitySet::SYS_ADMIN))
        .map(|(_, name)| name)
        .collect();
    if missing.is_empty() {
        return None;
    }
    let missing = missing.join(" and ");
    let in_container = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        || ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| std::path::Path::new(marker).exists())
        || rustix::process::getpid().is_init();
    Some(match (rustix::process::geteuid().is_root(), in_container) {
        (true, _) => format!(
            "missing {missing}; give the container --cap-add BPF --cap-add PERFMON --cap-add SYS_PTRACE"
        ),
        (false, true) => format!(
            "missing {missing}: under a non-root runAsUser even a privileged container has no capability in effect; run it as uid 0"
        ),
        (false, false) => format!(
            "missing {missing}; run it with sudo, or grant them: sudo setcap cap_bpf,cap_perfmon,cap_sys_ptrace+ep {}",
            std::env::current_exe().unwrap_or_else(|_| "physaddr".into()).display()
        ),
    })
}

/// Why the kernel would refuse a program from a process that has the capabilities.
pub fn refusal_cause(root: &Root) -> Option<&'static str> {
    if is_locked_down(root) {
        Some(
            "the kernel is in confidentiality lockdown, where BPF may not read kernel memory; boot with lockdown=integrity",
        )
    } else if root.text("proc/self/uid_map").is_some_and(|map| !map.contains("4294967295")) {
        Some("capabilities do not count in a user namespace; run it in a rootful container")
    } else if root.text("proc/sys/net/core/bpf_jit_enable").is_some_and(|value| value.trim() == "0") {
        Some("the BPF JIT is off; run `sysctl net.core.bpf_jit_enable=1`")
    } else if has_seccomp_filter(root) {
        Some(
            "a seccomp filter is in force; allow bpf and perf_event_open, as with --security-opt seccomp=unconfined",
        )
    } else {
        None
    }
}

pub fn is_locked_down(root: &Root) -> bool {
    // A container seldom mounts securityfs.
    root.chosen("sys/kernel/security/lockdown").is_some_and(|mode| mode == "confidentiality")
        || root.text("proc/cmdline").is_some_and(|words| words.contains("lockdown=confidentiality"))
}

pub fn has_seccomp_filter(root: &Root) -> bool {
    root.text("proc/self/status").is_some_and(|status| status.contains("Seccomp:\t2"))
}
