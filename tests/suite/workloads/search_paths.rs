//! A job's search paths gain tfgpu's directories, and are otherwise left as they were.

use crate::support::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[test]
fn a_search_path_that_is_not_utf_8_keeps_its_bytes() {
    const IN_LATIN_1: &[u8] = b"/home/ren\xe9/lib";
    let host = Host::with_cuda(1);
    host.configure("enforce = 'library'");
    for variable in ["PYTHONPATH", "LD_LIBRARY_PATH"] {
        let file = host.path(variable);
        host.tfgpu("run --memory 4GiB sh -c")
            .arg(format!("printf %s \"${variable}\" >{file:?}"))
            .env(variable, OsStr::from_bytes(IN_LATIN_1))
            .ok();
        let value = std::fs::read(file).unwrap();
        let theirs = [b":", IN_LATIN_1].concat();
        assert!(value.ends_with(&theirs), "{}", value.escape_ascii());
    }
}
