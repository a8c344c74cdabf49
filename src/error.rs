//! One error type: a message for people, and a kind that becomes the exit code.

use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Host = 1,
    Request = 2,
    NoRoom = 3,
}

/// The first line of `message` stands alone, because engines often show no more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub fn host(message: impl Into<String>) -> Self {
        Self {
            kind: Kind::Host,
            message: message.into(),
        }
    }

    pub fn request(message: impl Into<String>) -> Self {
        Self {
            kind: Kind::Request,
            message: message.into(),
        }
    }

    pub fn no_room(message: impl Into<String>) -> Self {
        Self {
            kind: Kind::NoRoom,
            message: message.into(),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Users' text is escaped where it enters a message. This catches what libraries add.
        let lines: Vec<String> = self.message.lines().map(crate::text::plain).collect();
        write!(f, "tfgpu: {}", lines.join("\n"))
    }
}

/// Turns any failure into the host's fault, saying what was being done.
pub trait Context<T> {
    fn context(self, doing: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::host(format!("cannot {}: {cause}", doing())))
    }
}
