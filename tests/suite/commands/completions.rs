//! `tfgpu completions`.

use crate::support::*;

fn completed_by_bash(start: &str) -> String {
    let script = command(TFGPU).words("completions bash").ok()
        + &format!(
            "COMP_WORDS=(tfgpu {start}); COMP_CWORD=1; _tfgpu tfgpu {start} tfgpu; echo ${{COMPREPLY[*]}}"
        );
    command("bash").feed(&script).ok()
}

#[test]
fn bash_completes_commands_and_global_flags() {
    assert_eq!(completed_by_bash("unc"), "uncordon\n");
    assert_eq!(completed_by_bash("--c"), "--config\n");
}

#[test]
fn the_commands_that_only_engines_and_packages_call_are_not_offered() {
    assert_eq!(completed_by_bash("self"), "selftest\n");
    assert_eq!(completed_by_bash("ho"), "\n");
}
