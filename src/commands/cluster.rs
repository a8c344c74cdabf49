//! The `tfgpu-cluster` command line.

use super::output::{self, Exit};
use super::status::table;
use crate::cluster::agent::{self, NodeFiles};
use crate::cluster::{extender, overview};
use crate::error::{Context, Error, Result};
use crate::host::logging;
use crate::model::units;
use crate::text::{join, plain};
use clap::{Parser, Subcommand};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

/// Schedule Kubernetes pods by their tfgpu annotations
#[derive(Parser)]
#[command(name = "tfgpu-cluster", version = env!("TFGPU_VERSION"))]
struct Cli {
    /// The namespace that holds the nodes' reports
    #[arg(long, short, global = true, default_value = "tfgpu")]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct NodeArgs {
    /// Where the node's root directory is mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// The config file's path on the node [default: $TFGPU_CONFIG, else /etc/tfgpu/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl NodeArgs {
    fn files(self) -> NodeFiles {
        NodeFiles {
            root: self.host_root,
            config: self.config,
        }
    }
}

#[derive(Subcommand)]
enum Command {
    /// Publish this node's GPUs and leases whenever they change, and as a heartbeat
    Agent {
        /// The node's name in Kubernetes
        #[arg(long, value_name = "NAME")]
        node: String,
        /// How often to read the GPUs
        #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "2s")]
        interval: Duration,
        #[command(flatten)]
        host: NodeArgs,
        /// Serve /healthz and /readyz on port 10281 of this address
        #[arg(long, value_name = "IP")]
        status_ip: Option<IpAddr>,
    },
    /// Choose nodes and GPUs for the kube-scheduler named tfgpu
    Extender {
        /// Listen for the scheduler on this port of 127.0.0.1
        #[arg(long, default_value_t = 10280)]
        port: u16,
        /// Serve /healthz, /readyz and /metrics on port 10281 of this address
        #[arg(long, value_name = "IP")]
        status_ip: Option<IpAddr>,
    },
    /// Show every node's GPUs, and who is using them
    Status {
        /// Print JSON, with the fields of tfgpu status for each node
        #[arg(long)]
        json: bool,
    },
    /// Print what the agent would publish
    Report(NodeArgs),
}

/// Returns the exit code.
pub fn main() -> u8 {
    logging::start();
    match Cli::try_parse() {
        Ok(cli) => output::exit_code(run(cli.command, &cli.namespace)),
        Err(error) => output::usage(&error),
    }
}

fn run(command: Command, namespace: &str) -> Result<Exit> {
    match command {
        Command::Agent {
            node,
            interval,
            host,
            status_ip,
        } => {
            let options = agent::Options {
                node,
                interval,
                files: host.files(),
                status_ip,
            };
            connected(async |client| agent::run(client, namespace, &options).await)?;
        }
        Command::Extender { port, status_ip } => {
            connected(async |client| extender::run(client, namespace, port, status_ip).await)?
        }
        Command::Status { json } => {
            connected(async |client| print_status(client, namespace, json).await)?
        }
        Command::Report(host) => output::print_json(&host.files().report())?,
    }
    Ok(Exit::Success)
}

/// Runs `work` with a client of the cluster, until it ends or this process is told to stop.
fn connected(work: impl AsyncFnOnce(kube::Client) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.context("start")?.block_on(async {
        let client = connect().await.map_err(|error| {
            Error::host(format!("cannot find a cluster ({error})"))
                .with_remedy("set KUBECONFIG, or run this in a pod")
        })?;
        // A container's first process ignores every signal that it does not handle.
        let mut stop = signal(SignalKind::terminate()).context("handle signals")?;
        tokio::select! {
            outcome = work(client) => outcome,
            _ = stop.recv() => Ok(()),
        }
    })
}

async fn connect() -> kube::Result<kube::Client> {
    let mut config = kube::Config::infer()
        .await
        .map_err(kube::Error::InferConfig)?;
    // An eviction that a budget forbids is answered like an overload, and would be retried for minutes.
    config.default_retry = false;
    config.try_into()
}

async fn print_status(client: kube::Client, namespace: &str, json: bool) -> Result<()> {
    let nodes = overview::read(client, namespace).await?;
    if json {
        return output::print_json(&nodes);
    }
    if nodes.is_empty() {
        return output::print(format!(
            "No node reports in the namespace {namespace}: check the DaemonSet tfgpu-agent.\n"
        ));
    }
    let tables = nodes
        .iter()
        .map(|(name, status)| format!("== {} ==\n{}", plain(name), table::render(status)));
    output::print_painted(&join(tables, "\n"))
}
