//! The cgroup v2 controller through which the driver counts a container's GPU memory.

use super::logging::OrLog;
use crate::error::{Context, Error, Result};
use crate::model::fault::Fault;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use strum::Display;

pub const DEFAULT_ROOT: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Controller {
    /// The kernel keeps the limits, from Linux 6.14.
    Dmem,
    /// The driver keeps the limits itself, and they outlive their cgroups.
    Misc,
}

impl Controller {
    /// The one that the driver uses. `parameters` is the text of `/proc/driver/nvidia/params`.
    pub fn find(root: &Path, parameters: &str) -> std::result::Result<Self, Fault> {
        const OFF: u32 = 0;
        let offered = fs::read_to_string(root.join("cgroup.controllers"));
        let Some(offered) = offered.or_log("read the cgroup controllers") else {
            return Err(Fault::new(
                "this host is not on cgroup v2",
                "boot with systemd.unified_cgroup_hierarchy=1",
            ));
        };
        if memacct_mode(parameters) == Some(OFF) {
            return Err(Fault::new(
                "the driver's memory accounting is off",
                "take RmMemacctMode=0 out of the nvidia module's options",
            ));
        }
        // The driver registers its GPUs with dmem only if it uses that, whatever the kernel offers.
        let regions = fs::read_to_string(root.join("dmem.capacity")).or_log("read dmem's regions");
        if regions
            .unwrap_or_default()
            .lines()
            .any(|line| line.starts_with("nvidia/"))
        {
            return Ok(Self::Dmem);
        }
        if Self::Misc.is_in(&offered) {
            return Ok(Self::Misc);
        }
        Err(Fault::new(
            "the kernel has no cgroup controller that the driver uses",
            "use a kernel with CONFIG_CGROUP_DMEM or CONFIG_CGROUP_MISC",
        ))
    }

    fn is_in(self, list: &str) -> bool {
        list.split_whitespace().any(|name| name == self.to_string())
    }

    /// Gives `cgroup` this controller, and returns its folder. crun does not, and without `misc` the
    /// driver accepts a limit and then charges the memory to an ancestor.
    pub fn enable(self, root: &Path, cgroup: &str) -> Result<PathBuf> {
        let mut folder = root.to_owned();
        for child in Path::new(cgroup.trim_start_matches('/')).components() {
            self.enable_for_children(&folder)?;
            folder.push(child);
        }
        let path = folder.join("cgroup.controllers");
        if self.is_in(&fs::read_to_string(&path).context(format!("read {}", path.display()))?) {
            return Ok(folder);
        }
        Err(Error::host(format!(
            "{} lacks the {self} controller",
            folder.display()
        )))
    }

    fn enable_for_children(self, folder: &Path) -> Result<()> {
        let path = folder.join("cgroup.subtree_control");
        let doing = &format!("enable {self} in {}", path.display());
        if self.is_in(&fs::read_to_string(&path).context(doing)?) {
            return Ok(());
        }
        let mut file = File::options().append(true).open(&path).context(doing)?;
        file.write_all(format!("+{self}").as_bytes()).context(doing)
    }
}

/// The setting is a line of its own, or a part of `RegistryDwords: "A=1;RmMemacctMode=0x0"`.
fn memacct_mode(parameters: &str) -> Option<u32> {
    let (_, rest) = parameters.rsplit_once("RmMemacctMode")?;
    let value = rest
        .trim_start_matches([':', '=', ' '])
        .trim_start_matches("0x");
    value
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        root
    }

    #[test]
    fn the_back_end_is_the_one_that_the_driver_uses() {
        const OURS: &str = "drm/0000:03:00.0/vram 1024\nnvidia/0000:3b:00.0/vidmem 85899345920\n";
        const ANOTHERS: &str = "drm/0000:03:00.0/vram 1024\n";
        for (controllers, capacity, parameters, expected) in [
            ("cpu misc dmem\n", OURS, "", Ok(Controller::Dmem)),
            (
                "cpu misc dmem\n",
                ANOTHERS,
                "RegistryDwords: \"RmMemacctMode=1\"\n",
                Ok(Controller::Misc),
            ),
            (
                "cpu misc\n",
                "",
                "ResmanDebugLevel: 0\n",
                Ok(Controller::Misc),
            ),
            ("cpu dmem\n", ANOTHERS, "", Err("no cgroup controller")),
            (
                "cpu misc\n",
                "",
                "RmMemacctMode: 0\n",
                Err("accounting is off"),
            ),
            (
                "cpu misc\n",
                "",
                "RegistryDwords: \"A=1; RmMemacctMode=0x0;B=2\"\n",
                Err("accounting is off"),
            ),
        ] {
            let root = tree(&[
                ("cgroup.controllers", controllers),
                ("dmem.capacity", capacity),
            ]);
            match (Controller::find(root.path(), parameters), expected) {
                (Err(fault), Err(expected)) => assert!(fault.reason.contains(expected), "{fault}"),
                (found, _) => assert_eq!(found.ok(), expected.ok(), "{controllers} {parameters}"),
            }
        }
        assert!(
            Controller::find(tree(&[]).path(), "")
                .unwrap_err()
                .reason
                .contains("not on cgroup v2")
        );
    }

    #[test]
    fn each_ancestor_that_lacks_the_controller_gets_it() {
        let root = tree(&[
            ("cgroup.subtree_control", "cpu misc\n"),
            ("a/cgroup.subtree_control", ""),
            ("a/b/cgroup.subtree_control", ""),
            ("a/b/c/cgroup.subtree_control", ""),
            ("a/b/c/cgroup.controllers", "cpu misc\n"),
        ]);
        assert_eq!(
            Controller::Misc.enable(root.path(), "/a/b/c"),
            Ok(root.path().join("a/b/c"))
        );
        let written = ["", "a", "a/b", "a/b/c"].map(|folder| {
            fs::read_to_string(root.path().join(folder).join("cgroup.subtree_control")).unwrap()
        });
        assert_eq!(written, ["cpu misc\n", "+misc", "+misc", ""]);
        assert!(
            Controller::Dmem
                .enable(root.path(), "/a/b/c")
                .unwrap_err()
                .to_string()
                .ends_with("lacks the dmem controller")
        );
    }
}
