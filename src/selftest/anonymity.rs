//! Takes the names of people and of the host out of text that is meant to be sent to strangers.

use crate::error::{Error, Kind};
use crate::host::users::{self, Identity};
use nix::sys::utsname::uname;
use std::ops::Range;
use std::{env, fs};

/// Paths anywhere else may have a name in any directory, so only their last part is kept.
const SYSTEM_FOLDERS: [&str; 12] = [
    "/usr/bin",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/cuda",
    "/usr/local/lib/",
    "/lib/",
    "/dev/nvidia",
    "/proc/",
    "/sys/",
    "/run/tfgpu",
    "/etc/tfgpu",
    "/var/lib/tfgpu",
];
/// The IDs of accounts that belong to people.
const PEOPLE: Range<u32> = 1000..60_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Admin,
    Strangers,
}

impl Audience {
    /// The refusal of a lease can name other people, and quote a cordon's reason.
    pub fn refusal(self, error: Error) -> Error {
        if self == Self::Admin || matches!(error.kind, Kind::Host | Kind::Unmet) {
            return error;
        }
        Error::no_room("the GPU was not free for it")
            .with_remedy("run the self-test without --json to see why")
    }
}

pub struct Names(Vec<(String, &'static str)>);

impl Names {
    pub fn of_this_host() -> Self {
        let host = uname().map(|names| names.nodename().to_string_lossy().into_owned());
        let host = host.unwrap_or_default();
        let short_host = host.split('.').next().unwrap_or_default().to_owned();
        let mut names = vec![
            (host, "HOST"),
            (short_host, "HOST"),
            (users::name(Identity::current().uid()), "USER"),
            (env::var("SUDO_USER").unwrap_or_default(), "USER"),
        ];
        names.extend(local_people().into_iter().map(|name| (name, "USER")));
        names.retain(|(name, _)| !name.is_empty() && name != "root");
        Self(names)
    }

    pub fn remove_from(&self, text: &str) -> String {
        let words = text.split_inclusive(|c: char| c.is_whitespace() || "\"'`(=:,[".contains(c));
        let mut text: String = words.map(without_private_folders).collect();
        for (name, stand_in) in &self.0 {
            text = replace_word(&text, name, stand_in);
        }
        text
    }
}

fn local_people() -> Vec<String> {
    let accounts = fs::read("/etc/passwd").unwrap_or_default();
    let mut names = Vec::new();
    for line in String::from_utf8_lossy(&accounts).lines() {
        if let [name, _, uid, ..] = line.split(':').collect::<Vec<_>>()[..]
            && uid.parse().is_ok_and(|uid| PEOPLE.contains(&uid))
        {
            names.push(name.to_owned());
        }
    }
    names
}

fn without_private_folders(word: &str) -> String {
    let is_public = SYSTEM_FOLDERS.iter().any(|folder| word.starts_with(folder));
    match word.rsplit_once('/') {
        Some(("/home", last)) => format!(
            "/home/USER{}",
            last.trim_start_matches(|c: char| c.is_alphanumeric() || "._-".contains(c))
        ),
        Some((folders, last)) if folders.contains('/') && !is_public => format!(".../{last}"),
        _ => word.to_owned(),
    }
}

fn replace_word(text: &str, word: &str, stand_in: &str) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            replaced += &text[copied..start];
            replaced += stand_in;
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_private_directories_go_and_all_else_stays() {
        let names = Names(vec![("gpu-7".into(), "HOST"), ("al".into(), "USER")]);
        for (text, expected) in [
            (
                "al@gpu-7: allocating on gpu-70",
                "USER@HOST: allocating on gpu-70",
            ),
            (
                "File \"/data/bob/env/torch.py\", line 3",
                "File \".../torch.py\", line 3",
            ),
            (
                "PATH=/usr/bin:/home/bob/bin ../bob/x",
                "PATH=/usr/bin:.../bin .../x",
            ),
            ("/usr/home/bob/x /library/bob/y", ".../x .../y"),
            (
                "cannot enter /home/bob.k: denied",
                "cannot enter /home/USER: denied",
            ),
            (
                "/usr/lib/libcuda.so.1 and/or /dev/nvidia0",
                "/usr/lib/libcuda.so.1 and/or /dev/nvidia0",
            ),
        ] {
            assert_eq!(names.remove_from(text), expected);
        }
    }
}
