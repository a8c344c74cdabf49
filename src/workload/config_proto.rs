//! TensorFlow's `ConfigProto`, as far as tfgpu writes it. The field numbers hold from 1.15 on.

use super::FrameworkLimits;
use crate::model::lease::LimitKind;
use crate::text::join;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct ConfigProto {
    /// This field is a map, written here as its entries. TensorFlow writes a count of 0, and prost's
    /// maps would leave that out.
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
    pub fn new(limits: &FrameworkLimits) -> Self {
        let count = DeviceCount {
            key: "GPU".into(),
            value: limits.gpus.len().try_into().ok(),
        };
        Self {
            device_count: vec![count],
            gpu_options: GpuOptions::new(limits),
        }
    }

    /// In protobuf's text format, on one line. It is for people, so the fraction is rounded.
    pub fn text(&self) -> String {
        let mut parts = Vec::new();
        for count in &self.device_count {
            parts.push(format!(
                "device_count {{ key: {:?} value: {} }}",
                count.key,
                count.value()
            ));
        }
        if let Some(options) = &self.gpu_options {
            parts.push(format!("gpu_options {{ {} }}", options.text()));
        }
        parts.join(" ")
    }
}

impl GpuOptions {
    /// `None` for a workload with no GPU.
    fn new(limits: &FrameworkLimits) -> Option<Self> {
        let fraction = limits.gpus.first()?.fraction;
        let mut options = Self {
            allow_growth: limits.allow_growth,
            visible_device_list: join(0..limits.gpus.len(), ","),
            ..Self::default()
        };
        // TensorFlow has one fraction for all GPUs, and refuses it beside virtual devices.
        let one_fraction_serves = limits.gpus.iter().all(|gpu| gpu.fraction == fraction);
        match limits.limit {
            LimitKind::Whole => {}
            LimitKind::Advisory if one_fraction_serves => {
                // A fraction of 1 cannot fit, and a larger one switches TensorFlow to unified memory.
                if fraction < 1.0 {
                    options.per_process_gpu_memory_fraction = fraction;
                }
            }
            // An enforced share's fraction is near 1, which would be the whole GPU if the limit were lost.
            LimitKind::Advisory | LimitKind::Capped | LimitKind::Hard => {
                options.experimental = Some(Experimental::new(limits))
            }
        }
        Some(options)
    }

    fn text(&self) -> String {
        let mut fields = Vec::new();
        let fraction = self.per_process_gpu_memory_fraction;
        if fraction > 0.0 {
            fields.push(format!("per_process_gpu_memory_fraction: {fraction:.4}"));
        }
        if self.allow_growth {
            fields.push("allow_growth: true".into());
        }
        fields.push(format!(
            "visible_device_list: {:?}",
            self.visible_device_list
        ));
        if let Some(experimental) = &self.experimental {
            fields.push(format!("experimental {{ {} }}", experimental.text()));
        }
        fields.join(" ")
    }
}

impl Experimental {
    /// One virtual device on each GPU, with a limit in MiB.
    fn new(limits: &FrameworkLimits) -> Self {
        let devices = limits.gpus.iter().map(|gpu| VirtualDevices {
            memory_limit_mb: vec![gpu.usable.whole_mib() as f32],
        });
        Self {
            virtual_devices: devices.collect(),
        }
    }

    fn text(&self) -> String {
        let devices = self
            .virtual_devices
            .iter()
            .flat_map(|device| &device.memory_limit_mb)
            .map(|mib| format!("virtual_devices {{ memory_limit_mb: {mib} }}"));
        join(devices, " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::limits;

    fn options(limits: &FrameworkLimits) -> String {
        GpuOptions::new(limits).unwrap().text()
    }

    #[test]
    fn a_share_is_one_fraction_unless_the_gpus_differ() {
        for (text, capacities, expected) in [
            (
                "count=1",
                &[8192][..],
                r#"allow_growth: true visible_device_list: "0""#,
            ),
            (
                "memory=2560M allow-growth=no",
                &[8192],
                r#"per_process_gpu_memory_fraction: 0.2500 visible_device_list: "0""#,
            ),
            (
                "memory=2560M count=2 allow-growth=no",
                &[8192, 4096],
                "visible_device_list: \"0,1\" experimental { virtual_devices { memory_limit_mb: 2048 } \
                 virtual_devices { memory_limit_mb: 2048 } }",
            ),
        ] {
            assert_eq!(options(&limits(text, capacities)), expected, "{text}");
        }
    }

    #[test]
    fn under_a_hard_limit_a_share_is_never_a_fraction() {
        let mut limits = limits("memory=2560M", &[8192]);
        limits.limit = LimitKind::Hard;
        assert!(options(&limits).ends_with("{ memory_limit_mb: 2048 } }"));
        assert!(!options(&limits).contains("fraction"));
    }
}
