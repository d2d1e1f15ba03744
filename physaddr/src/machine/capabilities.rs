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
        // Docker 20.10 knows neither by name, and SYS_ADMIN includes both.
        (true, _) => {
            format!("missing {missing}; give the container --cap-add SYS_ADMIN --cap-add SYS_PTRACE")
        }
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
    } else if has_seccomp_filter(root) {
        Some(
            "a seccomp filter is in force; allow bpf and perf_event_open, as with --security-opt seccomp=unconfined",
        )
    } else {
        None
    }
}

/// Why `perf_event_open`, or mapping its buffer, failed with `errno` for a process that has the capabilities.
pub fn perf_refusal_cause(root: &Root, errno: i32, has_sys_admin: bool) -> Option<String> {
    let paranoid: Option<i32> = root.number("proc/sys/kernel/perf_event_paranoid");
    // The upstream kernel knows no level above 2.
    if let Some(level) = paranoid.filter(|level| *level > 2 && errno == libc::EACCES && !has_sys_admin) {
        return Some(format!(
            "at kernel.perf_event_paranoid={level}, Debian's and Ubuntu's kernels want more than CAP_PERFMON; \
             add CAP_SYS_ADMIN, or run `sysctl kernel.perf_event_paranoid=2`"
        ));
    }
    let by_policy = confinement(root).filter(|_| errno == libc::EACCES);
    by_policy.or_else(|| refusal_cause(root).map(str::to_owned))
}

/// A security module's profile that keeps this process from other containers, with the fix.
pub fn confinement(root: &Root) -> Option<String> {
    let label = root.text("proc/self/attr/current")?;
    if let Some(profile) = label.strip_suffix(" (enforce)") {
        Some(format!(
            "the AppArmor profile {profile} confines physaddr; run it with --security-opt apparmor=unconfined, \
             or an appArmorProfile of type Unconfined"
        ))
    } else {
        label.contains(":container_t:").then(|| {
            "SELinux confines physaddr as container_t; run it with --security-opt label=disable, or seLinuxOptions of type spc_t".to_owned()
        })
    }
}

/// Why other processes' mappings and binaries may not be read, with the fix.
pub fn naming_obstacle(root: &Root) -> Option<String> {
    if has(CapabilitySet::SYS_PTRACE) {
        confinement(root)
    } else {
        Some("other users' processes get no names; add CAP_SYS_PTRACE".to_owned())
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

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(paranoid: &str, label: &str, errno: i32, has_sys_admin: bool) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/sys/kernel/perf_event_paranoid", paranoid),
            ("proc/self/attr/current", label),
            ("proc/self/status", "Seccomp:\t2"),
        ] {
            std::fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(path), text).unwrap();
        }
        perf_refusal_cause(&Root::at(folder.path()), errno, has_sys_admin).unwrap()
    }

    #[test]
    fn a_containers_seccomp_filter_is_blamed_last() {
        assert!(cause("4", "docker-default (enforce)\n", libc::EACCES, false).contains("paranoid=4"));
        assert!(
            cause("4", "docker-default (enforce)\n", libc::EACCES, true)
                .contains("profile docker-default confines")
        );
        assert!(
            cause("2", "system_u:system_r:container_t:s0:c1,c2\0", libc::EACCES, false).contains("spc_t")
        );
        assert!(cause("3", "unconfined\n", libc::EPERM, false).contains("seccomp"));
        assert!(cause("2", "system_u:system_r:spc_t:s0", libc::EACCES, false).contains("seccomp"));
    }
}
