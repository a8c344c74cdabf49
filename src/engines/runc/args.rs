//! Reads as much of runc's and crun's command line as the wrapper needs, and judges none of it.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One use of a flag that takes a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag<'a> {
    name: &'a str,
    pub value: &'a OsStr,
    /// The positions of the one or two arguments that spell it.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call<'a> {
    /// The flags before the command.
    globals: Vec<Flag<'a>>,
    pub command: Option<&'a str>,
    /// The number of arguments before the command.
    pub command_position: usize,
    flags: Vec<Flag<'a>>,
    pub container: Option<&'a str>,
}

impl<'a> Call<'a> {
    /// `arguments` leaves out the program's name.
    pub fn parse(arguments: &'a [OsString]) -> Self {
        let mut call = Self {
            command_position: arguments.len(),
            ..Self::default()
        };
        let mut flags_have_ended = false;
        let mut position = 0;
        while let Some(argument) = arguments.get(position) {
            if argument == "--" {
                flags_have_ended = call.command.is_some();
            } else if flags_have_ended || !is_flag(argument) {
                call.add_word(argument, position);
                // What follows exec's container is the user's command. Elsewhere, flags may follow it.
                if call.command == Some("exec") && call.container.is_some() {
                    break;
                }
            } else if let Some(flag) = read_flag(arguments, position, call.command) {
                position = flag.span.end;
                call.add_flag(flag);
                continue;
            }
            position += 1;
        }
        call
    }

    fn add_word(&mut self, word: &'a OsStr, position: usize) {
        let word = word.to_str().unwrap_or_default();
        if self.command.is_none() {
            self.command = Some(word);
            self.command_position = position;
        } else if self.container.is_none() {
            self.container = Some(word);
        }
    }

    fn add_flag(&mut self, flag: Flag<'a>) {
        match self.command {
            Some(_) => self.flags.push(flag),
            None => self.globals.push(flag),
        }
    }

    /// If a flag is given twice, the last one counts.
    pub fn global(&self, name: &str) -> Option<&Flag<'a>> {
        self.globals.iter().rfind(|flag| flag.name == name)
    }

    pub fn bundle(&self) -> &'a Path {
        let flag = self.flag("bundle", "b");
        flag.map_or(Path::new("."), |flag| Path::new(flag.value))
    }

    pub fn flag(&self, long: &str, short: &str) -> Option<&Flag<'a>> {
        self.flags
            .iter()
            .rfind(|flag| flag.name == long || flag.name == short)
    }
}

fn is_flag(argument: &OsStr) -> bool {
    argument.len() >= 2 && argument.as_bytes().starts_with(b"-")
}

/// Whether `flag` takes a value after `command`, or before any command.
fn takes_value(command: Option<&str>, flag: &str) -> bool {
    let flags = match command {
        None => "root log log-format log-level rootless criu cgroup-manager config",
        Some("create" | "run" | "restore") => {
            "bundle b config f console-socket pidfd-socket pid-file preserve-fds image-path \
             work-path manage-cgroups-mode empty-ns lsm-profile lsm-mount-context network-lock"
        }
        Some("exec") => {
            "process p console-socket pidfd-socket pid-file preserve-fds cwd env e user u \
             additional-gids g process-label apparmor cap c cgroup"
        }
        Some("ps") => "format f",
        Some("events") => "interval",
        Some("checkpoint") => {
            "image-path work-path parent-path page-server status-fd manage-cgroups-mode empty-ns"
        }
        Some("update") => return flag != "help" && flag != "h" && !flag.contains('/'),
        Some(_) => return false,
    };
    flags.split(' ').any(|known| known == flag)
}

/// The flag at `position`. `None` if it takes no value, or lacks one.
fn read_flag<'a>(
    arguments: &'a [OsString],
    position: usize,
    command: Option<&str>,
) -> Option<Flag<'a>> {
    let argument = arguments.get(position)?.as_bytes();
    let (name, attached) =
        split_named(argument, command).or_else(|| split_joined(argument, command))?;
    let (value, length) = match attached {
        Some(value) => (OsStr::from_bytes(value), 1),
        None => (arguments.get(position + 1)?.as_os_str(), 2),
    };
    let span = position..position + length;
    Some(Flag { name, value, span })
}

/// A flag's name, and its value if that is in the same argument.
type SplitFlag<'a> = (&'a str, Option<&'a [u8]>);

/// Reads `--name` and `--name=value`. runc takes those with one dash too.
fn split_named<'a>(argument: &'a [u8], command: Option<&str>) -> Option<SplitFlag<'a>> {
    let body = argument
        .strip_prefix(b"--")
        .or(argument.strip_prefix(b"-"))?;
    let mut halves = body.splitn(2, |byte| *byte == b'=');
    let name = str::from_utf8(halves.next()?).ok()?;
    if !takes_value(command, name) {
        return None;
    }
    Some((name, halves.next()))
}

/// Reads crun's `-bPATH`. Only a value with a slash can be told from runc's long flags with one dash.
fn split_joined<'a>(argument: &'a [u8], command: Option<&str>) -> Option<SplitFlag<'a>> {
    let (letter, value) = argument.strip_prefix(b"-")?.split_at_checked(1)?;
    let letter = str::from_utf8(letter).ok()?;
    if letter == "-" || !value.contains(&b'/') || !takes_value(command, letter) {
        return None;
    }
    Some((letter, Some(value)))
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
        format!(
            "{} {} {value}",
            call.command.unwrap_or_default(),
            call.container.unwrap_or("-")
        )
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
            prop_assert_eq!((call.command, call.container), (Some("run"), Some("c")));
            prop_assert_eq!(call.global("root").unwrap().value.as_bytes(), &values[0]);
            prop_assert_eq!(call.flag("bundle", "b").unwrap().value.as_bytes(), &values[2]);
            crate::fuzzing::argv(&words.concat().join(&b' '));
        }
    }
}
