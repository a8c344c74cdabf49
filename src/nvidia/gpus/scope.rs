//! How much to ask of the driver. NVML is slow, so each caller asks only for what it needs.

use crate::model::gpu::Cursors;
use crate::model::request::{Request, Selector};

/// What a reading may change on the host. Every caller says so itself.
#[derive(Clone, Copy, PartialEq)]
pub enum MayChange {
    /// For a dry run.
    Nothing,
    /// tfgpu's own files: its notes on the GPUs, and its copy of the capping library.
    OwnFiles,
    /// Those, and the node of any GPU that has none, which `nvidia-modprobe` makes.
    OwnFilesAndNodes,
}

/// Which GPUs a reading opens. Each opens all that the one before does.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Opening {
    /// For a request, which any other GPU could keep waiting.
    InService,
    /// A sick GPU is tested again when that is due.
    SickToo,
    /// An open GPU cannot be reset, so this is not for a reading that is repeated.
    CordonedToo,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// Empty means every GPU.
    pub devices: &'a [Selector],
    /// Whether the other GPUs are kept from NVML, which saves opening them.
    pub hides_others: bool,
    /// Whether to read the links between GPUs.
    pub links: bool,
    /// Whether to ask which CUDA the driver runs. NVML loads libcuda to answer.
    pub cuda_version: bool,
    pub opening: Opening,
    pub may_change: MayChange,
    /// If it is given, each process's work since then is read too.
    pub work_since: Option<&'a Cursors>,
}

impl<'a> Scope<'a> {
    /// Every GPU, for showing the host.
    pub fn status(may_change: MayChange) -> Self {
        Self {
            devices: &[],
            hides_others: false,
            links: false,
            cuda_version: false,
            opening: Opening::CordonedToo,
            may_change,
            work_since: None,
        }
    }

    /// Whether to read temperature and power, which no decision needs.
    pub fn has_vitals(&self) -> bool {
        self.opening > Opening::InService
    }

    /// For showing the host again and again.
    pub fn watch(may_change: MayChange) -> Self {
        Self {
            opening: Opening::SickToo,
            ..Self::status(may_change)
        }
    }

    /// Every GPU that a request could get.
    pub fn queue(may_change: MayChange) -> Self {
        Self {
            opening: Opening::InService,
            ..Self::status(may_change)
        }
    }

    /// What it takes to decide on the request.
    pub fn decision(request: &'a Request, may_change: MayChange) -> Self {
        Self {
            devices: &request.devices,
            links: request.count > 1,
            opening: Opening::InService,
            ..Self::status(may_change)
        }
    }

    /// What the monitor reads. It leaves cordoned GPUs closed, so that the admin can reset them.
    pub fn sample(cursors: &'a Cursors, may_change: MayChange) -> Self {
        Self {
            opening: Opening::InService,
            work_since: Some(cursors),
            ..Self::status(may_change)
        }
    }
}
