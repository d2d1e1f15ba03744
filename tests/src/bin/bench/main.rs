//! Measures physaddr: `bench [NAME [ARGUMENTS]]`. `docs/measurements.md` has the methods.

mod accuracy;
mod advice;
mod busy;
mod cost;
mod diagnoses;
mod experiments;
mod footprint;
mod memory;
mod named;
mod names;
mod programs;
mod rounds;
mod stalls;

type Benchmark = fn(&[String]);

const BENCHMARKS: [(&str, Benchmark); 17] = [
    ("accuracy", accuracy::run),
    ("stalls", stalls::run),
    ("advice", advice::run),
    ("try", experiments::run),
    ("diagnoses", |_| diagnoses::run()),
    ("cost", |_| cost::run()),
    ("slowdown", |_| cost::slowdown()),
    ("start", |_| cost::start_to_report()),
    ("system-calls", |_| busy::system_calls()),
    ("servers", |_| busy::servers()),
    ("footprint", |_| footprint::run()),
    ("named", named::run),
    ("names", |_| names::run()),
    ("programs", programs::run),
    ("screens", |_| programs::screens::run()),
    ("tree", |_| memory::of_whole_tree()),
    ("memory", memory::run),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((chosen, arguments)) = arguments.split_first() else {
        return BENCHMARKS.iter().for_each(|(_, run)| run(&[]));
    };
    match BENCHMARKS.iter().find(|(name, _)| name == chosen) {
        Some((_, run)) => run(arguments),
        None => {
            eprintln!("no benchmark is called {chosen}; `cargo xtask bench --help` lists them");
            std::process::exit(2);
        }
    }
}
