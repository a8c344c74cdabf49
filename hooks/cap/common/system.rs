//! The few calls that are made to libc, as safe functions. The constants are those of 64-bit Linux.

use alloc::ffi::CString;
use alloc::string::String;
use alloc::{format, vec, vec::Vec};
use core::ffi::{CStr, c_char, c_int};
use core::fmt;
use core::ops::Range;
use core::ptr::NonNull;
use core::time::Duration;

const O_RDONLY_CLOEXEC: c_int = 0o2_000_000;
const O_WRONLY_CLOEXEC: c_int = 0o2_000_001;
const SEEK_SET: c_int = 0;
const SEEK_CUR: c_int = 1;
const F_OFD_GETLK: c_int = 36;
const F_OFD_SETLK: c_int = 37;
const F_RDLCK: i16 = 0;
const F_WRLCK: i16 = 1;
const F_UNLCK: i16 = 2;
const CLOCK_MONOTONIC: c_int = 1;
const POLLIN: i16 = 1;
const PATH_MAX: usize = 4096;
const STDERR: c_int = 2;

#[repr(C)]
struct Flock {
    kind: i16,
    whence: i16,
    start: u64,
    length: u64,
    pid: i32,
}

#[repr(C)]
#[derive(Default)]
struct Timespec {
    seconds: u64,
    nanoseconds: u64,
}

#[repr(C)]
struct Poll {
    file: c_int,
    events: i16,
    happened: i16,
}

unsafe extern "C" {
    fn poll(files: &mut Poll, count: u64, milliseconds: c_int) -> c_int;
    fn realpath(path: *const c_char, resolved: &mut [u8; PATH_MAX]) -> *const c_char;
    fn unsetenv(name: *const c_char) -> c_int;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn read(file: c_int, buffer: *mut u8, size: usize) -> isize;
    fn write(file: c_int, buffer: *const u8, size: usize) -> isize;
    fn pwrite(file: c_int, buffer: *const u8, size: usize, offset: i64) -> isize;
    fn pread(file: c_int, buffer: *mut u8, size: usize, offset: u64) -> isize;
    fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn getenv(name: *const c_char) -> *mut c_char;
    fn setenv(name: *const c_char, value: *const c_char, replace: c_int) -> c_int;
    static program_invocation_short_name: *const c_char;
    pub(crate) safe fn close(file: c_int) -> c_int;
    safe fn lseek(file: c_int, offset: i64, whence: c_int) -> i64;
    safe fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int;
    safe fn strerror(errno: c_int) -> *const c_char;
    safe fn __errno_location() -> *const c_int;
    safe fn usleep(microseconds: u32) -> c_int;
    pub safe fn getpid() -> u32;
    pub safe fn pthread_self() -> usize;
    pub safe fn _exit(code: c_int) -> !;
}

/// Why a call failed, in words.
pub type Result<T> = core::result::Result<T, String>;

pub(crate) fn last_error() -> String {
    // SAFETY: libc gives this thread's `errno`.
    error_text(unsafe { *__errno_location() })
}

pub(crate) fn error_text(errno: c_int) -> String {
    // SAFETY: libc gives a terminated string for any value.
    let text = unsafe { CStr::from_ptr(strerror(errno)) };
    text.to_string_lossy().into_owned()
}

/// Returns whether there is any by the deadline. A signal can cut any one wait short.
pub(crate) fn wait_for_input(file: c_int, deadline: Duration) -> bool {
    while let Some(left) = deadline.checked_sub(now()) {
        let mut file = Poll {
            file,
            events: POLLIN,
            happened: 0,
        };
        let milliseconds = (left.as_millis() + 1).try_into().unwrap_or(c_int::MAX);
        // SAFETY: there is one entry.
        if unsafe { poll(&mut file, 1, milliseconds) } > 0 {
            return true;
        }
    }
    false
}

/// The path with its links followed. `None` if there is no such file.
pub fn real_path(path: &CStr) -> Option<String> {
    let mut resolved = [0; PATH_MAX];
    // SAFETY: the path is terminated, and the buffer has the length that libc needs.
    if unsafe { realpath(path.as_ptr(), &mut resolved) }.is_null() {
        return None;
    }
    Some(
        CStr::from_bytes_until_nul(&resolved)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

/// A file that is open for reading. Its locks belong to this opening, and end with its last descriptor.
pub struct File {
    descriptor: c_int,
    /// The file's position is left here, which tells this opening from any other.
    mark: i64,
}

impl File {
    /// Returns the file with its content, of which at most `limit` bytes are read.
    pub fn open(path: &CStr, limit: usize) -> Result<(Self, Vec<u8>)> {
        // SAFETY: the path is terminated.
        let descriptor = unsafe { open(path.as_ptr(), O_RDONLY_CLOEXEC) };
        if descriptor < 0 {
            return Err(last_error());
        }
        let mut content = vec![0; limit];
        // SAFETY: the buffer has `limit` bytes.
        let length = unsafe { read(descriptor, content.as_mut_ptr(), limit) };
        let length = usize::try_from(length).map_err(|_| last_error());
        let mark = lseek(descriptor, i64::from(noise()) + 1, SEEK_SET);
        let file = Self { descriptor, mark };
        content.truncate(length?);
        Ok((file, content))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        // SAFETY: the buffer has this length.
        if unsafe { pread(self.descriptor, buffer.as_mut_ptr(), buffer.len(), offset) } < 0 {
            return Err(last_error());
        }
        Ok(())
    }

    /// Some programs close every descriptor, and may then open another file under the same number.
    pub fn is_still_open(&self) -> bool {
        lseek(self.descriptor, 0, SEEK_CUR) == self.mark
    }

    /// Takes a read lock, which no other read lock can block.
    pub fn lock(&self, range: Range<u64>) -> Result<()> {
        self.control(F_OFD_SETLK, F_RDLCK, range).map(drop)
    }

    pub fn unlock(&self, range: Range<u64>) -> Result<()> {
        self.control(F_OFD_SETLK, F_UNLCK, range).map(drop)
    }

    /// The whole extent of any one lock that another opening has in `range`.
    pub fn other_lock_in(&self, range: Range<u64>) -> Result<Option<Range<u64>>> {
        let found = self.control(F_OFD_GETLK, F_WRLCK, range)?;
        if found.kind == F_UNLCK {
            return Ok(None);
        }
        Ok(Some(found.start..found.start + found.length))
    }

    /// `range` must not be empty, because the kernel reads a length of 0 as "to the end".
    fn control(&self, command: c_int, kind: i16, range: Range<u64>) -> Result<Flock> {
        let mut lock = Flock {
            kind,
            whence: 0,
            start: range.start,
            length: range.end - range.start,
            pid: 0,
        };
        // SAFETY: both commands take a pointer to a `struct flock`.
        if unsafe { fcntl(self.descriptor, command, &raw mut lock) } < 0 {
            return Err(last_error());
        }
        Ok(lock)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.is_still_open() {
            close(self.descriptor);
        }
    }
}

/// Replaces some bytes of a file, if this process may.
pub fn overwrite(path: &CStr, offset: i64, bytes: &[u8]) {
    // SAFETY: the path is terminated.
    let descriptor = unsafe { open(path.as_ptr(), O_WRONLY_CLOEXEC) };
    if descriptor >= 0 {
        // SAFETY: the buffer has this length.
        unsafe { pwrite(descriptor, bytes.as_ptr(), bytes.len(), offset) };
        close(descriptor);
    }
}

/// Whether `id` is that of this process, or of one of its threads.
pub fn is_own_thread(id: u32) -> bool {
    let path = CString::new(format!("/proc/self/task/{id}")).unwrap_or_default();
    // SAFETY: the path is terminated.
    id == getpid() || unsafe { access(path.as_ptr(), 0) } == 0
}

pub fn variable(name: &CStr) -> Option<String> {
    // SAFETY: the name is terminated. So is any value, and glibc never frees one.
    let value = unsafe { CStr::from_ptr(NonNull::new(getenv(name.as_ptr()))?.as_ptr()) };
    Some(value.to_string_lossy().into_owned())
}

/// Returns whether there was memory for it.
pub fn set_variable(name: &CStr, value: &str) -> bool {
    let value = CString::new(value).unwrap_or_default();
    // SAFETY: both are terminated, and libc copies them.
    unsafe { setenv(name.as_ptr(), value.as_ptr(), 1) == 0 }
}

pub fn remove_variable(name: &CStr) {
    // SAFETY: the name is terminated.
    unsafe { unsetenv(name.as_ptr()) };
}

pub fn program_name() -> &'static CStr {
    // SAFETY: glibc points this at a terminated string before any library starts.
    unsafe { CStr::from_ptr(program_invocation_short_name) }
}

/// The time since some moment in the past.
pub fn now() -> Duration {
    let mut time = Timespec::default();
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    Duration::from_secs(time.seconds) + Duration::from_nanos(time.nanoseconds)
}

/// A number that is likely to differ between calls and between processes. Nothing relies on that.
pub fn noise() -> u32 {
    now().subsec_nanos() ^ getpid().reverse_bits()
}

pub fn pause_up_to(microseconds: u32) {
    usleep(noise() % microseconds);
}

pub fn write_to_stderr(text: &str) {
    // SAFETY: the text has this length.
    unsafe { write(STDERR, text.as_ptr(), text.len()) };
}

/// Writes one line for the user, in one piece.
pub fn tell(message: fmt::Arguments) {
    write_to_stderr(&format!("tfgpu: {message}\n"));
}
