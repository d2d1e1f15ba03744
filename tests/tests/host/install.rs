use physaddr_tests::build::{Scratch, demo, project, text};
use physaddr_tests::process::{binary, shell};

#[test]
fn the_binary_is_static_and_under_12_mb() {
    assert!(std::fs::metadata(binary()).unwrap().len() < 12_000_000);
    assert!(!shell("readelf -ld $0").succeeded().stdout.contains("NEEDED"));
}

#[test]
#[ignore = "builds everything again"]
fn cargo_install_needs_stable_rust_alone() {
    let scratch = Scratch::default();
    let (root, here, demo) = (text(project("")), scratch.path(""), demo(false));
    let unoptimised =
        "--debug --config profile.dev.opt-level=0 --config 'profile.dev.package.\"*\".opt-level=0'";
    let install =
        format!("cargo install -q --locked --force {unoptimised} --root {here} --target-dir {here}/target");
    // The shared crate is on no registry before a release, so its package stands in.
    let from_package = format!(
        "cargo package -q --manifest-path {root}/Cargo.toml --target-dir . --no-verify --allow-dirty -p physaddr-common -p physaddr
         for name in physaddr-common physaddr; do mkdir $name; tar -xf package/$name-[0-9]*.crate --strip-components=1 -C $name; done
         {install} --path physaddr --config 'patch.crates-io.physaddr-common.path=\"physaddr-common\"'"
    );
    for script in [format!("{install} --git file://{root} physaddr"), from_package] {
        let table =
            shell(&format!("set -e; cd {here}; {script}\n bin/physaddr top -- {demo}")).succeeded().stdout;
        assert!(table.contains("stats.requests"), "{table}");
    }
}
