//! The flags that ask NVIDIA's container toolkit for GPUs. tfgpu reads them as part of its own request
//! and removes them, so that the command works on a host with no toolkit.

use super::arguments::Flag;
use crate::error::{Error, Result};
use crate::model::request::{Key, unquote};
use crate::text::excerpt;

const CDI_GPU: &str = "nvidia.com/gpu=";

#[derive(Debug, Default, PartialEq)]
pub struct GpuFlags {
    /// Whether the flags ask for every GPU. Most people who write that mean only that they need one.
    pub asks_for_all: bool,
    count: Option<String>,
    devices: Vec<String>,
    capabilities: Vec<String>,
}

pub fn is_for_toolkit(flag: &Flag) -> bool {
    match flag.name.as_str() {
        "--gpus" => !flag.value.contains("driver=") || flag.value.contains("driver=nvidia"),
        "--device" => flag
            .value
            .split(',')
            .all(|device| device.starts_with(CDI_GPU)),
        "--runtime" => flag.value.starts_with("nvidia"),
        _ => false,
    }
}

impl GpuFlags {
    pub(super) fn read(flags: &[Flag]) -> Result<Self> {
        let mut read = Self::default();
        for flag in flags.iter().filter(|flag| is_for_toolkit(flag)) {
            match flag.name.as_str() {
                "--gpus" => read.add_gpus(&flag.value)?,
                "--device" => {
                    for device in flag.value.split(',') {
                        read.add_device(cdi_name(device));
                    }
                }
                _ => {}
            }
        }
        Ok(read)
    }

    /// Reads a value such as `2`, `"device=0,1"` or `all,"capabilities=compute,video"`. The quotes are
    /// often lost in a shell, so an item with no key continues the list before it, if it can.
    fn add_gpus(&mut self, value: &str) -> Result<()> {
        let mut last_key = "count";
        for item in value.split(',').map(unquote) {
            let is_count = last_key != "device" && item.parse::<i32>().is_ok();
            let implied_key = if is_count { "count" } else { last_key };
            let (key, item_value) = item.split_once('=').unwrap_or((implied_key, item));
            last_key = key;
            match (key, item_value) {
                ("count", "all" | "-1") => self.asks_for_all = true,
                ("count", count) if count.parse().is_ok_and(|count: u32| count > 0) => {
                    self.count = Some(count.to_owned());
                }
                ("device", device) => self.add_device(device),
                ("capabilities", "gpu" | "nvidia") | ("driver", _) => {}
                ("capabilities", capability) => self.capabilities.push(capability.to_owned()),
                _ => {
                    return Err(Error::request(format!("cannot read --gpus {}", excerpt(value)))
                        .with_remedy("write it like all, 2 or device=0, or use tfgpu's --count and --devices"));
                }
            }
        }
        Ok(())
    }

    fn add_device(&mut self, device: &str) {
        if device == "all" {
            self.asks_for_all = true;
        } else if !self.devices.iter().any(|known| known == device) {
            self.devices.push(device.to_owned());
        }
    }

    /// What the flags ask for, in tfgpu's terms.
    pub fn settings(&self) -> Vec<(Key, String)> {
        let mut settings = Vec::new();
        if !self.devices.is_empty() {
            settings.push((Key::Devices, self.devices.join(" ")));
        }
        match &self.count {
            Some(count) => settings.push((Key::Count, count.clone())),
            None if self.devices.len() > 1 => {
                settings.push((Key::Count, self.devices.len().to_string()))
            }
            None => {}
        }
        settings
    }

    /// Docker passes `capabilities` on in this variable too.
    pub(super) fn env_flag(&self) -> Option<String> {
        if self.capabilities.is_empty() {
            return None;
        }
        Some(format!(
            "--env=NVIDIA_DRIVER_CAPABILITIES={}",
            self.capabilities.join(",")
        ))
    }
}

/// The toolkit can also be set to name its CDI devices `gpu0` and `mig0:1`.
fn cdi_name(device: &str) -> &str {
    let name = device.trim_start_matches(CDI_GPU);
    match name.strip_prefix("gpu").or(name.strip_prefix("mig")) {
        Some(index) if index.starts_with(|c: char| c.is_ascii_digit()) => index,
        _ => name,
    }
}
