//! How much to ask of the driver. NVML is slow, so each caller asks only for what it needs.

use crate::model::gpu::Cursors;
use crate::model::request::{Request, Selector};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// Empty means every GPU.
    pub devices: &'a [Selector],
    /// Whether to read the links between GPUs.
    pub links: bool,
    /// Whether to ask which CUDA the driver runs. NVML loads libcuda to answer.
    pub cuda_version: bool,
    /// Whether to open cordoned GPUs, and to test a sick one again when that is due. A request does
    /// neither, because either could keep it waiting.
    pub thorough: bool,
    /// Whether `nvidia-modprobe` may be run for a GPU that has no node.
    pub make_nodes: bool,
    /// If it is given, each process's work since then is read too.
    pub work_since: Option<&'a Cursors>,
}

impl<'a> Scope<'a> {
    /// Every GPU, for showing the host.
    pub fn status() -> Self {
        Self {
            devices: &[],
            links: false,
            cuda_version: false,
            thorough: true,
            make_nodes: false,
            work_since: None,
        }
    }

    /// Every GPU that a request could get.
    pub fn queue() -> Self {
        Self {
            thorough: false,
            make_nodes: true,
            ..Self::status()
        }
    }

    /// What it takes to decide on the request.
    pub fn decision(request: &'a Request) -> Self {
        Self {
            devices: &request.devices,
            links: request.count > 1,
            thorough: false,
            ..Self::status()
        }
    }

    /// What the monitor reads. It leaves cordoned GPUs closed, so that the admin can reset them.
    pub fn sample(cursors: &'a Cursors) -> Self {
        Self {
            thorough: false,
            work_since: Some(cursors),
            ..Self::status()
        }
    }

    pub fn making_nodes(self) -> Self {
        Self {
            make_nodes: true,
            ..self
        }
    }
}
