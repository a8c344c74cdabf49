//! One question and its answer over a Unix socket, under a deadline. The constants are those of 64-bit Linux.

use crate::system::{self, Result, last_error};
use alloc::string::String;
use core::ffi::{CStr, c_int};
use core::time::Duration;

const AF_UNIX: u16 = 1;
const STREAM_NONBLOCK_CLOEXEC: c_int = 0o2_004_001;
const MSG_NOSIGNAL: c_int = 0x4000;
const PATH_BYTES: usize = 108;
const ADDRESS_BYTES: u32 = 110;
const MOST_ANSWER_BYTES: usize = 1024;

#[repr(C)]
struct Address {
    family: u16,
    path: [u8; PATH_BYTES],
}

unsafe extern "C" {
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn connect(socket: c_int, address: &Address, length: u32) -> c_int;
    fn send(socket: c_int, buffer: *const u8, size: usize, flags: c_int) -> isize;
    fn recv(socket: c_int, buffer: *mut u8, size: usize, flags: c_int) -> isize;
}

struct Socket(c_int);

/// Returns the answer's line, or `None` if none has come in time.
pub fn ask(path: &CStr, question: &str, patience: Duration) -> Result<Option<String>> {
    let deadline = system::now() + patience;
    let socket = Socket::connect(path)?;
    // SAFETY: the text has this length. It is far shorter than a new socket's buffer.
    if unsafe { send(socket.0, question.as_ptr(), question.len(), MSG_NOSIGNAL) } < 0 {
        return Err(last_error());
    }
    if !system::wait_for_input(socket.0, deadline) {
        return Ok(None);
    }
    let mut answer = [0; MOST_ANSWER_BYTES];
    // SAFETY: the buffer has this length.
    let length = unsafe { recv(socket.0, answer.as_mut_ptr(), answer.len(), 0) };
    match usize::try_from(length) {
        Ok(length @ 1..) => Ok(Some(
            String::from_utf8_lossy(&answer[..length]).trim_end().into(),
        )),
        _ => Err("it hung up".into()),
    }
}

impl Socket {
    fn connect(path: &CStr) -> Result<Self> {
        let path = path.to_bytes_with_nul();
        let mut address = Address {
            family: AF_UNIX,
            path: [0; PATH_BYTES],
        };
        let place = address
            .path
            .get_mut(..path.len())
            .ok_or("its path is too long")?;
        place.copy_from_slice(path);
        let descriptor = socket(AF_UNIX.into(), STREAM_NONBLOCK_CLOEXEC, 0);
        if descriptor < 0 {
            return Err(last_error());
        }
        let socket = Self(descriptor);
        // SAFETY: the address has this length.
        if unsafe { connect(socket.0, &address, ADDRESS_BYTES) } < 0 {
            return Err(last_error());
        }
        Ok(socket)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        system::close(self.0);
    }
}
