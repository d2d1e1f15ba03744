//! Opens a CPU's events anew when it comes online.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Capture;
use super::events::Events;
use super::hook::Hook;
use super::programs::Programs;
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

    fn take_changed(&mut self, programs: &Programs) -> Vec<u32> {
        let (mut changed, has_missed) =
            (Vec::new(), Hook::have_missed_any(std::slice::from_mut(&mut self.hook)));
        for (cpu, seen) in &mut self.changes {
            let now = programs.cpu_state(*cpu).hotplugs;
            changed.extend((std::mem::replace(seen, now) != now || has_missed).then_some(*cpu));
        }
        changed
    }
}

impl Capture {
    /// A CPU that is still on its way up changes again, and is then opened again.
    pub(super) fn reopen_changed_cpus(&mut self) {
        for cpu in self.hotplugs.take_changed(&self.programs) {
            if Root::host().online_cpus().contains(&cpu)
                && let Err(error) = self.reopen(cpu)
            {
                log::info!("CPU {cpu} came online: {error}");
            }
        }
    }

    fn reopen(&mut self, cpu: u32) -> Result<()> {
        self.tracker.reopen_sideband(cpu, self.drained_ns)?;
        // Inherited events belong to their tasks, and outlive a CPU.
        if self.cpus.contains(&cpu) && !self.chosen.is_inherited {
            self.events.close(cpu);
            let fresh = Events::open(&self.plan, &mut self.chosen, &[cpu], &mut self.programs)?;
            self.tracker.sideband.hear_throttling(&fresh);
            fresh.enable()?;
            self.events.extend(fresh);
        }
        Ok(())
    }
}
