//! The user behind `sudo`, who should own the command's process and the files written.

use std::process::Command;

use crate::machine::Root;

#[derive(Clone, Copy)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
}

impl Invoker {
    pub fn behind_sudo() -> Option<Self> {
        let number = |name: &str| std::env::var(name).ok()?.parse().ok();
        let invoker = Self { uid: number("SUDO_UID")?, gid: number("SUDO_GID")? };
        (rustix::process::getuid().is_root() && invoker.uid != 0).then_some(invoker)
    }

    /// A static binary has no name service, so this reads the local files.
    pub fn run_as(self, command: &mut Command) {
        let read = |file: &str| Root::host().text(file).unwrap_or_default();
        let (users, groups) = (read("etc/passwd"), read("etc/group"));
        let user = rows(&users).find(|user| user.get(2).is_some_and(|uid| *uid == self.uid.to_string()));
        if let Some([name, _, _, _, _, home, ..]) = user.as_deref() {
            command.envs([("HOME", home), ("USER", name), ("LOGNAME", name)]);
        }
        let name = std::env::var("SUDO_USER").unwrap_or_default();
        let lists_us = |members: &&str| !name.is_empty() && members.split(',').any(|member| member == name);
        let own_groups = rows(&groups).filter(|group| group.get(3).is_some_and(lists_us));
        let gids = own_groups.filter_map(|group| group[2].parse().ok()).chain([self.gid]);
        crate::sys::process::run_as(command, self.uid, self.gid, gids.collect());
    }
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}
