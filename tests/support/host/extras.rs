//! What only some simulated hosts have: MIG devices, nodes for drawing, and Debian's real driver.

use super::{Host, MAJOR};
use crate::support::driver::{TRIPLET, pci_address, stand_in};
use crate::support::mig::{CAPABILITY_MAJOR, MigDevice, minors_table};
use crate::support::{Quirk, Run, command, tool, write};
use std::fs;
use std::os::unix::fs::symlink;

const DRM_MAJOR: u64 = MAJOR + 3;

impl Host {
    /// Puts a GPU into MIG mode, with these devices.
    pub fn partition(&mut self, index: usize, devices: &[MigDevice]) {
        self.quirk(index, Quirk::MigMode);
        self.change(|scenario| scenario.cards[index].mig_devices = devices.to_vec());
        let majors =
            format!("Character devices:\n{MAJOR} nvidia\n{CAPABILITY_MAJOR} nvidia-caps\n");
        write(self.path("driver/proc/devices"), majors);
        write(
            self.path("driver/proc/driver/nvidia-caps/mig-minors"),
            minors_table(8),
        );
        fs::create_dir_all(self.path("driver/dev/nvidia-caps")).unwrap();
        for device in devices {
            for minor in device.capabilities(&self.scenario.cards[index]) {
                let name = format!("nvidia-caps/nvidia-cap{minor}");
                if !self.path("driver/dev").join(&name).exists() {
                    self.make_node(&name, CAPABILITY_MAJOR, minor.into());
                }
            }
        }
    }

    /// The UUID of the GPU's MIG device that comes at `position` in the scenario.
    pub fn mig_uuid(&self, index: usize, position: usize) -> String {
        let card = &self.scenario.cards[index];
        card.mig_devices[position].uuid(card)
    }

    /// Makes it a sandbox of gVisor's, as many rented GPUs are.
    pub fn enter_gvisor(&mut self) {
        self.driver_quirk(Quirk::Gvisor);
        fs::remove_file(self.path("driver/dev/nvidia-uvm-tools")).unwrap();
        let kernel = "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n";
        write(self.path("driver/proc/version"), kernel);
    }

    /// Loads `nvidia-modeset` and `nvidia-drm`. GPU N gets `cardN` and `renderD128+N`.
    pub fn load_drm(&mut self) {
        self.make_node("nvidia-modeset", MAJOR, 254);
        fs::create_dir_all(self.path("driver/dev/dri/by-path")).unwrap();
        for index in 0..self.scenario.cards.len() {
            let address = pci_address(index);
            let device = self.path(&format!("driver/sys/bus/pci/devices/{address}"));
            write(device.join("vendor"), "0x10de\n");
            for (kind, prefix, minor) in
                [("card", "card", index), ("render", "renderD", 128 + index)]
            {
                let name = format!("{prefix}{minor}");
                self.make_node(&format!("dri/{name}"), DRM_MAJOR, minor as u64);
                let by_path = self.path(&format!("driver/dev/dri/by-path/pci-{address}-{kind}"));
                symlink(format!("../{name}"), by_path).unwrap();
                fs::create_dir_all(device.join("drm").join(&name)).unwrap();
                let in_class = self.path("driver/sys/class/drm").join(name);
                fs::create_dir_all(&in_class).unwrap();
                symlink(&device, in_class.join("device")).unwrap();
            }
        }
    }

    /// Replaces the driver's files by those of Debian's packages, and returns their version. NVML stays
    /// the stand-in, because the real one would find no GPU.
    pub fn install_debians_driver(&mut self) -> String {
        fs::remove_dir_all(self.path("driver/usr")).unwrap();
        command("cp -a")
            .arg(tool("nvidia/usr"))
            .arg(self.path("driver"))
            .ok();
        self.nvml_folder = self.path(&format!("driver/usr/lib/{TRIPLET}/nvidia/current"));
        let nvml = self
            .nvml_folder
            .join("libnvidia-ml.so.1")
            .canonicalize()
            .unwrap();
        fs::copy(stand_in("nvml.c", "libnvidia-ml.so.1"), &nvml).unwrap();
        let (_, version) = nvml.to_str().unwrap().rsplit_once(".so.").unwrap();
        self.driver_quirk(Quirk::DriverVersion(version.to_owned()));
        version.to_owned()
    }
}
