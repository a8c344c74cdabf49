//! Programs that run the rest of their command line, such as `sudo` and `nice`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Each takes only flags, settings and numbers before the command.
const LAUNCHERS: [&str; 17] = [
    "chrt", "doas", "env", "ionice", "nice", "nohup", "numactl", "pkexec", "prlimit", "runuser",
    "setpriv", "setsid", "stdbuf", "sudo", "taskset", "time", "timeout",
];
/// The launchers that can run the command as another user.
const USER_SWITCHERS: [&str; 5] = ["doas", "pkexec", "runuser", "setpriv", "sudo"];

pub fn names_program(word: &OsStr, name: &str) -> bool {
    Path::new(word).ends_with(name)
}

fn is_any_of(word: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|name| names_program(word, name))
}

/// Whether the command runs `program`, itself or behind launchers.
pub fn runs(words: &[OsString], program: &str) -> bool {
    up_to_program(words)
        .iter()
        .any(|word| names_program(word, program))
}

/// Whether the word at `position` follows a flag that could take it. tfgpu does not know each program's flags.
pub fn may_be_flags_value(words: &[OsString], position: usize) -> bool {
    let Some(before) = words[..position].last().map(|word| word.to_string_lossy()) else {
        return false;
    };
    before.starts_with('-') && !before.contains('=') && before != "--"
}

/// The launchers with their flags and settings, and then the program, as in
/// `sudo -u ann env A=b timeout 2h docker`.
pub fn up_to_program(words: &[OsString]) -> &[OsString] {
    for (position, word) in words.iter().enumerate() {
        let text = word.to_string_lossy();
        let is_setting =
            text.contains('=') || text.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let is_argument = position > 0 && (is_setting || may_be_flags_value(words, position));
        let is_cpu_mask = position > 0 && names_program(&words[position - 1], "taskset");
        if !is_argument && !is_cpu_mask && !is_any_of(word, &LAUNCHERS) {
            return &words[..=position];
        }
    }
    words
}

/// The name or ID of the last user whom these launchers are told to become.
pub fn user_named(launchers: &[OsString]) -> Option<String> {
    let mut user = None;
    let mut can_switch = false;
    for (position, word) in launchers.iter().enumerate() {
        if is_any_of(word, &LAUNCHERS) {
            can_switch = is_any_of(word, &USER_SWITCHERS);
        }
        match user_flag(&word.to_string_lossy()) {
            Some("") if can_switch => {
                user = Some(launchers.get(position + 1)?.to_string_lossy().into_owned())
            }
            Some(attached) if can_switch => user = Some(attached.to_owned()),
            _ => {}
        }
    }
    user
}

/// The value that is attached to a flag such as `--user` or `-iu`, which may be empty.
fn user_flag(word: &str) -> Option<&str> {
    let (name, attached) = word.split_once('=').unwrap_or((word, ""));
    if ["--user", "--reuid"].contains(&name) {
        return Some(attached);
    }
    // These are the switches that people put in front of sudo's `u`.
    word.strip_prefix('-')?
        .trim_start_matches(['E', 'H', 'i', 'n', 's'])
        .strip_prefix('u')
}
