//! `tfgpu-cluster`: has the stock kube-scheduler put pods where there is room.

pub mod node_report;

use crate::cluster::node_report as report;
mod agent;
mod demand;
mod extender;
mod fleet;
mod overview;
#[cfg(test)]
mod tests;
mod watch;

use crate::error::{Context, Result};
use crate::host::config;
use crate::host::config::Config;
use crate::host::files;
use crate::model::units;
use clap::{Parser, Subcommand};
use std::{path::PathBuf, time::Duration};
use tokio::signal::unix::{SignalKind, signal};

/// Schedule Kubernetes pods by their tfgpu annotations
#[derive(Parser)]
#[command(name = "tfgpu-cluster", version)]
struct Cli {
    /// Where the nodes' reports are kept
    #[arg(long, short, global = true, default_value = "tfgpu")]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Host {
    /// Where the node's root folder is mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// The node's settings, as the node names them [default: $TFGPU_CONFIG, else /etc/tfgpu/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Publish this node's GPUs and leases, when they change and as a heartbeat
    Agent {
        /// The node's name in Kubernetes
        #[arg(long, value_name = "NAME")]
        node: String,
        /// How often to read the GPUs
        #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "2s")]
        interval: Duration,
        #[command(flatten)]
        host: Host,
    },
    /// Filter, score and bind for the kube-scheduler named tfgpu, on 127.0.0.1
    Extender {
        #[arg(long, default_value_t = 10280)]
        port: u16,
    },
    /// Show what is free on every node, and who holds the rest
    Status {
        /// Print JSON: each node's name, with the fields of tfgpu status
        #[arg(long)]
        json: bool,
    },
    /// Print what the agent would publish
    Report(Host),
}

impl Host {
    fn config(&self) -> Result<Config> {
        let under = |path: &std::path::Path| {
            if path.is_absolute() {
                files::under(&self.host_root, path)
            } else {
                path.into()
            }
        };
        let default = || Some(under(config::DEFAULT_PATH.as_ref())).filter(|path| path.exists());
        let named = self
            .config
            .clone()
            .or_else(config::path_from_env)
            .map(|path| under(&path))
            .or_else(default);
        let mut config =
            named.map_or_else(|| Ok(Config::default()), |path| Config::load(Some(&path)))?;
        for path in [
            &mut config.state_dir,
            &mut config.data_dir,
            &mut config.driver_root,
            &mut config.cgroup_root,
        ] {
            *path = under(path);
        }
        Ok(config)
    }
}

pub fn main() -> u8 {
    let Cli { namespace, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return crate::commands::output::usage(&error),
    };
    let outcome = match command {
        Command::Report(host) => crate::commands::output::stdout(crate::commands::output::json(
            &report::Report::read(host.config()),
        )),
        Command::Agent {
            node,
            interval,
            host,
        } => connected(async |client| agent::run(client, &namespace, &node, interval, &host).await),
        Command::Extender { port } => {
            connected(async |client| extender::run(client, &namespace, port).await)
        }
        Command::Status { json } => {
            connected(async |client| overview::print(client, &namespace, json).await)
        }
    };
    crate::commands::output::exit_code(outcome.map(|()| 0))
}

fn connected(work: impl AsyncFnOnce(kube::Client) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("start")?;
    runtime.block_on(async {
        let client = kube::Client::try_default()
            .await
            .context("find a cluster: set KUBECONFIG, or run this in a pod")?;
        // A container's first process dies of no signal that it does not handle.
        let mut stop = signal(SignalKind::terminate()).context("handle signals")?;
        tokio::select! {
            outcome = work(client) => outcome,
            _ = stop.recv() => Ok(()),
        }
    })
}

fn log(line: impl std::fmt::Display) {
    crate::commands::output::stderr(format_args!(
        "tfgpu: {}",
        crate::text::plain(&line.to_string())
    ));
}
