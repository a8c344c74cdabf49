//! The one error type: what went wrong, what to do about it, and a kind that becomes the exit code.

use crate::text;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The host or its driver is at fault.
    Host,
    /// The request is valid, but this host cannot meet it as it is set up.
    Unmet,
    /// The request or the command line is invalid.
    Request,
    /// The request is valid, but does not fit now.
    NoRoom,
}

impl Kind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Host | Self::Unmet => 1,
            Self::Request => 2,
            Self::NoRoom => 3,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    /// One line that must stand alone, because engines often show no more.
    pub summary: String,
    /// Further lines, such as one for each GPU.
    pub details: Vec<String>,
    pub remedy: Option<String>,
}

impl Error {
    pub fn host(summary: impl Into<String>) -> Self {
        Self::new(Kind::Host, summary.into())
    }

    pub fn unmet(summary: impl Into<String>) -> Self {
        Self::new(Kind::Unmet, summary.into())
    }

    pub fn request(summary: impl Into<String>) -> Self {
        Self::new(Kind::Request, summary.into())
    }

    pub fn no_room(summary: impl Into<String>) -> Self {
        Self::new(Kind::NoRoom, summary.into())
    }

    fn new(kind: Kind, summary: String) -> Self {
        Self {
            kind,
            summary,
            details: Vec::new(),
            remedy: None,
        }
    }

    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    pub fn with_details(mut self, details: Vec<String>) -> Self {
        self.details = details;
        self
    }

    /// Puts what it is about before the summary.
    pub fn about(mut self, subject: impl Display) -> Self {
        self.summary = format!("{subject}: {}", self.summary);
        self
    }

    /// The summary, followed by the remedy unless details come between them.
    pub fn first_line(&self) -> String {
        match &self.remedy {
            Some(remedy) if self.details.is_empty() => format!("{}: {remedy}", self.summary),
            _ => self.summary.clone(),
        }
    }

    /// The whole text after the program's name, made safe for a terminal or an engine's log.
    pub fn for_user(&self) -> String {
        // Users' text is escaped where it enters a message. This also escapes what libraries add.
        let message = text::join(self.to_string().lines().map(text::plain), "\n");
        format!("tfgpu: {message}")
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.first_line()];
        if !self.details.is_empty() {
            lines.extend(self.details.iter().map(|detail| format!("  {detail}")));
            lines.extend(self.remedy.clone());
        }
        lines
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}

/// Turns any failure into a fault of the host, and says what was being done.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::host(format!("cannot {doing}: {cause}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_follows_the_summary_on_the_same_line() {
        let error = Error::host("it broke").with_remedy("fix it");
        assert_eq!(error.for_user(), "tfgpu: it broke: fix it");
    }

    #[test]
    fn details_come_between_the_summary_and_the_remedy() {
        let error = Error::no_room("no room")
            .with_details(vec!["GPU 0 is taken".into()])
            .with_remedy("wait");
        assert_eq!(error.for_user(), "tfgpu: no room\n  GPU 0 is taken\nwait");
        assert_eq!(error.first_line(), "no room");
    }

    #[test]
    fn a_librarys_message_cannot_move_the_cursor() {
        let error = Err::<(), _>("\u{1b}[2J").context("read x").unwrap_err();
        assert_eq!(error.for_user(), r"tfgpu: cannot read x: \u{1b}[2J");
    }
}
