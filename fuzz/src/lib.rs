//! Joins the parsers' checks, which the seeded tests also run, to libFuzzer.
//!
//! **Internal.** Every item here may change in any release.
#![doc(hidden)]

#[path = "../../physaddr/tests/library/any_input/mod.rs"]
pub mod any_input;

/// Adds the seeds to the corpus that cargo-fuzz keeps for the target.
pub fn plant(target: &str, seeds: Vec<Vec<u8>>) {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&folder).expect("cannot create the corpus");
    for (index, seed) in seeds.iter().enumerate() {
        std::fs::write(folder.join(format!("seed-{index}")), seed).expect("cannot write a seed");
    }
}

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::plant(stringify!($name), $crate::any_input::$name::seeds()),
            |input: &[u8]| $crate::any_input::$name::check(input)
        );
    };
}
