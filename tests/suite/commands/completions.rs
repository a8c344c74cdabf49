//! `tfgpu completions`.

use crate::support::*;

#[test]
fn bash_completes_commands() {
    let script = command(TFGPU).words("completions bash").ok()
        + "COMP_WORDS=(tfgpu unc); COMP_CWORD=1; _tfgpu tfgpu unc tfgpu; echo $COMPREPLY";
    assert_eq!(command("bash").feed(&script).ok(), "uncordon\n");
}
