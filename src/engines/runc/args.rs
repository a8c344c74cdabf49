//! Reads as much of runc's and crun's command line as the wrapper needs, and judges none of it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const GLOBAL: &[&str] = &[
    "root",
    "log",
    "log-format",
    "log-level",
    "rootless",
    "criu",
    "cgroup-manager",
    "config",
];

/// Whether `flag` takes a value after `command`.
fn takes_value(command: &str, flag: &str) -> bool {
    let flags = match command {
        "create" | "run" | "restore" => {
            "bundle b config f console-socket pidfd-socket pid-file preserve-fds image-path work-path \
             manage-cgroups-mode empty-ns lsm-profile lsm-mount-context network-lock"
        }
        "exec" => {
            "process p console-socket pidfd-socket pid-file preserve-fds cwd env e user u additional-gids g \
             process-label apparmor cap c cgroup"
        }
        "ps" => "format f",
        "events" => "interval",
        "checkpoint" => {
            "image-path work-path parent-path page-server status-fd manage-cgroups-mode empty-ns"
        }
        "update" => return !["help", "h"].contains(&flag),
        _ => "",
    };
    flags.split(' ').any(|known| known == flag)
}

/// One use of a flag that takes a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag<'a> {
    name: &'a str,
    pub value: &'a OsStr,
    /// The one or two arguments that spell it.
    pub span: std::ops::Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call<'a> {
    globals: Vec<Flag<'a>>,
    pub command: &'a str,
    flags: Vec<Flag<'a>>,
    pub container: Option<&'a str>,
}

impl<'a> Call<'a> {
    /// `arguments` leaves out the program's name.
    pub fn parse(arguments: &'a [OsString]) -> Self {
        let (mut call, mut at, mut has_command, mut flags_ended) =
            (Self::default(), 0, false, false);
        while let Some(argument) = arguments.get(at) {
            let start = at;
            at += 1;
            let bytes = argument.as_bytes();
            if bytes == b"--" {
                flags_ended = has_command;
            } else if flags_ended || bytes.len() < 2 || bytes[0] != b'-' {
                if !std::mem::replace(&mut has_command, true) {
                    call.command = argument.to_str().unwrap_or_default();
                    continue;
                }
                call.container = call.container.or(argument.to_str());
                // What follows is the user's command. Elsewhere flags may follow the ID.
                if call.command == "exec" {
                    break;
                }
            } else {
                let known = |name: &str| {
                    if has_command {
                        takes_value(call.command, name)
                    } else {
                        GLOBAL.contains(&name)
                    }
                };
                let Some((name, attached)) = split_flag(bytes, known) else {
                    continue;
                };
                at += usize::from(attached.is_none());
                let Some(value) = attached.or(arguments.get(start + 1).map(OsString::as_os_str))
                else {
                    break;
                };
                (if has_command {
                    &mut call.flags
                } else {
                    &mut call.globals
                })
                .push(Flag {
                    name,
                    value,
                    span: start..at,
                });
            }
        }
        call
    }

    pub fn global(&self, name: &str) -> Option<&Flag<'a>> {
        self.globals.iter().rfind(|flag| flag.name == name)
    }

    pub fn flag(&self, long: &str, short: &str) -> Option<&Flag<'a>> {
        self.flags
            .iter()
            .rfind(|flag| flag.name == long || flag.name == short)
    }
}

/// The name of a flag that takes a value, and the value if it is in the same argument.
fn split_flag(argument: &[u8], known: impl Fn(&str) -> bool) -> Option<(&str, Option<&OsStr>)> {
    // runc takes long flags with one dash too.
    let long = argument.strip_prefix(b"--");
    let body = long.or(argument.get(1..))?;
    let mut halves = body.splitn(2, |byte| *byte == b'=');
    let name = str::from_utf8(halves.next()?)
        .ok()
        .filter(|name| known(name) && !name.contains('/'));
    // crun takes `-bPATH`. Only paths are told from runc's one-dash flags.
    let joined = || {
        let (letter, value) = body
            .split_at_checked(1)
            .filter(|(_, value)| long.is_none() && value.contains(&b'/'))?;
        Some((
            str::from_utf8(letter).ok().filter(|letter| known(letter))?,
            Some(OsStr::from_bytes(value)),
        ))
    };
    name.map(|name| (name, halves.next().map(OsStr::from_bytes)))
        .or_else(joined)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::os::unix::ffi::OsStringExt;

    fn read(line: &str, long: &str, short: &str) -> String {
        let arguments: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let call = Call::parse(&arguments);
        let value = call
            .flag(long, short)
            .map_or("-", |flag| flag.value.to_str().unwrap());
        format!("{} {} {value}", call.command, call.container.unwrap_or("-"))
    }

    #[test]
    fn each_engines_calls_are_read() {
        for line in [
            "--root /r --log /l --log-format json create --bundle /b --pid-file /p c",
            "--root=/r --systemd-cgroup create --no-pivot --bundle=/b c",
            "--root create --cgroup-manager cgroupfs create -b /b c",
            "-root /r create c -bundle /b",
            "create -b/b -- c",
            "create -b /other -b=/b c",
        ] {
            assert_eq!(read(line, "bundle", "b"), "create c /b", "{line}");
        }
        assert_eq!(
            read(
                "exec --detach -e A=/b --process /f --pid-file p c",
                "process",
                "p"
            ),
            "exec c /f"
        );
        assert_eq!(read("exec c grep -p create", "process", "p"), "exec c -");
        assert_eq!(
            read("update --resources=- c", "resources", "r"),
            "update c -"
        );
        assert_eq!(
            read("update --memory 5 -r/f c", "resources", "r"),
            "update c /f"
        );
        assert_eq!(read("delete -f create", "", ""), "delete create -");
        assert_eq!(read("--version", "", ""), " - -");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(3000))]

        #[test]
        fn a_value_is_never_taken_for_a_flag_or_a_command(
            values in prop::array::uniform3(prop_oneof![
                prop::collection::vec(any::<u8>(), 0..6),
                prop::sample::select(&["--", "-", "create", "--bundle", "-b=x", "exec"][..]).prop_map(Vec::from),
            ]),
            spellings in prop::array::uniform3(0..3u8),
        ) {
            let flag = |at: usize, name: &str| match spellings[at] {
                0 => vec![[format!("--{name}=").as_bytes(), &values[at]].concat()],
                dashes => vec![("-".repeat(dashes.into()) + name).into_bytes(), values[at].clone()],
            };
            let words = [flag(0, "root"), vec![b"run".into()], flag(1, "pid-file"), flag(2, "bundle"), vec![b"c".into()]];
            let arguments: Vec<OsString> = words.concat().into_iter().map(OsString::from_vec).collect();
            let call = Call::parse(&arguments);
            prop_assert_eq!((call.command, call.container), ("run", Some("c")));
            prop_assert_eq!(call.global("root").unwrap().value.as_bytes(), &values[0]);
            prop_assert_eq!(call.flag("bundle", "b").unwrap().value.as_bytes(), &values[2]);
            crate::fuzzing::argv(&words.concat().join(&b' '));
        }
    }
}
