//! Puts the session's libraries on the library path of every user's login, except root's.
//!
//! A command that sshd runs reads no profile, whatever the user's shell is, so sshd gets them from PAM. Its
//! lines there are optional, and can lock nobody out.

use super::plan::{FileKind, Plan};
use crate::engines::Root;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::model::lease::ID_VARIABLE;
use crate::nvidia::cap_library::session::{ON_DEMAND, Session};
use crate::text::excerpt;

const PROFILE: &str = "/etc/profile.d/tfgpu-logins.sh";
const PAM_ENV: &str = "/etc/security/tfgpu-logins.conf";
pub const SSHD_PAM: &str = "/etc/pam.d/sshd";
const HEADING: &str = "# Written by tfgpu install logins, and removed by tfgpu uninstall logins.\n";

fn pam_lines() -> String {
    format!(
        "{HEADING}session [success=1 default=ignore] pam_succeed_if.so quiet uid = 0\n\
         session optional pam_env.so readenv=0 conffile={PAM_ENV}\n"
    )
}

pub fn is_installed(root: &Root) -> bool {
    root.path(PROFILE).exists()
}

/// Whether the host has an sshd whose commands do not get the libraries.
pub fn misses_sshd(root: &Root) -> bool {
    match root.read_if_possible(SSHD_PAM) {
        Some(text) => !text.contains(PAM_ENV),
        None => root.program("sshd").is_some(),
    }
}

pub fn add(plan: &mut Plan, config: &Config) -> Result<()> {
    let folder = plain_folder(config)?;
    let target = Session::of(config)
        .folder
        .file_name()
        .map(|name| name.as_encoded_bytes().to_vec());
    plan.set(&folder, target, FileKind::Link)?;
    plan.set(PROFILE, Some(profile(&folder).into()), FileKind::Settings)?;
    plan.set(PAM_ENV, Some(pam_env(&folder).into()), FileKind::Settings)?;
    if let Some(mut text) = plan
        .root
        .read(SSHD_PAM)?
        .filter(|text| !text.contains(PAM_ENV))
    {
        if !text.is_empty() && !text.ends_with('\n') {
            text += "\n";
        }
        plan.set(
            SSHD_PAM,
            Some((text + &pam_lines()).into()),
            FileKind::Settings,
        )?;
    }
    Ok(())
}

pub fn remove(plan: &mut Plan, config: &Config) -> Result<()> {
    if let Some(text) = plan
        .root
        .read_if_possible(SSHD_PAM)
        .filter(|text| text.contains(PAM_ENV))
    {
        // Our first line skips the next, and so must never stay behind alone.
        let rest = text.replace(&pam_lines(), "");
        if rest.contains(PAM_ENV) {
            return Err(
                Error::host(format!("tfgpu's lines in {SSHD_PAM} have been edited"))
                    .with_remedy("take both out, and run this again"),
            );
        }
        plan.set(SSHD_PAM, Some(rest.into()), FileKind::Settings)?;
    }
    plan.set(PAM_ENV, None, FileKind::Settings)?;
    plan.set(PROFILE, None, FileKind::Settings)?;
    let link = Session::of_logins(config).folder;
    plan.set(&link.to_string_lossy(), None, FileKind::Link)
        .map(drop)
}

/// The shell, PAM and the dynamic loader each give other characters a meaning.
fn plain_folder(config: &Config) -> Result<String> {
    let folder = Session::of_logins(config).folder.display().to_string();
    if folder
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._+-".contains(c))
    {
        return Ok(folder);
    }
    Err(
        Error::host(format!("{} cannot go on a library path", excerpt(&folder)))
            .with_remedy("set data_dir to a path with only letters, digits and /._+-"),
    )
}

/// A login shell inside a job keeps the job's libraries first.
fn profile(folder: &str) -> String {
    let (name, value) = ON_DEMAND;
    format!(
        r#"{HEADING}if [ -z "${{{ID_VARIABLE}-}}" ] && [ "${{EUID:-$(id -u)}}" != 0 ]; then
  case ":${{LD_LIBRARY_PATH-}}:" in
  *:{folder}/lib:*) ;;
  *) export LD_LIBRARY_PATH="{folder}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" ;;
  esac
  export {name}="${{{name}:-{value}}}"
fi
"#
    )
}

/// An empty entry would mean the working directory, and PAM cannot leave a colon out. So the first line
/// gives an empty path a harmless entry.
fn pam_env(folder: &str) -> String {
    let (name, value) = ON_DEMAND;
    format!(
        "{HEADING}LD_LIBRARY_PATH DEFAULT={folder}/lib OVERRIDE=${{LD_LIBRARY_PATH}}\n\
         LD_LIBRARY_PATH DEFAULT={folder}/lib:${{LD_LIBRARY_PATH}}\n\
         {name} DEFAULT={value} OVERRIDE=${{{name}}}\n"
    )
}
