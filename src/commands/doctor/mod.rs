//! `tfgpu doctor` checks all that a GPU container's start depends on, and gives a remedy for each fault.

mod access;
mod checks;
mod engines;
mod host;
mod limits;
mod nvidia;
mod sharing;

use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::engines::Root;
use crate::error::Result;
use checks::Checks;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read the engines' settings under this directory, and contact no running engine
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let checks = examine(file, &Root::at(&args.root)?);
    if args.json {
        output::print_json(&checks)?;
    } else {
        output::print_painted(&checks.render())?;
    }
    Ok(Exit::of_check(checks.ok))
}

fn examine(file: &ConfigFile, root: &Root) -> Checks {
    let mut checks = Checks::new();
    match file.load() {
        Ok(_) => checks.pass("config", "the settings are valid"),
        Err(error) => checks.fail(
            "config",
            error.to_string(),
            "fix the file: no GPU container can start until then",
        ),
    }
    let config = file.salvage();
    host::check_driver(&mut checks, &config);
    host::check_ledger(&mut checks, &config);
    host::check_strays(&mut checks, &config);
    sharing::check_monitor(&mut checks, &config, root);
    sharing::check_logins(&mut checks, &config, root);
    sharing::check_people(&mut checks, &config);
    let found = engines::Examined::all(root);
    engines::check_engines(&mut checks, &config, root, &found);
    engines::check_stray_hooks(&mut checks, root);
    access::check_selinux(&mut checks, root);
    nvidia::check(&mut checks, &config, root, &found);
    checks
}
