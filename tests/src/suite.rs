//! The accuracy suite: workloads whose sharing is known.

use crate::build::{built_by_cargo, compile};
use crate::process::top;

const C_POSITIVES: &str = "atomics increments plain_stores reader_beside_writer heap_neighbours pointer_chase copies \
                           neighbouring_locks regression many_objects many_threads shards thread_pool lock_stripes \
                           queue_ends unchanged_stores setting_beside_store outside_writer follower";
const C_NEGATIVES: &str = "one_counter one_lock read_only both_fields histogram one_cpu phases turns thread_locals fork_private \
                           recycled_frames many_threads_one_counter many_threads_padded spin_lock locked_objects \
                           read_lock whole_line turns_200us turns_1ms ticket_lock one_record ring_buffer";
const RUST_POSITIVES: &str = "atomics reader_beside_writer sharded_locks";
const RUST_NEGATIVES: &str = "one_counter one_lock on_own_stack";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    C {
        optimised: bool,
    },
    Rust {
        optimised: bool,
    },
    /// A program beside the benchmark's own.
    Tokio,
    Go,
    Java,
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub build: Build,
    pub scenario: &'static str,
    /// By construction. Whether it also costs time is measured.
    pub shares_falsely: bool,
}

pub fn all() -> Vec<Workload> {
    let mut groups = vec![
        (Build::Tokio, "neighbours", "carried one_counter"),
        (Build::Go, "routes", "carried one_counter one_lock"),
        (Build::Java, "fields cells", "one_counter one_lock"),
    ];
    for optimised in [true, false] {
        groups.extend([
            (Build::C { optimised }, C_POSITIVES, C_NEGATIVES),
            (Build::Rust { optimised }, RUST_POSITIVES, RUST_NEGATIVES),
        ]);
    }
    let each = |build: Build, names: &'static str, shares_falsely: bool| {
        names.split_whitespace().map(move |scenario| Workload { build, scenario, shares_falsely })
    };
    groups
        .into_iter()
        .flat_map(|(build, positives, negatives)| {
            each(build, positives, true).chain(each(build, negatives, false))
        })
        .collect()
}

impl Workload {
    pub fn name(&self) -> String {
        let build = match self.build {
            Build::C { optimised } => ["c-O0", "c-O2"][usize::from(optimised)],
            Build::Rust { optimised } => ["rust-debug", "rust-release"][usize::from(optimised)],
            Build::Tokio => "tokio",
            Build::Go => "go",
            Build::Java => "java",
        };
        format!("{build}/{}", self.scenario)
    }

    pub fn command(&self, is_padded: bool, milliseconds: u64) -> Vec<String> {
        self.command_of_length(is_padded, &milliseconds.to_string())
    }

    /// Each of a positive's threads or tasks makes this many rounds.
    pub fn fixed_work(&self, is_padded: bool, rounds: u64) -> Vec<String> {
        self.command_of_length(is_padded, &format!("{rounds}x"))
    }

    fn command_of_length(&self, is_padded: bool, length: &str) -> Vec<String> {
        let flags = |level: &'static str, padding: &'static str| {
            [level].into_iter().chain(is_padded.then_some(padding)).collect::<Vec<_>>()
        };
        let arguments = |scenario: &str| [scenario, length].map(str::to_owned);
        let with_padding = |program: &[String]| {
            [program, &arguments(self.scenario), &["padded".to_owned()][..is_padded.into()]].concat()
        };
        let program = match self.build {
            Build::Go => return with_padding(&[compile("tests/workloads/sharing.go", &[])]),
            Build::Java => {
                let classes = compile("tests/workloads/Sharing.java", &[]);
                return with_padding(&["java", "-cp", &classes, "Sharing"].map(str::to_owned));
            }
            Build::C { optimised } => compile(
                "tests/workloads/sharing.c",
                &flags(if optimised { "-O2" } else { "-O0" }, "-DPADDED"),
            ),
            Build::Rust { optimised } => compile(
                "tests/workloads/sharing.rs",
                &flags(if optimised { "-O" } else { "-Copt-level=0" }, "--cfg=padded"),
            ),
            Build::Tokio => built_by_cargo("hopping-tasks"),
        };
        let scenario = if is_padded && self.build == Build::Tokio { "carried" } else { self.scenario };
        [program].into_iter().chain(arguments(scenario)).collect()
    }

    /// What physaddr needs for it.
    pub fn flags(&self) -> &'static str {
        if self.scenario == "outside_writer" { "--no-inherit" } else { "" }
    }

    pub fn profile(&self, flags: &str, milliseconds: u64) -> serde_json::Value {
        let flags = format!("{flags} {}", self.flags());
        top(&flags, &self.command(false, milliseconds).iter().map(String::as_str).collect::<Vec<_>>()).0
    }
}
