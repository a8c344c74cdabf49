//! A request on the command line: one flag for each annotation.

use crate::error::Result;
use crate::model::request::{ASKING_KEYS, KEYS, PREFIX, Request, note, own_key};
use std::collections::BTreeMap;

#[derive(clap::Args)]
#[command(next_help_heading = "Request (a whole GPU unless it says otherwise)")]
pub struct Flags {
    /// Share of each GPU's memory: 0.25, 25% or 1/4
    #[arg(long, value_name = "SHARE")]
    fraction: Option<String>,
    /// The share as a size instead: 8GiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Number of distinct GPUs
    #[arg(long, value_name = "N")]
    count: Option<String>,
    /// Only GPUs with this much free now
    #[arg(long, value_name = "SIZE")]
    min_free: Option<String>,
    /// Only these: nvidia-smi indices, UUIDs or the start of one
    #[arg(long, value_name = "LIST")]
    devices: Option<String>,
    /// Only GPUs whose name contains this
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// Most room first, or least room that fits
    #[arg(long, value_name = "spread|pack")]
    policy: Option<String>,
    /// Take memory as it is needed [default: true]
    #[arg(long, value_name = "BOOL")]
    allow_growth: Option<String>,
    /// Apply the limit to unmodified Python programs [default: true]
    #[arg(long, value_name = "BOOL")]
    autoload: Option<String>,
    /// What to do with no room [default: refuse]
    #[arg(long, value_name = "refuse|cpu")]
    fallback: Option<String>,
}

impl Flags {
    /// The flags together with `annotations`, which an engine's command line may hold already.
    pub fn request(&self, annotations: &[(&str, &str)]) -> Result<Request> {
        let Self {
            fraction,
            memory,
            count,
            min_free,
            devices,
            model,
            policy,
            allow_growth,
            autoload,
            fallback,
        } = self;
        let in_key_order = [
            fraction,
            memory,
            count,
            min_free,
            devices,
            model,
            policy,
            allow_growth,
            autoload,
            fallback,
        ];
        let flags = KEYS
            .into_iter()
            .zip(in_key_order)
            .filter_map(|(key, value)| Some((key, value.as_deref()?)));
        let mut typed = BTreeMap::new();
        for (key, value) in flags.chain(
            annotations
                .iter()
                .filter_map(|(key, value)| Some((own_key(key)?, *value))),
        ) {
            note(&mut typed, key, value)?;
        }
        if !KEYS[..ASKING_KEYS]
            .iter()
            .any(|key| typed.contains_key(*key))
        {
            typed.insert("count".into(), "1".into());
        }
        let mut request = Request::from_typed(typed)?;
        // Podman 4 takes no comma in an annotation.
        for (key, value) in &mut request.typed {
            let from_flag = annotations.iter().all(|(_, given)| given != value);
            match key.as_str() {
                "devices" if from_flag => *value = value.replace(',', " "),
                "fraction" | "memory" | "min-free" if from_flag => *value = value.replace(',', "."),
                _ => {}
            }
        }
        Ok(request)
    }
}

impl Request {
    /// Each setting as `tfgpu.KEY=VALUE`.
    pub fn annotations(&self) -> impl Iterator<Item = String> {
        self.typed
            .iter()
            .map(|(key, value)| format!("{PREFIX}{key}={value}"))
    }
}
