//! What a job is called.

use super::sweep::Values;
use crate::text::{clip_middle, join, plain};
use std::ffi::OsString;
use std::path::Path;

/// Programs whose first argument says more than they do. A version may follow the name.
const INTERPRETERS: [&str; 13] = [
    "python",
    "ipython",
    "pypy",
    "torchrun",
    "deepspeed",
    "accelerate",
    "uv",
    "bash",
    "sh",
    "zsh",
    "Rscript",
    "julia",
    "perl",
];
const SCRIPT_ENDINGS: [&str; 6] = [".py", ".ipynb", ".sh", ".R", ".jl", ".pl"];

/// The script or module that an interpreter runs, even behind `nice` or in a container, or else the program.
pub fn by_default(command: &[OsString]) -> String {
    let words = Vec::from_iter(command.iter().map(|word| word.to_string_lossy()));
    let from_interpreter = words.iter().skip_while(|word| !is_interpreter(word));
    let mut is_among_its_options = false;
    let mut is_module = false;
    for word in from_interpreter {
        let is_script = SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending));
        if (is_module || is_script) && is_plain_path(word) {
            return file_name(word).into();
        }
        is_module = is_among_its_options && word == "-m";
        is_among_its_options =
            is_interpreter(word) || (is_among_its_options && word.starts_with('-'));
    }
    file_name(words.first().map_or("", |word| word)).into()
}

fn is_interpreter(word: &str) -> bool {
    let is_version = |c: char| c.is_ascii_digit() || c == '.';
    INTERPRETERS.contains(&file_name(word).trim_end_matches(is_version))
}

/// Everyone can see a name, and a piece of code or an option's value may have a secret in it.
fn is_plain_path(word: &str) -> bool {
    !word.starts_with('-')
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "/._-+".contains(c))
}

fn file_name(path: &str) -> &str {
    let name = Path::new(path).file_name().unwrap_or_default();
    name.to_str().unwrap_or_default()
}

/// Such as `sweep:lr=0.1,seed=3`.
pub fn with_values(name: &str, values: &Values) -> String {
    if values.is_empty() {
        return name.into();
    }
    let pairs = values.iter().map(|(key, value)| format!("{key}={value}"));
    format!("{name}:{}", join(pairs, ","))
}

/// For the middle of a message, and safe to print.
pub fn short(name: &str) -> String {
    plain(&clip_middle(name, 64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_name_is_the_script_or_else_the_program() {
        for (command, name) in [
            ("python3 train.py --lr 1", "train.py"),
            ("/env/bin/python3.12 -u src/train.py", "train.py"),
            ("python -m lab.train config.py", "lab.train"),
            ("torchrun --nproc-per-node 2 ddp.py", "ddp.py"),
            ("uv run python eval.py", "eval.py"),
            ("nice docker run -m 8g lab python ddp.py", "ddp.py"),
            ("bash ./all.sh", "all.sh"),
            ("bash -lc TOKEN=x;./all.sh", "bash"),
            ("bash ./deploy -m secret", "bash"),
            ("perl -e $key=1;#x.pl", "perl"),
            ("uv run python -u -m lab.eval", "lab.eval"),
            ("python", "python"),
            ("./render scene.py", "render"),
        ] {
            let words = Vec::from_iter(command.split(' ').map(OsString::from));
            assert_eq!(by_default(&words), name);
        }
    }
}
