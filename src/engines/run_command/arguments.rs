//! Takes an engine's command line apart, as the engine's own parser would.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

/// The programs that start containers.
const CLIENTS: [&str; 7] = [
    "docker",
    "podman",
    "podman-remote",
    "nerdctl",
    "ctr",
    "docker-compose",
    "podman-compose",
];

/// The flags that take no value. Any other takes one.
struct Switches {
    short: &'static str,
    long: &'static [&'static str],
}

/// The switches that come before the command.
const GLOBAL: Switches = Switches {
    short: "Drvh",
    long: &[
        "--debug",
        "--debug-full",
        "--experimental",
        "--help",
        "--insecure-registry",
        "--noout",
        "--remote",
        "--syslog",
        "--tls",
        "--tlsverify",
        "--transient-store",
        "--version",
    ],
};
/// The switches of `run`. Podman takes its global flags there too.
const OF_RUN: Switches = Switches {
    short: "diPqt",
    long: &[
        "--detach",
        "--disable-content-trust",
        "--env-host",
        "--help",
        "--http-proxy",
        "--init",
        "--interactive",
        "--no-healthcheck",
        "--no-hostname",
        "--no-hosts",
        "--noout",
        "--oom-kill-disable",
        "--passwd",
        "--privileged",
        "--publish-all",
        "--quiet",
        "--read-only",
        "--read-only-tmpfs",
        "--replace",
        "--rm",
        "--rmi",
        "--rootfs",
        "--sig-proxy",
        "--syslog",
        "--tls-verify",
        "--transient-store",
        "--tty",
        "--unsetenv-all",
        "--use-api-socket",
    ],
};

pub struct Flag {
    /// The name as it was typed, with its hyphens.
    pub name: String,
    /// The value is empty for a flag that takes none.
    pub value: String,
    /// Which words the flag consists of.
    pub span: Range<usize>,
}

impl Flag {
    /// Whether it turns this switch of `run` on, also among other letters, as in `-dit`.
    pub fn turns_on(&self, letter: char, long: &str) -> bool {
        let letters = self.name.strip_prefix('-').unwrap_or_default().chars();
        let mut switches = letters.take_while(|letter| OF_RUN.short.contains(*letter));
        (self.name == long || switches.any(|found| found == letter)) && self.value != "false"
    }
}

/// An engine's client with its command, somewhere in a command line.
pub struct Call {
    pub position: usize,
    pub program: &'static str,
    /// Such as `run`, also for `container run`.
    pub command: String,
    pub after_command: usize,
}

impl Call {
    pub fn at(words: &[OsString], position: usize) -> Option<Self> {
        let path = Path::new(&words[position]);
        let program = CLIENTS.into_iter().find(|name| path.ends_with(name))?;
        let after_flags = |start| flags(words, start, &GLOBAL).1;
        let mut at = after_flags(position + 1);
        if *words.get(at)? == "container" {
            at = after_flags(at + 1);
        }
        Some(Self {
            position,
            program,
            command: words.get(at)?.to_string_lossy().into_owned(),
            after_command: at + 1,
        })
    }

    pub fn is_run(&self) -> bool {
        self.command == "run"
    }

    pub fn names_image(&self, words: &[OsString]) -> bool {
        let (_, image) = run_flags(words, self.after_command);
        self.is_run() && image < words.len()
    }
}

/// The flags of `run`, and the position of its image.
pub fn run_flags(words: &[OsString], start: usize) -> (Vec<Flag>, usize) {
    flags(words, start, &OF_RUN)
}

/// The flags from `start` on, and the position of the first word that is not part of one.
fn flags(words: &[OsString], start: usize, switches: &Switches) -> (Vec<Flag>, usize) {
    let mut found = Vec::new();
    let mut at = start;
    while let Some(word) = words.get(at).map(|word| word.to_string_lossy()) {
        if word == "--" {
            return (found, at + 1);
        }
        if !word.starts_with('-') {
            break;
        }
        let (name, mut value) = word.split_once('=').unwrap_or((&word, ""));
        let mut end = at + 1;
        let next = words.get(end).map(|next| next.to_string_lossy());
        if let Some(next) = &next
            && switches.is_followed_by_value(&word)
        {
            value = next;
            end += 1;
        }
        found.push(Flag {
            name: name.to_owned(),
            value: value.to_owned(),
            span: at..end,
        });
        at = end;
    }
    (found, at)
}

impl Switches {
    fn is_followed_by_value(&self, flag: &str) -> bool {
        if flag.starts_with("--") {
            return !flag.contains('=') && !self.long.contains(&flag);
        }
        // In `-itp`, the first letter that is no switch takes the rest of the word, or else the next word.
        let letters = flag.trim_start_matches('-');
        let after_switches = letters.trim_start_matches(|letter| self.short.contains(letter));
        after_switches.chars().count() == 1
    }
}
