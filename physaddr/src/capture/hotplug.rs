//! Opens a CPU's events anew when it comes online.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Capture;
use super::events::Events;
use super::hook::Hook;
use super::programs::Programs;
use super::sideband::Sideband;
use crate::machine::Root;

pub struct Hotplugs {
    hook: Hook,
    /// For each CPU that is present, the kernel's count of its changes, as last seen.
    changes: BTreeMap<u32, u64>,
}

impl Hotplugs {
    pub fn follow(programs: &mut Programs, present: &[u32]) -> Result<Self> {
        let hook = programs.hook("on_hotplug", "cpuhp_exit")?;
        Ok(Self { hook, changes: present.iter().map(|cpu| (*cpu, 0)).collect() })
    }

    pub fn has_seen_any(&self) -> bool {
        self.changes.values().any(|changes| *changes != 0)
    }
}

impl Capture {
    /// The CPUs that have come online since the last call. One that is still on its way up is listed again later.
    pub fn take_new_cpus(&mut self) -> Vec<u32> {
        let has_missed = Hook::have_missed_any(std::slice::from_mut(&mut self.hotplugs.hook));
        let mut new: Vec<u32> = Vec::new();
        for (cpu, seen) in &mut self.hotplugs.changes {
            let now = self.programs.cpu_state(*cpu).hotplugs;
            if (std::mem::replace(seen, now) != now || has_missed) && Root::host().online_cpus().contains(cpu)
            {
                new.push(*cpu);
            }
        }
        new
    }

    pub fn reopen(&mut self, cpu: u32, sideband: &Sideband) -> Result<()> {
        // Inherited events belong to their tasks, and outlive a CPU.
        if self.cpus.contains(&cpu) && !self.chosen.is_inherited {
            self.events.close(cpu);
            let fresh = Events::open(&self.plan, &mut self.chosen, &[cpu], &mut self.programs)?;
            sideband.hear_throttling(&fresh);
            fresh.enable()?;
            self.events.extend(fresh);
        }
        Ok(())
    }
}
