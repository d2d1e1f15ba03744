//! Recipes against single-stepped programs, where the true previous instruction and its address are known.
//!
//! `PHYSADDR_ORACLE_STEPS` sets the steps for each program. `PHYSADDR_ORACLE_DETAIL` lists the most frequent
//! wrong and unresolved sites even when a test passes.

// The x86 tracer needs an x86 host, which covers A64 too.
#![cfg(target_arch = "x86_64")]

mod a64;
mod answer;
mod child;
mod judge;
mod memory;
mod programs;
mod report;
mod trace;
mod truth;
mod x86;

use std::io::Write;

use crate::programs::{Arch, Program, has};
use crate::report::Report;

const SHORT_X86_STEPS: u64 = 100_000;
const SHORT_A64_STEPS: u64 = 30_000;
const LONG_STEPS: u64 = 1_000_000;

/// Writes past the harness's capture, so that a test that passes shows it too.
fn show(text: &str) {
    std::io::stderr().write_all(text.as_bytes()).unwrap();
}

/// Whether a test that lacks `requirement` should return. `cargo xtask test` then counts it as skipped.
fn lacks(requirement: &str, is_present: bool) -> bool {
    if !is_present {
        show(&format!("SKIPPED: needs {requirement}\n"));
    }
    !is_present
}

fn check(name: &str, arch: Arch, program: Option<Program>, steps: u64) {
    let Some(Program { command, script, root }) = program else { return };
    let steps: u64 = std::env::var("PHYSADDR_ORACLE_STEPS").map_or(steps, |steps| steps.parse().unwrap());
    let report: Report = match arch {
        Arch::X86 => trace::trace(&mut x86::Native::start(command, script), steps),
        Arch::A64 if !(has(a64::QEMU) && has(a64::OBJDUMP)) => return,
        Arch::A64 => trace::trace(&mut a64::Emulated::start(command, script, root.as_deref()), steps),
    };
    report.conclude(name);
}

macro_rules! tests {
    ($(#[$attribute:meta])? $steps:ident, $arch:ident:) => {};
    ($(#[$attribute:meta])? $steps:ident, $arch:ident: $name:ident = $program:expr, $($rest:tt)*) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            check(stringify!($name), Arch::$arch, $program, $steps);
        }
        tests! { $(#[$attribute])? $steps, $arch: $($rest)* }
    };
}

mod short {
    use super::*;

    tests! { SHORT_X86_STEPS, X86: x86_cpp = programs::cpp(Arch::X86), }
    tests! { SHORT_A64_STEPS, A64: a64_c_o2 = programs::c_for_a64("-O2"), }
}

mod long {
    use super::*;

    tests! { #[ignore = "takes minutes"] LONG_STEPS, X86:
        x86_sqlite = programs::sqlite(Arch::X86),
        x86_python = programs::python(Arch::X86),
        x86_cpp = programs::cpp(Arch::X86),
        x86_rust = programs::rust(Arch::X86),
        x86_go = programs::go(Arch::X86),
    }
    tests! { #[ignore = "takes minutes"] LONG_STEPS, A64:
        a64_c_o0 = programs::c_for_a64("-O0"),
        a64_c_os = programs::c_for_a64("-Os"),
        a64_c_o2 = programs::c_for_a64("-O2"),
        a64_go = programs::go(Arch::A64),
        a64_cpp = programs::cpp(Arch::A64),
        a64_rust = programs::rust(Arch::A64),
        a64_sqlite = programs::sqlite(Arch::A64),
        a64_python = programs::python(Arch::A64),
    }
}
