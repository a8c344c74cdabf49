//! Tells the programs that do a lease's work from those that only run them.

use crate::host::process;
use std::path::Path;

const WRAPPERS: &[&str] = &[
    "sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh", "flock", "make", "sg",
    "time", "timeout", "xargs",
];
/// Python's scripts and modules that start a trainer for each GPU.
const LAUNCHERS: &[&str] = &[
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "deepspeed",
    "deepspeed.launcher.launch",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Worker,
    /// A wrapper is suspended while its command saves, which keeps it from starting the next.
    Wrapper,
    /// A launcher would pass a signal on to the data loaders too. It runs on, because its trainers may
    /// need it in order to reach each other.
    Launcher,
}

impl Kind {
    /// A script's process is named for the script, so this goes by the arguments.
    pub fn of(pid: u32) -> Self {
        Self::of_command(&process::arguments(pid).unwrap_or_default())
    }

    fn of_command(arguments: &[String]) -> Self {
        let Some((program, rest)) = arguments.split_first() else {
            return Self::Worker;
        };
        // A login shell's name starts with a dash.
        let program = file_name(program.trim_start_matches('-'));
        if WRAPPERS.contains(&program) {
            return Self::Wrapper;
        }
        let script = rest.iter().find(|word| !word.starts_with('-'));
        let runs_launcher = script.is_some_and(|script| LAUNCHERS.contains(&file_name(script)));
        if program.starts_with("python") && runs_launcher {
            return Self::Launcher;
        }
        Self::Worker
    }
}

fn file_name(path: &str) -> &str {
    let name = Path::new(path).file_name().unwrap_or_default();
    name.to_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_program_or_the_script_that_python_runs_decides() {
        for (command, kind) in [
            ("-bash", Kind::Wrapper),
            ("/bin/sh ./train.sh", Kind::Wrapper),
            ("timeout 5h python train.py", Kind::Wrapper),
            (
                "/env/bin/python3.12 /env/bin/torchrun train.py",
                Kind::Launcher,
            ),
            (
                "python -u -m torch.distributed.run train.py",
                Kind::Launcher,
            ),
            ("python train.py --backend deepspeed", Kind::Worker),
            ("./train deepspeed", Kind::Worker),
            ("", Kind::Worker),
        ] {
            let words = Vec::from_iter(command.split_whitespace().map(String::from));
            assert_eq!(Kind::of_command(&words), kind, "{command}");
        }
    }
}
