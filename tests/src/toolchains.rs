//! The compilers and runtimes that Debian lacks. `cargo xtask test` installs them, and says where in the environment.

use crate::lacks;

/// Each has `javac` beside it.
pub const JAVAS: [&str; 3] = ["java-11", "java-21", "java-25"];

/// Its program, or `None` if the test must be skipped.
pub fn toolchain(name: &str) -> Option<String> {
    let path: Option<String> =
        std::env::var(format!("PHYSADDR_{}", name.to_uppercase().replace('-', "_"))).ok();
    lacks(name, path.is_some());
    path
}
