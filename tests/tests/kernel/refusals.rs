use std::os::unix::process::CommandExt;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::process::{binary, command, run, shell};

#[test]
fn without_privileges_the_capabilities_are_named() {
    let scratch = Scratch::default();
    let copy = scratch.copy(&binary(), "physaddr");
    run(command(&[&copy, "top", "--", "true"]).uid(65534).current_dir("/"))
        .assert_refusal(1, "missing CAP_BPF and CAP_PERFMON");
    let doctor =
        run(command(&[&copy, "doctor"]).uid(65534).current_dir("/").env("KUBERNETES_SERVICE_HOST", "set"));
    assert!(doctor.status == Some(1) && doctor.stdout.contains("runAsUser"), "{doctor:?}");
}

#[test]
fn without_btf_the_kernel_option_is_named() {
    shell("unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec $0 top -- true' $0")
        .assert_refusal(1, "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn a_kernel_that_refuses_to_load_gives_one_line() {
    run(&mut command(&[&probe(), "deny_bpf", &binary(), "top", "--", "true"])).assert_refusal(1, "seccomp");
}
