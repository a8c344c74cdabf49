//! Runs a program and reads its answer, under a deadline, without disturbing the process that this library is in.

use crate::system::{self, Result, last_error};
use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int, c_short};
use core::ptr::{null, null_mut};
use core::time::Duration;

const O_CLOEXEC: c_int = 0o2_000_000;
const POSIX_SPAWN_SETSIGMASK: c_short = 8;
const WNOHANG: c_int = 1;
const SIGKILL: c_int = 9;
const STDOUT: c_int = 1;
/// An answer that lacks this has been cut short.
const LAST_LINE: &str = "end\n";

/// Each of glibc's types for `posix_spawn` fits in it, and so does a set of signals.
type Opaque = [u64; 64];
type List = *const *const c_char;

unsafe extern "C" {
    fn posix_spawn(
        pid: &mut c_int,
        path: *const c_char,
        files: &Opaque,
        attributes: &Opaque,
        arguments: List,
        env: List,
    ) -> c_int;
    fn posix_spawn_file_actions_init(files: &mut Opaque) -> c_int;
    fn posix_spawn_file_actions_adddup2(files: &mut Opaque, from: c_int, to: c_int) -> c_int;
    fn posix_spawn_file_actions_destroy(files: &mut Opaque) -> c_int;
    fn posix_spawnattr_init(attributes: &mut Opaque) -> c_int;
    fn posix_spawnattr_setflags(attributes: &mut Opaque, flags: c_short) -> c_int;
    fn posix_spawnattr_setsigmask(attributes: &mut Opaque, signals: &Opaque) -> c_int;
    fn read(file: c_int, buffer: *mut u8, size: usize) -> isize;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    safe fn sigfillset(signals: &mut Opaque) -> c_int;
    safe fn pipe2(ends: &mut [c_int; 2], flags: c_int) -> c_int;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    static environ: List;
}

/// What the program has printed before its last line, which is `end`.
pub fn answer_of(words: &[CString], patience: Duration) -> Result<String> {
    let mut ends = [0; 2];
    if pipe2(&mut ends, O_CLOEXEC) < 0 {
        return Err(last_error());
    }
    let [reader, writer] = ends;
    let started = start(words, writer);
    system::close(writer);
    let answer = started.and_then(|pid| {
        let answer = read_answer(reader, system::now() + patience);
        reap(pid, answer.is_ok());
        answer
    });
    system::close(reader);
    answer
}

/// Unlike `fork`, this runs none of the program's handlers. The child's signals are blocked, because a
/// Ctrl-C that killed it would leave the program to go on with no lease.
fn start(words: &[CString], output: c_int) -> Result<c_int> {
    let arguments = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([null()]));
    let env = env_without_loaders_variables();
    let [mut files, mut attributes, mut signals] = [[0; 64]; 3];
    let mut pid = 0;
    sigfillset(&mut signals);
    // SAFETY: each structure is initialised before it is used, and both lists end with null.
    let errno = unsafe {
        posix_spawn_file_actions_init(&mut files);
        posix_spawn_file_actions_adddup2(&mut files, output, STDOUT);
        posix_spawnattr_init(&mut attributes);
        posix_spawnattr_setsigmask(&mut attributes, &signals);
        posix_spawnattr_setflags(&mut attributes, POSIX_SPAWN_SETSIGMASK);
        let errno = posix_spawn(
            &mut pid,
            arguments[0],
            &files,
            &attributes,
            arguments.as_ptr(),
            env.as_ptr(),
        );
        posix_spawn_file_actions_destroy(&mut files);
        errno
    };
    if errno != 0 {
        return Err(system::error_text(errno));
    }
    Ok(pid)
}

/// The user's own libraries could break the child, and ours must not be loaded into it.
fn env_without_loaders_variables() -> Vec<*const c_char> {
    let mut kept = Vec::new();
    // SAFETY: `environ` is null, or a list of terminated strings that ends with null.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            if !CStr::from_ptr(*entry).to_bytes().starts_with(b"LD_") {
                kept.push(*entry);
            }
            entry = entry.add(1);
        }
    }
    kept.push(null());
    kept
}

fn read_answer(reader: c_int, deadline: Duration) -> Result<String> {
    let mut answer = Vec::new();
    loop {
        if let Some(lines) = answer.strip_suffix(LAST_LINE.as_bytes())
            && lines.last().is_none_or(|byte| *byte == b'\n')
        {
            return Ok(String::from_utf8_lossy(lines).into_owned());
        }
        if !system::wait_for_input(reader, deadline) {
            return Err("it does not answer".into());
        }
        let mut piece = [0; 1024];
        // SAFETY: the buffer has this length.
        match usize::try_from(unsafe { read(reader, piece.as_mut_ptr(), piece.len()) }) {
            Ok(length @ 1..) => answer.extend(&piece[..length]),
            _ => return Err("it has ended with no answer".into()),
        }
    }
}

/// A child that has not answered may be stuck in the driver, so it is not waited for.
fn reap(pid: c_int, has_answered: bool) {
    let options = if has_answered { 0 } else { WNOHANG };
    // SAFETY: the status is not asked for. An answer of 0 shows that the PID is still the child's.
    if unsafe { waitpid(pid, null_mut(), options) } == 0 {
        kill(pid, SIGKILL);
    }
}
