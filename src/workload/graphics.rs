//! The files by which the Vulkan, EGL and OpenCL loaders find NVIDIA's libraries.

use super::{Bind, ContainerFacts, Edits};
use crate::model::driver::{DriverFiles, GraphicsFiles, OPENCL, TRIPLET};
use crate::text::join;

pub(super) const GBM_VARIABLE: &str = "GBM_BACKENDS_PATH";
pub(super) const CAPABILITIES: &str = "NVIDIA_DRIVER_CAPABILITIES";
const OPENCL_VENDOR: &str = "/etc/OpenCL/vendors/nvidia.icd";
const APPLICATION_PROFILE: &str = "/etc/nvidia/nvidia-application-profiles-rc.d/10-tfgpu.conf";

/// Whether `NVIDIA_DRIVER_CAPABILITIES` asks for drawing. Video needs only what every container gets.
pub fn wants_graphics(container: &ContainerFacts) -> bool {
    let listed = container.variable(CAPABILITIES);
    let mut capabilities = listed.unwrap_or_default().split(',');
    capabilities.any(|name| ["graphics", "display", "all"].contains(&&*name.trim().to_lowercase()))
}

#[derive(Clone, Debug)]
pub struct Graphics {
    pub files: GraphicsFiles,
    /// The minor numbers of the granted GPUs.
    pub minors: Vec<u32>,
}

impl Graphics {
    pub(super) fn add(&self, edits: &mut Edits, container: &ContainerFacts) {
        for manifest in &self.files.manifests {
            edits.mount_text(&manifest.path, manifest.text.clone(), container);
        }
        edits.mount_text(APPLICATION_PROFILE, self.application_profile(), container);
        if let Some(optix) = &self.files.optix {
            edits.mount_in_image(Bind::data(&optix.source, &optix.name), container);
        }
        // The variable replaces the loader's own search, so it must name the usual places as well.
        let folders = [
            format!("{}/lib/gbm", container.mount_point()),
            format!("/usr/lib/{TRIPLET}/gbm"),
            "/usr/lib64/gbm".into(),
        ];
        edits
            .env
            .append
            .push((GBM_VARIABLE.into(), join(folders, ":")));
    }

    /// EGL and Vulkan ignore `CUDA_VISIBLE_DEVICES`, and take a mask of device minors instead.
    fn application_profile(&self) -> String {
        let bits = self
            .minors
            .iter()
            .filter_map(|minor| 1u64.checked_shl(*minor));
        let mask = bits.fold(0, |mask, bit| mask | bit);
        let profile =
            format!(r#"{{"name": "tfgpu", "settings": ["EGLVisibleDGPUDevices", {mask:#x}]}}"#);
        format!(r#"{{"profiles": [{profile}], "rules": [{{"pattern": [], "profile": "tfgpu"}}]}}"#)
    }
}

/// OpenCL is a way to compute, so every container gets it.
pub(super) fn add_opencl(edits: &mut Edits, files: &DriverFiles, container: &ContainerFacts) {
    if files.named(OPENCL).is_some() {
        edits.mount_text(OPENCL_VENDOR, format!("{OPENCL}\n"), container);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_graphics_display_and_all_ask_for_drawing() {
        for (listed, expected) in [
            ("", false),
            ("compute,utility,video", false),
            ("compute, Graphics", true),
            ("display", true),
            ("all", true),
        ] {
            let container = ContainerFacts {
                env: [("NVIDIA_DRIVER_CAPABILITIES".into(), listed.into())].into(),
                ..ContainerFacts::default()
            };
            assert_eq!(wants_graphics(&container), expected, "{listed}");
        }
    }

    #[test]
    fn the_profile_has_a_bit_for_each_granted_minor() {
        let graphics = Graphics {
            files: GraphicsFiles::default(),
            minors: vec![0, 5, 200],
        };
        assert!(
            graphics
                .application_profile()
                .contains(r#"["EGLVisibleDGPUDevices", 0x21]"#)
        );
    }
}
