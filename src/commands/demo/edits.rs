//! What the demo shows of a container's edited spec and of its `config.pb`.

use crate::error::{Context, Result};
use crate::workload::CONFIG_PROTO;
use crate::workload::config_proto::ConfigProto;
use crate::workload::oci::Spec;
use prost::Message;
use std::path::Path;
use std::{fs, iter};

/// The demo shows these, and counts the other variables.
const MAIN_VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES=", "TFGPU_MEMORY_MIB="];

/// `folder` is the lease's directory.
pub fn describe(spec: &Spec, folder: &Path) -> Result<String> {
    let rows = [
        ("devices", nodes(spec)),
        ("env", variables(spec)),
        (CONFIG_PROTO, config_proto(&folder.join(CONFIG_PROTO))?),
    ];
    Ok(rows.map(|(label, text)| row(label, &text)).concat())
}

/// Only the first line of `text` has the label.
pub fn row(label: &str, text: &str) -> String {
    let labels = iter::once(label).chain(iter::repeat(""));
    labels
        .zip(text.lines())
        .map(|(label, line)| format!("  {label:10} {line}\n"))
        .collect()
}

fn nodes(spec: &Spec) -> String {
    let devices = spec.items("/linux/devices").iter();
    // Without root, the nodes are mounts.
    let mounts = spec.items("/mounts").iter();
    let nodes: Vec<&str> = devices
        .filter_map(|device| device["path"].as_str())
        .chain(mounts.filter_map(|mount| mount["destination"].as_str()))
        .filter(|path| path.starts_with("/dev/"))
        .collect();
    nodes.join(" ")
}

fn variables(spec: &Spec) -> String {
    let (shown, others): (Vec<&str>, Vec<&str>) = spec
        .items("/process/env")
        .iter()
        .filter_map(|entry| entry.as_str())
        .partition(|entry| MAIN_VARIABLES.iter().any(|start| entry.starts_with(start)));
    format!("{} and {} more", shown.join(" "), others.len())
}

fn config_proto(path: &Path) -> Result<String> {
    let doing = &format!("read {}", path.display());
    let proto = ConfigProto::decode(&fs::read(path).context(doing)?[..]).context(doing)?;
    let text = proto.text().replace(" gpu_options", "\ngpu_options");
    Ok(text.replace(" allow_growth", "\n  allow_growth"))
}
