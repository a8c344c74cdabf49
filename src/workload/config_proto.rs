//! TensorFlow's `ConfigProto`, as far as tfgpu writes it. The field numbers hold from 1.15 on.

use super::limits::Limits;
use crate::ledger::Limit;
use crate::text::join;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct ConfigProto {
    /// A map, spelt as its entries: TensorFlow writes a count of 0, which prost's maps leave out.
    #[prost(message, repeated, tag = "1")]
    device_count: Vec<DeviceCount>,
    #[prost(message, optional, tag = "6")]
    gpu_options: Option<GpuOptions>,
}

#[derive(Clone, PartialEq, Message)]
struct DeviceCount {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int32, optional, tag = "2")]
    value: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
struct GpuOptions {
    #[prost(double, tag = "1")]
    per_process_gpu_memory_fraction: f64,
    #[prost(bool, tag = "4")]
    allow_growth: bool,
    #[prost(string, tag = "5")]
    visible_device_list: String,
    #[prost(message, optional, tag = "9")]
    experimental: Option<Experimental>,
}

#[derive(Clone, PartialEq, Message)]
struct Experimental {
    #[prost(message, repeated, tag = "1")]
    virtual_devices: Vec<VirtualDevices>,
}

#[derive(Clone, PartialEq, Message)]
struct VirtualDevices {
    #[prost(float, repeated, tag = "1")]
    memory_limit_mb: Vec<f32>,
}

impl ConfigProto {
    pub fn new(limits: &Limits) -> Self {
        let gpus = &limits.gpus;
        let gpu_options = gpus.first().map(|first| {
            let mut options = GpuOptions {
                allow_growth: limits.allow_growth,
                visible_device_list: join(0..gpus.len(), ","),
                ..GpuOptions::default()
            };
            if limits.limit == Limit::Whole {
                return options;
            }
            // TensorFlow has one fraction for all GPUs, and refuses it beside virtual devices. Under a cap
            // the fraction is near 1, which would be the whole GPU if the cap were lost.
            if limits.limit == Limit::Hard || gpus.iter().any(|gpu| gpu.fraction != first.fraction)
            {
                let device = |mib: u64| VirtualDevices {
                    memory_limit_mb: vec![mib as f32],
                };
                let virtual_devices = gpus
                    .iter()
                    .map(|gpu| device(gpu.usable.whole_mib()))
                    .collect();
                options.experimental = Some(Experimental { virtual_devices });
            } else if first.fraction < 1.0 {
                options.per_process_gpu_memory_fraction = first.fraction;
            }
            options
        });
        let count = DeviceCount {
            key: "GPU".into(),
            value: gpus.len().try_into().ok(),
        };
        Self {
            device_count: vec![count],
            gpu_options,
        }
    }

    /// In protobuf's text format, on one line.
    pub fn text(&self) -> String {
        let count =
            |c: &DeviceCount| format!("device_count {{ key: {:?} value: {} }}", c.key, c.value());
        let mut parts: Vec<String> = self.device_count.iter().map(count).collect();
        if let Some(options) = &self.gpu_options {
            let fraction =
                Some(options.per_process_gpu_memory_fraction).filter(|fraction| *fraction > 0.0);
            let devices = options
                .experimental
                .iter()
                .flat_map(|inner| &inner.virtual_devices);
            let limit = |mib| format!("virtual_devices {{ memory_limit_mb: {mib} }}");
            let limits = join(
                devices
                    .flat_map(|device| &device.memory_limit_mb)
                    .map(limit),
                " ",
            );
            parts.push("gpu_options {".into());
            parts.extend(
                fraction.map(|fraction| format!("per_process_gpu_memory_fraction: {fraction}")),
            );
            parts.extend(options.allow_growth.then(|| "allow_growth: true".into()));
            parts.push(format!(
                "visible_device_list: {:?}",
                options.visible_device_list
            ));
            parts.extend((!limits.is_empty()).then(|| format!("experimental {{ {limits} }}")));
            parts.push("}".into());
        }
        parts.join(" ")
    }
}
