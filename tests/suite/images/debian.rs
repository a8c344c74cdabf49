//! Debian's real driver packages, with the real Vulkan, EGL and OpenCL loaders. There is no GPU, so
//! NVIDIA's libraries load and then find nothing.

use crate::support::driver::{TRIPLET, compile};
use crate::support::engines::*;
use crate::support::*;
use std::fs;
use std::path::Path;

const GPU_1: &str = "--annotation tfgpu.devices=1";
const GRAPHICS: &str = "-e NVIDIA_DRIVER_CAPABILITIES=compute,graphics";

/// What NVIDIA's toolkit gives a container of these packages. `V` is the driver's version.
const LIBRARIES: &str = "libEGL_nvidia.so.0 libGLESv1_CM_nvidia.so.1 libGLESv2_nvidia.so.2 libGLX_nvidia.so.0 \
    libcuda.so.1 libcudadebugger.so.1 libnvcuvid.so.1 libnvoptix.so.1 libvdpau_nvidia.so.1 libnvidia-allocator.so.1 \
    libnvidia-api.so.1 libnvidia-cfg.so.1 libnvidia-egl-gbm.so.1 libnvidia-egl-wayland.so.1 libnvidia-eglcore.so.V \
    libnvidia-encode.so.1 libnvidia-fbc.so.1 libnvidia-glcore.so.V libnvidia-glsi.so.V libnvidia-glvkspirv.so.V \
    libnvidia-ml.so.1 libnvidia-ngx.so.1 libnvidia-nvvm.so.4 libnvidia-opencl.so.1 libnvidia-opticalflow.so.1 \
    libnvidia-pkcs11-openssl3.so.V libnvidia-ptxjitcompiler.so.1 libnvidia-rtcore.so.V libnvidia-tls.so.V \
    libcuda.so libnvidia-ml.so libnvcuvid.so libnvidia-encode.so libnvidia-opticalflow.so libnvidia-fbc.so \
    libnvidia-ngx.so libGLX_indirect.so.0 gbm/nvidia-drm_gbm.so";
const PROGRAMS: &str = "nvidia-smi nvidia-cuda-mps-control nvidia-cuda-mps-server nvidia-debugdump nvidia-persistenced";
const LOADER_FILES: &str = "/etc/OpenCL/vendors/nvidia.icd /etc/vulkan/icd.d/nvidia_icd.json \
    /etc/vulkan/implicit_layer.d/nvidia_layers.json /usr/share/glvnd/egl_vendor.d/10_nvidia.json \
    /usr/share/egl/egl_external_platform.d/10_nvidia_wayland.json \
    /usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json /usr/share/nvidia/nvoptix.bin";

#[test]
#[ignore = "needs root, Podman and Debian's NVIDIA packages"]
fn a_container_has_all_that_the_toolkit_would_give_it() {
    isolated(|| {
        let mut host = Host::installed(2);
        let version = host.install_debians_driver();
        let libraries = LIBRARIES.replace(".V", &format!(".{version}"));
        let script = format!(
            "cd /run/tfgpu/lib; for file in {libraries} {LOADER_FILES}; do [ -s $file ] || echo $file; done; \
             for name in {PROGRAMS}; do which $name >/dev/null || echo $name; done"
        );
        let podman = Podman::new(5, "crun");
        let missing = || podman.shell(&format!("{GPU_1} {GRAPHICS}"), &script).ok();
        assert_eq!(missing(), "");

        // On another file system, the driver is mounted file by file.
        command("mount -t tmpfs none").arg(host.path("data")).ok();
        assert_eq!(missing(), "");
    });
}

/// An image with the loaders, and with what NVIDIA's libraries link.
fn image_for_drawing() {
    let root = rootfs("rootfs");
    fs::copy(compile("stand-in/draw.c", ""), root.join("bin/draw")).unwrap();
    let names =
        "vulkan.so.1 EGL.so.1 OpenCL.so.1 X11.so.6 Xext.so.6 m.so.6 dl.so.2 rt.so.1 pthread.so.0";
    for name in names.split(' ') {
        let library = format!("/usr/lib/{TRIPLET}/lib{name}");
        command("cp -L --parents").arg(&library).arg(&root).ok();
        copy_dependencies(Path::new(&library), &root);
    }
}

#[test]
#[ignore = "needs root, Podman, Debian's NVIDIA packages and the loaders"]
fn each_real_loader_reaches_nvidias_library() {
    isolated(|| {
        let mut host = Host::installed(2);
        host.install_debians_driver();
        image_for_drawing();
        let podman = Podman::new(5, "crun");
        let loads = |flags: &str, loader: &str, library: &str| {
            let script = format!("LD_DEBUG=libs draw {loader} 2>&1");
            let said = podman.shell(&format!("{GPU_1} {flags}"), &script).ok();
            said.contains(&format!("calling init: /run/tfgpu/lib/{library}"))
        };
        assert!(loads(GRAPHICS, "libvulkan.so.1", "libGLX_nvidia.so.0"));
        assert!(loads(GRAPHICS, "libEGL.so.1", "libEGL_nvidia.so.0"));
        assert!(loads("", "libOpenCL.so.1", "libnvidia-opencl.so.1"));
        assert!(!loads("", "libvulkan.so.1", "libGLX_nvidia.so.0"));
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn only_a_container_that_draws_gets_the_nodes_for_that_and_only_its_own_gpus() {
    isolated(|| {
        let mut host = Host::installed(2);
        host.load_drm();
        host.open_ledger_to_all();
        let script = "cat /dev/nvidia-modeset /dev/dri/card* /dev/dri/render* /dev/dri/by-path/* 2>&1 | grep 'No such device' | cut -d \\' -f 3";
        let expected = "/dev/nvidia-modeset\n/dev/dri/card1\n/dev/dri/renderD129\n\
            /dev/dri/by-path/pci-0000:11:00.0-card\n/dev/dri/by-path/pci-0000:11:00.0-render\n";
        for user in [None, Some("ann")] {
            let podman = Podman::of_user(4, "crun", user);
            assert_eq!(
                podman.shell(&format!("{GPU_1} {GRAPHICS}"), script).ok(),
                expected
            );
            assert_eq!(podman.shell(GPU_1, script).ok(), "");
        }

        let other = format!(
            "--device {}:/dev/dri/card0",
            host.path("driver/dev/dri/card0").display()
        );
        let podman = Podman::new(4, "runc");
        assert_eq!(
            podman
                .shell(&format!("{GPU_1} {GRAPHICS} {other}"), script)
                .ok(),
            expected
        );
    });
}
