//! A simulated host's syslog.

use super::{Host, Run, command};
use std::os::unix::net::UnixDatagram;

/// Runs `work`, and returns what it sent to the host's syslog socket. The socket's queue may be short,
/// so it is emptied meanwhile.
pub fn syslog_during(host: &Host, work: impl FnOnce()) -> String {
    let socket = UnixDatagram::bind(host.path("syslog")).unwrap();
    command("chmod 666").arg(host.path("syslog")).ok();
    let reader = std::thread::spawn(move || {
        let mut lines = String::new();
        let mut buffer = [0; 4096];
        while let length @ 1.. = socket.recv(&mut buffer).unwrap() {
            lines += &(String::from_utf8_lossy(&buffer[..length]) + "\n");
        }
        lines
    });
    work();
    let sender = UnixDatagram::unbound().unwrap();
    sender.send_to(&[], host.path("syslog")).unwrap();
    std::fs::remove_file(host.path("syslog")).unwrap();
    reader.join().unwrap()
}
