//! A Unix socket on which each connection has one line of question, and one of answer.

use super::logging::OrLog;
use super::{background, files};
use nix::fcntl::{OFlag, open, openat};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstat};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MOST_LINE_BYTES: u64 = 16 << 10;
/// Whoever connects must ask within this time.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Listener(UnixListener);

/// A socket's address is short, so it is given by a descriptor.
fn short_path(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn open_folder(folder: &Path) -> io::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(open(folder, flags, Mode::empty())?)
}

impl Listener {
    /// It replaces any earlier socket of this name. Every user may connect.
    pub fn at(folder: &Path, name: &str) -> io::Result<Self> {
        let folder = open_folder(folder)?;
        let path = short_path(&folder).join(name);
        files::remove_if_exists(&path)?;
        let listener = files::unmasked(|| UnixListener::bind(&path))?;
        listener.set_nonblocking(true)?;
        files::above_standard_streams(listener).map(Self)
    }

    /// Waits this long for a caller. `answer` gets the question and the caller's user ID, in a process of its
    /// own, so that no caller can hold another up.
    pub fn serve_one(&self, patience: Duration, answer: impl FnOnce(&str, u32) -> String) {
        let mut events = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        if poll(
            &mut events,
            PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX),
        ) != Ok(1)
        {
            return;
        }
        let Some((stream, _)) = self.0.accept().or_log("accept a connection") else {
            return;
        };
        let respond = || {
            stream.set_read_timeout(Some(QUESTION_TIMEOUT))?;
            let question = read_line(&stream)?;
            let uid = net::sockopt::socket_peercred(&stream)?.uid.as_raw();
            (&stream).write_all(format!("{}\n", answer(&question, uid)).as_bytes())
        };
        let spawned = background::spawn(&[stream.as_fd()], || {
            respond().or_log("answer a caller");
        });
        spawned.or_log("start to answer a caller");
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// It never waits. The directory may be another user's, so only a socket of that user's own will do.
pub fn connect(folder: &Path, name: &str) -> io::Result<UnixStream> {
    let folder = open_folder(folder)?;
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let file = File::from(openat(&folder, name, flags, Mode::empty())?);
    let found = file.metadata()?;
    if !found.file_type().is_socket() || found.uid() != fstat(&folder)?.st_uid {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let file = OwnedFd::from(file);
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(short_path(&file))?)?;
    Ok(socket.into())
}

pub fn ask(mut stream: UnixStream, question: &str, patience: Duration) -> io::Result<String> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(format!("{question}\n").as_bytes())?;
    read_line(&stream)
}

fn read_line(stream: &UnixStream) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(stream.take(MOST_LINE_BYTES)).read_line(&mut line)?;
    match line.strip_suffix('\n') {
        Some(line) => Ok(line.into()),
        None => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
