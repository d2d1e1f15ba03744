//! Finds cgroups by path, and containers by the names that runtimes give their cgroups.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Root, docker};

const MOUNT: &str = "sys/fs/cgroup";

/// The container id in a cgroup path of Docker, containerd, CRI-O or Podman. The innermost wins.
pub fn container_in(path: &str) -> Option<&str> {
    path.rsplit('/').find_map(container_of_folder)
}

/// The uid of the Kubernetes pod in a cgroup path. The systemd driver writes its dashes as underscores.
pub fn pod_in(path: &str) -> Option<String> {
    path.rsplit(['/', ':']).find_map(|folder| {
        let uid = folder.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
        let digits = uid.bytes().filter(u8::is_ascii_hexdigit).count();
        (digits == 32 && [32, 36].contains(&uid.len())).then_some(uid)
    })
}

fn container_of_folder(name: &str) -> Option<&str> {
    // conmon is the runtime's monitor, beside the container.
    let id =
        name.trim_end_matches(".scope").rsplit(['-', ':']).next().filter(|_| !name.contains("conmon"))?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

/// The unified hierarchy first, where there is one.
pub fn hierarchies(root: &Root) -> Vec<PathBuf> {
    let candidates = ["", "unified", "perf_event", "pids", "memory", "cpu", "systemd"];
    candidates.into_iter().map(|name| root.path(MOUNT).join(name)).filter(|path| is_cgroup(path)).collect()
}

fn is_cgroup(folder: &Path) -> bool {
    folder.join("cgroup.procs").exists()
}

pub fn is_unified(cgroup: &Path) -> bool {
    cgroup.join("cgroup.controllers").exists()
}

/// `path` is a folder, or a path within the hierarchy as `/proc/PID/cgroup` shows it.
pub fn find_cgroup(root: &Root, path: &str) -> Result<PathBuf> {
    let path = path.trim().trim_start_matches("0::");
    let within = hierarchies(root).into_iter().map(|top| top.join(path.trim_start_matches('/')));
    let found = std::iter::once(PathBuf::from(path)).chain(within).find(|folder| is_cgroup(folder));
    found.with_context(|| format!("no cgroup {path} under /{MOUNT}; take the path from /proc/PID/cgroup"))
}

/// By its Docker name, or else by the start of its id. That may have a runtime's scheme, as in a pod's status:
/// `containerd://…`.
pub fn find_container(root: &Root, docker_host: &str, wanted: &str) -> Result<PathBuf> {
    /// As `docker ps` shows it. Nobody gives a container such a name.
    const SHORT_ID_DIGITS: usize = 12;
    let wanted: &str = wanted.trim();
    let is_id: bool = wanted.len() >= SHORT_ID_DIGITS && wanted.bytes().all(|byte| byte.is_ascii_hexdigit());
    // A name such as `db` can start another container's id too. Docker itself takes the name.
    let named = if is_id { Ok(None) } else { docker::container_named(docker_host, wanted) };
    let prefix: String = match &named {
        Ok(Some(container)) if !container.is_running => {
            bail!("the container {wanted} is not running; start it")
        }
        Ok(Some(container)) => container.id.clone(),
        _ => wanted.rsplit("://").next().unwrap_or_default().to_ascii_lowercase(),
    };
    for top in hierarchies(root) {
        let mut found: Vec<(String, PathBuf)> = Vec::new();
        for folder in descendants(&top) {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let id = container_of_folder(&name).filter(|id| !prefix.is_empty() && id.starts_with(&prefix));
            if let Some(id) = id.filter(|id| found.iter().all(|(other, _)| other != id)) {
                found.push((id.to_owned(), folder.clone()));
            }
        }
        match found.as_slice() {
            [] => {}
            [(id, folder)] => {
                if named.is_err() && prefix.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                    log::warn!(
                        "Docker cannot be asked for a container named {wanted}, so this is the one whose id is {id:.12}"
                    );
                }
                return Ok(folder.clone());
            }
            several => {
                bail!("{} containers have ids that start with {prefix}; give more of the id", several.len())
            }
        }
    }
    const FROM_INSIDE: &str = "from a container, use the host's cgroup namespace";
    match named {
        Ok(Some(_)) => bail!("the container {wanted} has no cgroup under /{MOUNT}; {FROM_INSIDE}"),
        Ok(None) => bail!(
            "no container has the name {wanted}, or an id that starts so; take either from `docker ps`, and {FROM_INSIDE}"
        ),
        Err(error) => bail!(
            "no container's id starts with {wanted}, and Docker cannot be asked for a name ({error:#}); give the id, or set DOCKER_HOST to the engine's socket"
        ),
    }
}

/// `top` and every folder below it, outer ones first.
fn descendants(top: &Path) -> Vec<PathBuf> {
    let mut folders = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next) {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
        next += 1;
    }
    folders
}

pub fn processes_under(cgroup: &Path) -> Vec<u32> {
    let read = |folder: PathBuf| std::fs::read_to_string(folder.join("cgroup.procs")).ok();
    let lists: String = descendants(cgroup).into_iter().filter_map(read).collect();
    lists.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid != 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_uid_is_read_under_either_cgroup_driver() {
        let uid = "6b1c0e52-7f0a-4d3e-9c55-0123456789ab";
        let escaped = uid.replace('-', "_");
        for path in [
            format!("0::/kubepods/burstable/pod{uid}/{:064}", 7),
            format!("0::/kubepods.slice/kubepods-pod{escaped}.slice/cri-containerd-{:064}.scope", 7),
            format!(
                "0::/system.slice/containerd.service/kubepods-besteffort-pod{escaped}.slice:cri-containerd:{:064}",
                7
            ),
        ] {
            assert_eq!(pod_in(&path).as_deref(), Some(uid), "{path}");
        }
        assert_eq!(pod_in(&format!("0::/machine.slice/libpod-{:064}.scope", 7)), None);
    }
}
