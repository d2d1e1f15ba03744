//! Chooses PEBS and IBS events: a pure function of what sysfs advertises.

use super::Root;

const DEVICES: &str = "sys/bus/event_source/devices";

const ATOM_LOAD_EVENT: u64 = 0xd0;

/// `config`, `config1` and `config2`.
pub type ConfigWords = [u64; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accesses {
    Loads,
    Stores,
    Both,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryEvent {
    pub pmu: String,
    pub pmu_type: u32,
    pub config: ConfigWords,
    pub accesses: Accesses,
    /// A counting event that must lead this one's group.
    pub leader: Option<ConfigWords>,
    /// The first `precise_ip` to try.
    pub max_precise: u8,
    /// On a hybrid CPU, the cores that have this PMU.
    pub cpus: Option<Vec<u32>>,
}

struct Pmu<'a> {
    root: &'a Root,
    name: &'a str,
}

impl Pmu<'_> {
    fn text(&self, file: &str) -> Option<String> {
        self.root.text(&format!("{DEVICES}/{}/{file}", self.name))
    }

    fn set(&self, config: &mut ConfigWords, term: &str, value: u64) -> Option<()> {
        match self.text(&format!("format/{term}")) {
            Some(format) => place(config, &format, value),
            // One kernel listed `ldlat` in the event and had no format for it.
            None if term == "ldlat" => place(config, "config1:0-15", value),
            None => None,
        }
    }

    fn alias(&self, name: &str) -> Option<ConfigWords> {
        let mut config = [0; 3];
        for term in self.text(&format!("events/{name}"))?.split(',') {
            let (term, value) = term.trim().split_once('=').unwrap_or((term.trim(), "1"));
            let (digits, radix) = value.strip_prefix("0x").map_or((value, 10), |digits| (digits, 16));
            if !term.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return None;
            }
            self.set(&mut config, term, u64::from_str_radix(digits, radix).ok()?)?;
        }
        Some(config)
    }

    fn event(&self, config: ConfigWords, accesses: Accesses, max_precise: u8) -> Option<MemoryEvent> {
        let cpus = self.text("cpus").and_then(|list| super::parse_list(&list));
        let (pmu, pmu_type) = (self.name.to_owned(), self.text("type")?.parse().ok()?);
        Some(MemoryEvent { pmu, pmu_type, config, accesses, leader: None, max_precise, cpus })
    }
}

/// Writes `value` into the bits that a format such as `config1:1,6-10,44` names, if it fits.
pub fn place(config: &mut ConfigWords, format: &str, mut value: u64) -> Option<()> {
    let (word, bits) = format.split_once(':')?;
    let word = &mut config[["config", "config1", "config2"].iter().position(|name| *name == word)?];
    for bit in super::parse_list(bits)? {
        let mask = 1u64.checked_shl(bit)?;
        *word = if value & 1 == 1 { *word | mask } else { *word & !mask };
        value >>= 1;
    }
    (value == 0).then_some(())
}

/// Loads and stores for each kind of core. Empty if any kind's loads cannot be described.
pub fn pebs_events(root: &Root, min_latency: u16) -> Vec<MemoryEvent> {
    let events_of = |name: &String| -> Option<Vec<MemoryEvent>> {
        let pmu = Pmu { root, name };
        if pmu.text("events/mem-loads").is_none() {
            return Some(Vec::new());
        }
        let max_precise =
            pmu.text("caps/max_precise").and_then(|level| level.parse().ok()).unwrap_or(3u8).min(3);
        let config = pmu.alias("mem-loads")?;
        // At 3, an Atom core has one counter for both events, and each would run for half of the time.
        let max_precise = if config[0] & 0xff == ATOM_LOAD_EVENT { max_precise.min(2) } else { max_precise };
        let mut loads = pmu.event(config, Accesses::Loads, max_precise)?;
        pmu.set(&mut loads.config, "ldlat", min_latency.into())?;
        loads.leader = pmu.alias("mem-loads-aux");
        let stores =
            pmu.alias("mem-stores").and_then(|config| pmu.event(config, Accesses::Stores, max_precise));
        (max_precise > 0).then(|| [loads].into_iter().chain(stores).collect())
    };
    root.names(DEVICES).iter().map(events_of).collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}

pub fn ibs_events(root: &Root, min_latency: Option<u16>) -> Vec<MemoryEvent> {
    let pmu = Pmu { root, name: "ibs_op" };
    // Config 0 counts cycles, as perf does by default. That keeps shares comparable with the timer's.
    let mut config = [0; 3];
    if let Some(cycles) = min_latency
        && ibs_filters_latency(root)
    {
        pmu.set(&mut config, "ldlat", cycles.clamp(128, 2048).into());
    }
    pmu.event(config, Accesses::Both, 0).into_iter().collect()
}

/// Only Zen 5 and later can.
pub fn ibs_filters_latency(root: &Root) -> bool {
    Pmu { root, name: "ibs_op" }.text("format/ldlat").is_some()
}
