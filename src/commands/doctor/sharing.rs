//! Checks of what the config file says about the people who share the host.

use super::Checks;
use crate::host::config::Config;
use crate::host::users;
use crate::text::join;

pub fn check_people(checks: &mut Checks, config: &Config) {
    let mut unknown = config.people();
    unknown.retain(|who| !users::exists(who));
    if !unknown.is_empty() {
        checks.warn(
            "users",
            format!("this host has no {}", join(unknown, ", no ")),
            "correct the name in the config file, or take it out",
        );
    }
}
