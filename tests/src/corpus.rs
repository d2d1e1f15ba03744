//! The recordings in `tests/corpus`, and how each is made.

use crate::advice::{COLLIDING, COLLISIONS};
use crate::build::{Scratch, compile, project, text};
use crate::{hostile, suite};

const SUITE_MS: u64 = 2000;

/// Each line has a name, physaddr's flags, a source with its compiler's flags, and a command. In the command, `@` is
/// what was compiled, and `%` is an empty folder. Sources other than the demo are in `tests/workloads`.
const CASES: &str = "
demo/plain            |                           | demo/counters.c -O2                 | @
demo/again            |                           | demo/counters.c -O2                 | @
demo/padded           |                           | demo/counters.c -O2 -DPADDED        | @
demo/nameless         |                           | demo/counters.c -O2 -g0             | @
demo/one-cpu          |                           | demo/counters.c -O2                 | taskset 1 @
demo/confirmed        | --confirm                 | demo/counters.c -O2                 | @
demo/frames           |                           | demo/frames.c -O2                   | @
demo/frames-by-row    |                           | demo/frames.c -O2 -DBY_ROW          | @
demo/frames-mended    |                           | demo/frames.c -O2 -DBY_ROW -DREUSE  | @
cases/shards          |                           | cases/shards.c -O2                  | @ 1
cases/shards-padded   |                           | cases/shards.c -O2                  | @ 1 padded
cases/shards-brief    | -D 500ms -d 250ms -p      | cases/shards.c -O2                  | @ 9
cases/shards-one-side | -D 500ms -d 250ms -C 0 -p | cases/shards.c -O2                  | @ 9
cases/routes          |                           | cases/routes.go                     | @ 1
cases/routes-padded   |                           | cases/routes.go                     | @ 1 padded
cases/settings        |                           | cases/settings.c -O2                | @ plain 1
cases/settings-padded |                           | cases/settings.c -O2                | @ padded 1
cases/straight        |                           | cases/settings.c -O2 -DSTRAIGHT     | @ plain 1
cases/straight-padded |                           | cases/settings.c -O2 -DSTRAIGHT     | @ padded 1
cases/shop            |                           | cases/shop.c -O2                    | @ plain 1
cases/thin-objects    |                           | sharing.c -O2                       | @ many_objects 400
cases/turns-50us      |                           | cases/turns.c -O2                   | @ 1 50
cases/turns-200us     |                           | cases/turns.c -O2                   | @ 1 200
cases/turns-1ms       |                           | cases/turns.c -O2                   | @ 1 1000
cases/jobs-O0         |                           | cases/jobs.c -O0                    | @ plain 1
cases/jobs-O2         |                           | cases/jobs.c -O2                    | @ plain 1
cases/latches         |                           | cases/latches.c -O0                 | @ plain 1
cases/workers-O0      | --all-user                | cases/workers.cpp -O0               | @ 1
cases/workers-O2      | --all-user                | cases/workers.cpp -O2               | @ 1
cases/two-roles       | --all-user -d 1           | cases/two-roles.c -O2               | @
cases/arc             |                           | cases/service.rs -O                 | @ 1 arc
cases/unseen          |                           | unseen.c -O2                        | @
cases/compute         | --all-user                | cases/compute.c -O2                 | @ 2000
cases/progress        | --all-user                | cases/progress.c -O2                | @ 6000 3
cases/tangled-line    | --all-user                | cases/tangled.c -O2                 | @ line 2000
cases/tangled-struct  | --all-user                | cases/tangled.c -O2                 | @ struct 2000
cases/meters          |                           | cases/Meters.java                   | java -XX:ObjectAlignmentInBytes=64 -cp @ Meters 2
cases/interfaces      | --all-user                | names/Shapes.java                   | java -cp @ Shapes interfaces 1200
cases/checks          | --all-user -D 500ms       | cases/Checks.java                   | java -cp @ Checks 2500
lives/malloc          | --all-user                | cases/lives.c -O2                   | @ malloc
lives/brk             | --all-user                | cases/lives.c -O2                   | @ brk
lives/madvise         | --all-user                | cases/lives.c -O2                   | @ madvise
lives/file            | --all-user                | cases/lives.c -O2                   | @ file
lives/briefly         | --all-user                | cases/lives.c -O2                   | @ briefly
lives/contended       | --all-user                | cases/lives.c -O2                   | @ contended
processes/segment     |                           | probe -O2 -static                   | @ segment 8 500
processes/apart       |                           | probe -O2 -static                   | @ segment 128 500
processes/reader      | --all-user                | probe -O2 -static                   | @ private_reader % read-only 1000
processes/one-space   | --all-user                | probe -O2 -static                   | @ one_space 1000
processes/uncopied    | --all-user                | probe -O2 -static                   | @ uncopied
locks/mutex-O2        | --all-user                | locks/ledger.c -O2                  | @ mutex 1500
locks/mutex-O0        | --all-user                | locks/ledger.c -O0                  | @ mutex 1500
locks/mutex-static    | --all-user                | sharing.c -O2 -static               | @ one_lock 1500
locks/spin            | --all-user                | locks/ledger.c -O2                  | @ spin 1500
locks/cpp-O2          | --all-user -F 1999        | locks/registry.cpp -O2              | @ 1000
locks/cpp-O0          | --all-user -F 1999        | locks/registry.cpp -O0              | @ 1000
locks/go              | --all-user -F 1999        | locks/cache.go                      | @ 1000
locks/rust            | --all-user                | cases/service.rs -O                 | @ 1 mutex
locks/sleepers        | --waits                   | locks/sleepers.c -O2                | @
locks/readers-go      | --all-user                | locks/readers.go                    | @ read 2000
locks/readers-cpp     | --all-user                | locks/readers.cpp -O2               | @ read 2000
locks/readers-rust    | --all-user                | locks/readers.rs -O                 | @ 2000
locks/writers-go      | --all-user                | locks/readers.go                    | @ write 2000
locks/writers-cpp     | --all-user                | locks/readers.cpp -O2               | @ write 2000
misses/cells          | --all-user -d 1           | cases/cells.c -O2                   | @
misses/hash           | --all-user -F 1999        | cases/lookups.c -O2                 | @ 3 hash
misses/list           | --all-user -F 1999        | cases/lookups.c -O2                 | @ 2 list
misses/glibc-128M     | -D 3s -d 2                | spread.c -O2                        | @ 128
misses/jemalloc-512M  | -D 3s -d 2                | spread.c -O2 -Wl,--no-as-needed -l:libjemalloc.so.2 | @ 512
stalls/chase-l1       | --all-user                | stalls/cases/stalls.c -O2           | @ chase-l1 full 2
stalls/chase-much-work | -D 2s -d 2               | stalls/cases/stalls.c -O2           | @ chase-much-work full 9
stalls/skewed         | -D 2s -d 2                | stalls/cases/stalls.c -O2           | @ skewed full 9
stalls/column         | -D 1s -d 2                | stalls/cases/stalls.c -O2           | @ column full 9
stalls/stream         | -D 2s -d 2                | stalls/cases/stalls.c -O2           | @ stream full 9
stalls/map            |                           | stalls/cases/stdmap.cpp -O2         | @
stalls/map-small      |                           | stalls/cases/stdmap.cpp -O2         | @ 1000
stalls/tree           | -D 2s -d 2                | stalls/cases/uneven.c -O2           | @ tree 24 9
stalls/zipf           | -D 2s -d 2                | stalls/cases/uneven.c -O2           | @ zipf 24 9
stalls/allocated      | --allocations --all-user  | stalls/cases/uneven.c -O2           | @ even 22 2
stalls/crc            |                           | stalls/cases/compute.c -O2          | @ crc
stalls/mandel         |                           | stalls/cases/compute.c -O2          | @ mandel
stalls/branch         |                           | stalls/cases/compute.c -O2          | @ branch
stalls/divide         |                           | stalls/cases/compute.c -O2          | @ stream
stalls/requests       | -D 1s -d 2                | stalls/cases/requests.c -O2         | @ 9
stalls/contended      |                           | demo/counters.c -O2                 | @
stalls/padded         |                           | demo/counters.c -O2 -DPADDED        | @
causes/churn          |                           | causes/churn.c -O2                  | @ slow
causes/churn-mmap     | -d 1                      | causes/churn.c -O2                  | @ slow mmap
causes/churn-fixed    |                           | causes/churn.c -O2                  | @ fixed
causes/churn-jemalloc | -d 1                      | causes/churn.c -O2 -Wl,--no-as-needed -l:libjemalloc.so.2 | @ slow
causes/temporaries    | -d 1                      | causes/temporaries.cpp -O2          | @ slow
causes/slots          | -d 1                      | causes/slots.c -O2                  | @ slow
causes/slots-fixed    | -d 1                      | causes/slots.c -O2                  | @ fixed
causes/snapshot       |                           | causes/snapshot.c -O2               | @ slow
causes/grow           | -d 2                      | causes/grow.c -O2                   | @ slow
causes/growth         | -d 2                      | causes/growth.cpp -O2               | @ slow
causes/svc            | -D 3s -d 2                | causes/svc.go                       | @ slow
causes/svc-tuned      | -D 2s -d 2                | causes/svc.go                       | env GOGC=400 @ slow
causes/svc-fixed      | -D 1s -d 1                | causes/svc.go                       | @ fixed
causes/trees          | -d 1.5                    | causes/Trees.java                   | java -Xmx160m -cp @ Trees
causes/records        | -d 1.5                    | causes/records.js                   | node @
causes/queue          | -d 1.5                    | causes/queue.js                     | node @
causes/column-1024    |                           | causes/column.c -O2                 | @ slow 1024
causes/column-4096    |                           | causes/column.c -O2                 | @ slow 4096
causes/column-fixed   |                           | causes/column.c -O2                 | @ fixed 4096
causes/column-O0      |                           | causes/column.c -O0                 | @ slow 1024
causes/transpose      |                           | causes/transpose.c -O2              | @ slow
causes/grid           |                           | causes/grid.go                      | @ slow
causes/particles      |                           | causes/particles.cpp -O2            | @ slow
causes/chains         |                           | causes/chains.c -O2                 | @ slow
causes/chains-fixed   |                           | causes/chains.c -O2                 | @ fixed
causes/gather         |                           | causes/gather.c -O2                 | @ slow
causes/gather-fixed   | -F 1500                   | causes/gather.c -O2                 | @ fixed
causes/sessions       |                           | causes/sessions.c -O2               | @ slow
causes/sessions-L3    |                           | causes/sessions.c -O2               | @ slow 20000
causes/sessions-fixed |                           | causes/sessions.c -O2               | @ fixed
causes/padded         |                           | causes/padded.cpp -O2               | @ slow
causes/copy           |                           | causes/copy.c -O2                   | @ slow
causes/copy-fixed     |                           | causes/copy.c -O2                   | @ fixed
causes/positions      |                           | causes/positions.c -O2              | @ slow
causes/positions-fixed |                           | causes/positions.c -O2              | @ fixed
causes/split-page     |                           | causes/splitload.c -O2              | @ slow 4092
causes/split-line     |                           | causes/splitload.c -O2              | @ slow 60
causes/split-fixed    |                           | causes/splitload.c -O2              | @ fixed
causes/split-atomic   |                           | causes/splitatomic.c -O2            | @ slow
pages/scatter         | --all-user                | probe -O2 -static                   | @ scatter 1500
pages/scatter-huge    | --all-user                | probe -O2 -static                   | @ scatter 1500 huge
pages/one-line        |                           | probe -O2 -static                   | @ hot 1000
pages/one-line-huge   |                           | probe -O2 -static                   | @ hot 1000 huge
";

/// Builds the workload, and gives its command. It may use the folder.
type Prepare = Box<dyn Fn(&Scratch) -> Vec<String>>;

pub struct Entry {
    pub name: String,
    /// For `physaddr record`. If they end with `-p`, physaddr attaches to the command in place of starting it.
    pub flags: &'static str,
    pub prepare: Prepare,
}

/// The file of the recording with this name.
pub fn recording(name: &str) -> String {
    text(project("tests/corpus").join(name).with_added_extension("physaddr"))
}

/// The recording of one of [`COLLIDING`] at one of [`COLLISIONS`].
pub fn collision_name(source: &str, collision: &str) -> String {
    format!("layouts/{}-{collision}", source.rsplit('.').next().unwrap())
}

fn case(line: &'static str) -> Entry {
    let [name, flags, build, words] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    let prepare = move |scratch: &Scratch| {
        let build: Vec<&str> = build.split(' ').collect();
        let folder = if build[0].starts_with("demo/") { "" } else { "tests/workloads/" };
        let program = compile(&format!("{folder}{}", build[0]), &build[1..]);
        words.split(' ').map(|word| word.replace('@', &program).replace('%', &scratch.path(""))).collect()
    };
    Entry { name: name.to_owned(), flags, prepare: Box::new(prepare) }
}

pub fn entries() -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for workload in suite::all() {
        let prepare = Box::new(move |_: &Scratch| workload.command(false, SUITE_MS));
        entries.push(Entry { name: workload.name(), flags: workload.flags(), prepare });
    }
    entries.extend(CASES.trim().lines().map(case));
    for (source, flags) in COLLIDING {
        for collision in COLLISIONS {
            let prepare =
                Box::new(move |_: &Scratch| vec![compile(source, flags), collision.into(), "500".into()]);
            entries.push(Entry { name: collision_name(source, collision), flags: "", prepare });
        }
    }
    let prepare = Box::new(|scratch: &Scratch| hostile::workload(scratch, "1000"));
    entries.push(Entry { name: "hostile-names".to_owned(), flags: "", prepare });
    entries
}
