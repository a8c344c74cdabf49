//! All that a workload gets, as a plain value that each way in only translates.

pub mod config_proto;
pub mod limits;
pub mod oci;
pub mod python;

mod env;
mod folder;

pub use env::Env;
pub use folder::{Content, Folder};

use crate::host::driver;
use crate::host::driver::libraries::CUDA;
use crate::host::driver::nodes::Node;
use crate::ledger::LeaseId;
use limits::Limits;
use std::path::{Path, PathBuf};

/// Where a container finds its lease's folder.
pub const MOUNT_POINT: &str = "/run/tfgpu";
pub const CONFIG_PROTO: &str = "config.pb";
pub const CONFIG_PROTO_VARIABLE: &str = "TFGPU_CONFIG_PROTO";
/// The `Env`, for `exec`.
pub const ENV_RECORD: &str = ".env.json";

/// What compute needs, and so is also put where a program without our env will look.
const COMPUTE: [&str; 4] = [
    CUDA,
    "libnvidia-ml.so.1",
    "libnvidia-ptxjitcompiler.so.1",
    "libnvidia-nvvm.so.4",
];

/// What the edits must know of the container as it stands.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub confined: bool,
    /// CDI has mounted the driver.
    pub has_driver: bool,
    /// The destinations of its own mounts.
    pub mounted: Vec<PathBuf>,
}

impl Target {
    fn is_free(&self, path: &str) -> bool {
        !self
            .mounted
            .iter()
            .any(|mount| mount != Path::new("/") && Path::new(path).starts_with(mount))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub destination: String,
    pub executable: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub env: Env,
    pub folder: Folder,
    pub binds: Vec<Bind>,
    pub nodes: Vec<Node>,
}

impl Edits {
    /// For a bare process, which has the host's driver and finds its files at `folder`.
    pub fn for_job(id: &LeaseId, limits: &Limits, autoload: bool, folder: &Path) -> Self {
        Self::common(id, limits, autoload, false, &folder.to_string_lossy()).with_env_files()
    }

    pub fn for_container(
        id: &LeaseId,
        limits: &Limits,
        autoload: bool,
        folder: &Path,
        target: &Target,
        (files, nodes): (&driver::Files, Vec<Node>),
    ) -> Self {
        let mut edits = Self {
            nodes,
            ..Self::common(id, limits, autoload, target.confined, MOUNT_POINT)
        };
        edits.binds.push(Bind {
            source: folder.to_owned(),
            destination: MOUNT_POINT.into(),
            executable: false,
        });
        if !target.has_driver && !limits.gpus.is_empty() {
            edits.add_driver(files, target);
        }
        edits.with_env_files()
    }

    fn common(id: &LeaseId, limits: &Limits, autoload: bool, confined: bool, folder: &str) -> Self {
        let mut edits = Self {
            env: Env::new(id, limits, confined, folder),
            ..Self::default()
        };
        if autoload {
            edits.add_loader(limits, folder);
        }
        edits
    }

    fn add_driver(&mut self, files: &driver::Files, target: &Target) {
        let mut bind = |source: &Path, destination: String, executable| {
            self.binds.push(Bind {
                source: source.to_owned(),
                destination,
                executable,
            });
        };
        for library in &files.libraries {
            // The folder is read-only in the container, so its mount points must exist beforehand.
            self.folder
                .add(format!("lib/{}", library.name), Content::MountPoint);
            bind(
                &library.source,
                format!("{MOUNT_POINT}/lib/{}", library.name),
                true,
            );
            if COMPUTE.contains(&library.name.as_str()) {
                let places = [&format!("lib/{}", driver::TRIPLET), "lib64"]
                    .map(|at| format!("/usr/{at}/{}", library.name));
                places
                    .into_iter()
                    .filter(|place| target.is_free(place))
                    .for_each(|at| bind(&library.source, at, true));
            }
        }
        self.folder.add("lib/libcuda.so", Content::Link(CUDA));
        self.env
            .append
            .push(("LD_LIBRARY_PATH".into(), format!("{MOUNT_POINT}/lib")));
        if let Some(smi) = files.smi.as_ref().filter(|_| target.is_free(SMI)) {
            bind(smi, SMI.into(), true);
        }
        for socket in files
            .sockets
            .iter()
            .filter(|socket| !target.mounted.contains(&socket.name.as_str().into()))
        {
            bind(&socket.source, socket.name.clone(), false);
        }
    }

    fn with_env_files(mut self) -> Self {
        self.folder
            .add("env", Content::Bytes(self.env.script().into_bytes().into()));
        self.folder.add(
            ENV_RECORD,
            Content::Bytes(serde_json::to_vec(&self.env).unwrap_or_default().into()),
        );
        self
    }
}

pub const SMI: &str = "/usr/bin/nvidia-smi";
