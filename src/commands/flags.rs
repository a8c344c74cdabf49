//! A request on the command line, with a flag for each annotation that people give a single workload.

use crate::error::Result;
use crate::model::request::{Key, Request, Settings, Spelling, own_key};
use crate::model::units::{self, Parsed};

const RARE: &str = "Rarely needed request flags";

#[derive(clap::Args)]
#[command(next_help_heading = "Request (one whole GPU by default)")]
pub struct RequestFlags {
    /// Ask for this part of a GPU's memory, such as 0.25, 25% or 1/4
    #[arg(long, value_name = "SHARE")]
    fraction: Option<String>,
    /// Ask for this much of a GPU's memory, such as 8GiB
    #[arg(long, short, value_name = "SIZE")]
    memory: Option<String>,
    /// Let the share grow on demand up to this size, or to all of the GPU
    #[arg(long, value_name = "SIZE|all")]
    up_to: Option<String>,
    /// Ask for this many GPUs, with the same share of each [default: 1]
    #[arg(long, value_name = "N")]
    count: Option<String>,
    /// Choose among these GPUs, by nvidia-smi index or UUID, such as 0-3
    #[arg(long, value_name = "LIST")]
    devices: Option<String>,
    /// Choose among these models or MIG profiles, such as A100,H100
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// If there is no room, fail or start with no GPU [default: refuse]
    #[arg(long, value_name = "refuse|cpu")]
    fallback: Option<String>,
    /// Stop the work after this long, such as 30m or 8h
    #[arg(long, value_name = "TIME", value_parser = unambiguous)]
    time: Option<String>,
    /// When the work is stopped, give it this long to exit before it is killed [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = unambiguous)]
    grace: Option<String>,
    /// Use only GPUs that have this much memory free now
    #[arg(long, value_name = "SIZE", help_heading = RARE)]
    min_free: Option<String>,
    /// How to choose the GPU. spread prefers the most room, and pack the tightest fit [default: auto]
    #[arg(long, value_name = "auto|spread|pack", help_heading = RARE)]
    policy: Option<String>,
    /// Let the framework take memory only as it needs it [default: true]
    #[arg(long, value_name = "BOOL", help_heading = RARE)]
    allow_growth: Option<String>,
    /// Hold unmodified Python programs to their GPUs and share [default: true]
    #[arg(long, value_name = "BOOL", help_heading = RARE)]
    autoload: Option<String>,
    /// Hold every CUDA program to the share, where the host can [default: true]
    #[arg(long, value_name = "BOOL", help_heading = RARE)]
    cap: Option<String>,
    /// Use the image's own libcuda instead of the host's [default: auto]
    #[arg(long, value_name = "auto|true|false", help_heading = RARE)]
    compat: Option<String>,
    /// Leave no empty driver files for docker commit [default: false]
    #[arg(long, value_name = "BOOL", help_heading = RARE)]
    committable: Option<String>,
}

fn unambiguous(time: &str) -> Parsed<String> {
    units::check_unambiguous(time)?;
    Ok(time.to_owned())
}

impl RequestFlags {
    pub fn request(&self) -> Result<Request> {
        self.request_with(&[], &Settings::default(), &[])
    }

    pub fn is_empty(&self) -> bool {
        self.given().next().is_none()
    }

    /// Only what was typed, to replace those settings of an earlier request.
    pub fn changes(&self) -> Result<Settings> {
        let checked = self.request()?.typed;
        let mut changes = Settings::default();
        for (key, _) in self.given() {
            changes.add(key, checked.get(key).unwrap_or_default())?;
        }
        Ok(changes)
    }

    /// Reads the flags together with what an engine's command line already has. Flags and annotations
    /// win over `TFGPU_REQUEST`, and all three over what `--gpus` and its like imply.
    pub fn request_with(
        &self,
        annotations: &[(&str, &str)],
        in_variable: &Settings,
        implied: &[(Key, String)],
    ) -> Result<Request> {
        let mut typed = Settings::default();
        for (key, value) in self.given() {
            typed.add(key, value)?;
        }
        for (name, value) in annotations {
            typed.add_annotation(name, value)?;
        }
        typed.fill_from(in_variable);
        // The count that a list of GPUs implies goes with that list.
        let is_list_replaced = typed.get(Key::Devices).is_some()
            && implied.iter().any(|(key, _)| *key == Key::Devices);
        for (key, value) in implied {
            if typed.get(*key).is_none() && !is_list_replaced {
                typed.add(*key, value)?;
            }
        }
        if !typed.asks_for_gpu() {
            typed.add(Key::Count, "1")?;
        }
        let is_annotated = annotations.iter().any(|(name, _)| own_key(name).is_some());
        let spelling = if is_annotated {
            Spelling::Annotations
        } else {
            Spelling::Flags
        };
        let mut request = Request::from_settings(typed, spelling)?;

        // A flag may be passed on as an annotation, and Podman 4 takes no comma in one. A value that
        // is already an annotation must keep its spelling, or the two would differ.
        for (key, value) in self.given().chain(in_variable.iter()) {
            if annotations.iter().all(|(_, annotated)| *annotated != value) {
                request.typed.remove_commas(key);
            }
        }
        Ok(request)
    }

    fn given(&self) -> impl Iterator<Item = (Key, &str)> {
        let flags = [
            (Key::Fraction, &self.fraction),
            (Key::Memory, &self.memory),
            (Key::UpTo, &self.up_to),
            (Key::Count, &self.count),
            (Key::MinFree, &self.min_free),
            (Key::Devices, &self.devices),
            (Key::Model, &self.model),
            (Key::Policy, &self.policy),
            (Key::AllowGrowth, &self.allow_growth),
            (Key::Autoload, &self.autoload),
            (Key::Cap, &self.cap),
            (Key::Compat, &self.compat),
            (Key::Committable, &self.committable),
            (Key::Fallback, &self.fallback),
            (Key::Time, &self.time),
            (Key::Grace, &self.grace),
        ];
        flags
            .into_iter()
            .filter_map(|(key, value)| Some((key, value.as_deref()?)))
    }
}
