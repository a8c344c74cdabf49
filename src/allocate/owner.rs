//! Whom a container counts against. Docker runs as root, whoever types the command.

use crate::error::{Error, Result};
use crate::host::users::{self, Identity};
use crate::model::request::{Key, Request, variable};
use crate::text::{excerpt, shell_quote};
use crate::workload::oci::GpuContainer;

/// The user that the container names, if this engine may take its word.
pub fn of_container(container: &GpuContainer) -> Result<Option<u32>> {
    // A pod's author is not a user of the node.
    if !Identity::current().is_root() || container.pod_uid.is_some() {
        return Ok(None);
    }
    named_in(&container.request)
}

/// An image must not choose its owner, or everyone who ran it would count against that one user. `docker
/// commit` makes such images by accident. `images_env` gives the variables that the image sets, if it can.
pub fn check_was_typed(
    container: &GpuContainer,
    images_env: impl FnOnce() -> Option<Vec<String>>,
) -> Result<()> {
    let Some(text) = &container.variable_with_owner else {
        return Ok(());
    };
    if !Identity::current().is_root() {
        return Ok(());
    }
    let name = variable::NAME;
    let annotate = format!("add --annotation {}=$USER", Key::User);
    let Some(env) = images_env() else {
        return Err(Error::request(format!(
            "{name} names a user, and tfgpu cannot find out whether the image has set it"
        ))
        .with_remedy(annotate));
    };
    if env.contains(&format!("{name}={text}")) {
        return Err(Error::request(format!(
            "the image sets {name}={}, but an image cannot name its owner",
            shell_quote(&excerpt(text))
        ))
        .with_remedy(format!("{annotate}, or give {name} another value")));
    }
    Ok(())
}

/// The owner of a container that `tfgpu run` is about to start.
pub fn of_run(request: &Request) -> Result<u32> {
    let me = Identity::current();
    match named_in(request)? {
        Some(other) if other != me.uid() && !me.is_root() => Err(Error::request(format!(
            "only root may start a container for {}",
            excerpt(&users::name(other))
        ))
        .with_remedy(format!("leave {} out", Key::User))),
        named => Ok(named.unwrap_or(me.uid())),
    }
}

fn named_in(request: &Request) -> Result<Option<u32>> {
    let Some(name) = &request.user else {
        return Ok(None);
    };
    match users::find(name) {
        Some(uid) => Ok(Some(uid)),
        None => Err(Error::request(format!(
            "{}={} names no user of this host",
            Key::User,
            excerpt(name)
        ))
        .with_remedy("give the name that id -un prints")),
    }
}

/// Whether `require_user` would refuse it, unless its owner is known from an earlier lease.
pub fn is_missing(container: &GpuContainer) -> bool {
    Identity::current().is_root() && container.pod_uid.is_none() && container.request.user.is_none()
}

pub fn required() -> Error {
    Error::request("this host requires every container to name its owner").with_remedy(format!(
        "add --annotation {}=$USER, or user=$USER to {}, or start it through tfgpu run",
        Key::User,
        variable::NAME
    ))
}
