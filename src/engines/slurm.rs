//! What Slurm says of a task, in its env and through `scontrol`.

use crate::error::{Context, Error, Result};
use crate::host::programs::{self, SYSTEM_PATH};
use crate::model::request::visible;
use crate::model::units::Bytes;
use crate::text::excerpt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// Slurm sets one of these for a task that has a GPU, and the first only if it has shards.
pub const SIGNS_OF_A_GPU: [&str; 2] = ["SLURM_SHARDS_ON_NODE", "SLURM_GPUS_ON_NODE"];

/// The job that this process is in.
pub fn present_job() -> Option<u64> {
    env::var("SLURM_JOB_ID").ok()?.parse().ok()
}

/// The task whose prolog this process is.
pub struct Task {
    pub job: u64,
    pub pid: u32,
    /// The `CUDA_VISIBLE_DEVICES` that Slurm has given it.
    pub visible: String,
    /// What Slurm itself lets it have of a GPU, from release 26.11.
    pub memory_limit: Option<Bytes>,
    node: String,
}

/// A job's part of one GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shards {
    pub held: u32,
    pub of: u32,
}

impl Task {
    pub fn from_env() -> Result<Self> {
        let text = |name| env::var(name).context(format_args!("read Slurm's variable {name}"));
        // It is a list such as 0000:01:00.0=2000M.
        let limits = env::var("SLURM_SHARD_MEM_PER_GPU").unwrap_or_default();
        let sizes = limits
            .split(',')
            .filter_map(|pair| Bytes::parse(pair.split_once('=')?.1).ok());
        Ok(Self {
            job: text("SLURM_JOB_ID")?
                .parse()
                .context("read the job's number")?,
            pid: text("SLURM_TASK_PID")?
                .parse()
                .context("read the task's PID")?,
            visible: text(visible::VARIABLE)?,
            memory_limit: sizes.min(),
            node: text("SLURMD_NODENAME")?,
        })
    }

    /// Those of the whole job, of which a step may have only some. `None` for a job that has whole GPUs.
    pub fn shards(&self) -> Result<Option<Shards>> {
        if env::var_os(SIGNS_OF_A_GPU[0]).is_none() {
            return Ok(None);
        }
        let listing = scontrol(&["--details", "show", "job", &self.job.to_string()])?;
        let mut own = None;
        for line in allocations(&listing, self.job) {
            if self.is_among(setting(line, "Nodes").unwrap_or_default())? {
                own = setting(line, "GRES");
            }
        }
        let own =
            own.ok_or_else(|| Error::host("scontrol does not say what the job has on this node"))?;
        let Some((held, detail)) = resources(own, "shard").next() else {
            return Ok(None);
        };
        match smallest_part(detail) {
            Some(shards) => Ok(Some(shards)),
            None => Ok(Some(Shards {
                held,
                of: self.shards_per_gpu()?.max(held),
            })),
        }
    }

    /// Before release 23.11, only `gres.conf` says how the node's shards are divided. If its GPUs differ, the
    /// most finely divided one counts, so that no job gets more than its part.
    fn shards_per_gpu(&self) -> Result<u32> {
        let config = env::var_os("SLURM_CONF")
            .map(PathBuf::from)
            .unwrap_or_default();
        let text = fs::read_to_string(config.with_file_name("gres.conf")).unwrap_or_default();
        let mut counts = Vec::new();
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            if setting(line, "Name") == Some("shard")
                && let Some(count) =
                    setting(line, "Count").and_then(|count| count.parse::<u32>().ok())
                && let Some(files) = setting(line, "File")
                && self.is_among(setting(line, "NodeName").unwrap_or(&self.node))?
            {
                counts.push(
                    count.div_ceil(u32::try_from(expanded(files)?.len()).unwrap_or(1).max(1)),
                );
            }
        }
        counts
            .into_iter()
            .max()
            .map_or_else(|| self.mean_shards_per_gpu(), Ok)
    }

    fn mean_shards_per_gpu(&self) -> Result<u32> {
        let listing = scontrol(&["show", "node", &self.node])?;
        let all = setting(&listing, "Gres").unwrap_or_default();
        let [shards, gpus] = ["shard", "gpu"].map(|name| {
            resources(all, name)
                .map(|(count, _)| count)
                .fold(0, u32::saturating_add)
        });
        if shards == 0 || gpus == 0 {
            return Err(Error::host(format!(
                "the node's Gres={} lacks GPUs or shards",
                excerpt(all)
            )));
        }
        Ok(shards.div_ceil(gpus))
    }

    fn is_among(&self, nodes: &str) -> Result<bool> {
        Ok(expanded(nodes)?.contains(&self.node))
    }
}

/// Each name in a list such as `gpu[01-04]`.
fn expanded(list: &str) -> Result<Vec<String>> {
    if !list.contains('[') {
        return Ok(list.split(',').map(String::from).collect());
    }
    Ok(scontrol(&["show", "hostnames", list])?
        .lines()
        .map(String::from)
        .collect())
}

fn scontrol(arguments: &[&str]) -> Result<String> {
    let mut command = match programs::find(Path::new("scontrol")) {
        Some(program) => Command::new(program),
        // A job may have been submitted with no env.
        None => {
            let mut command = Command::new("scontrol");
            command.env("PATH", SYSTEM_PATH);
            command
        }
    };
    let output = command
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .context("run scontrol")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::host(format!(
            "scontrol has failed ({})",
            excerpt(said.trim())
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The value of the first `KEY=VALUE` in the text. Slurm ignores the case of a key.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
    Some(value.trim_matches('"'))
}

/// The lines that say what the job has on some of its nodes. The number of an array's last job lists all of them.
fn allocations(listing: &str, job: u64) -> impl Iterator<Item = &str> {
    let start = format!("JobId={job} ");
    let record = listing
        .lines()
        .skip_while(move |line| !line.starts_with(&start))
        .skip(1);
    let record = record.take_while(|line| !line.starts_with("JobId="));
    record.filter(|line| line.trim_start().starts_with("Nodes="))
}

/// The count, and what is in brackets, of each such resource in a list like `gpu:a100:2(IDX:0,2),shard:3(3/8,0/8)`.
fn resources<'a>(list: &'a str, name: &'a str) -> impl Iterator<Item = (u32, &'a str)> {
    let mut depth = 0;
    let items = list.split(move |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    items.filter_map(move |item| {
        let (resource, detail) = item
            .trim_end_matches(')')
            .split_once('(')
            .unwrap_or((item, ""));
        let (_, count) = resource.rsplit_once(':')?;
        (resource.split(':').next() == Some(name)).then_some((count.parse().ok()?, detail))
    })
}

/// From release 23.11, the detail is like `3/8,0/8`, with a part for each of the node's GPUs.
fn smallest_part(detail: &str) -> Option<Shards> {
    let parts = detail.split(',').filter_map(|part| {
        let (held, of) = part.split_once('/')?;
        Some(Shards {
            held: held.parse().ok()?,
            of: of.parse().ok()?,
        })
    });
    let size = |part: &Shards| f64::from(part.held) / f64::from(part.of);
    parts
        .filter(|part| part.held > 0)
        .min_by(|a, b| size(a).total_cmp(&size(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_releases_spelling_gives_the_shards() {
        for (list, count, part) in [
            ("shard:2(IDX:1)", 2, None),
            ("gpu:a100:2(IDX:0,2),shard:a100:3(0/8,3/8)", 3, Some((3, 8))),
            ("shard:6(4/4,0/8,2/8)", 6, Some((2, 8))),
            ("gpu:2(S:0),shard:16", 16, None),
        ] {
            let (found, detail) = resources(list, "shard").next().unwrap();
            assert_eq!(found, count, "{list}");
            assert_eq!(
                smallest_part(detail),
                part.map(|(held, of)| Shards { held, of }),
                "{list}"
            );
        }
        assert_eq!(resources("gpu:1(IDX:0),sharded:2", "shard").count(), 0);
    }

    #[test]
    fn only_the_jobs_own_record_of_an_array_counts() {
        let listing = "JobId=71 ArrayJobId=7\n  Nodes=a GRES=shard:1\nJobId=7 ArrayJobId=7\n NumNodes=1\n  Nodes=b GRES=shard:2\nJobId=8 \n  Nodes=c";
        assert_eq!(
            Vec::from_iter(allocations(listing, 7)),
            ["  Nodes=b GRES=shard:2"]
        );
    }
}
