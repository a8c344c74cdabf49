//! Publishes one node's report.

use super::node_report::{ANNOTATION, Gist, NodeReport};
use super::probes::{self, Pulse};
use crate::engines::snaps::Snap;
use crate::engines::{Engine, RUNTIME_NAME, Root, wrapped};
use crate::error::{Context, Result};
use crate::host::config::{self, Config};
use crate::host::logging::OrLog;
use crate::host::{files, logging};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use std::convert::Infallible;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// This covers three missed heartbeats, or one reading that takes all of `nvml_timeout`.
const VALID_FOR: Duration = Duration::from_secs(45);

const NO_HANDLER: &str = "the node's engine lacks tfgpu's handler: run sudo tfgpu install containerd or cri-o there, and restart the engine";

/// Where the agent's container finds the node's files.
pub struct NodeFiles {
    pub root: PathBuf,
    /// As the node names it.
    pub config: Option<PathBuf>,
}

impl NodeFiles {
    /// A node that cannot be read has a report too, which says why.
    pub fn report(&self) -> NodeReport {
        self.read()
            .unwrap_or_else(|error| NodeReport::failed(error.to_string()))
    }

    fn read(&self) -> Result<NodeReport> {
        let config = self.load_config()?;
        logging::debug_to_syslog(config.debug_socket());
        let mut report = NodeReport::read(&config)?;
        let root = Root::at(&self.root)?;
        let wired = wired_engines(&root);
        report.lacks_handler = lacks_handler(&root);
        report.is_default_runtime = pods_default_to_tfgpu(&wired, &root);
        Ok(report)
    }

    /// The node's config, with its paths as this process sees them.
    fn load_config(&self) -> Result<Config> {
        let default = self.locate(config::DEFAULT_PATH.as_ref());
        let mut config = match self.config.clone().or_else(config::path_from_env) {
            Some(named) => Config::load(Some(&self.locate(&named)))?,
            None if default.exists() => Config::load(Some(&default))?,
            None => Config::default(),
        };
        config.state_dir = self.locate(&config.state_dir);
        config.data_dir = self.locate(&config.data_dir);
        config.driver_root = self.locate(&config.driver_root);
        config.cgroup_root = self.locate(&config.cgroup_root);
        Ok(config)
    }

    fn locate(&self, path: &Path) -> PathBuf {
        if path.is_relative() {
            return path.to_owned();
        }
        files::under(&self.root, path)
    }
}

fn wired_engines(root: &Root) -> Vec<Engine> {
    let mut wired = Vec::from(Engine::ALL);
    wired.retain(|engine| engine.runs_pods() && matches!(engine.wiring(root), Ok(Some(_))));
    wired
}

/// Settings that cannot be read are no proof, so they keep no pod away.
fn lacks_handler(root: &Root) -> bool {
    if Snap::MicroK8s.is_found(root) && Snap::MicroK8s.obstacle(root).is_none() {
        return false;
    }
    let mut engines = Engine::ALL.into_iter().filter(|engine| engine.runs_pods());
    engines.all(|engine| match engine.wiring(root) {
        Ok(wiring) => wiring.is_none(),
        Err(_) => !engine.is_found(root),
    })
}

/// Which engine the kubelet uses is not known, so all that are wired must agree.
fn pods_default_to_tfgpu(wired: &[Engine], root: &Root) -> bool {
    !wired.is_empty()
        && wired.iter().all(|engine| {
            let default = engine.default_runtime(root);
            let default = default.or_log("read an engine's default runtime");
            default.is_some_and(|runtime| wrapped::is_tfgpus(&runtime))
        })
}

/// The kubelet's list comes first, because it has what the running engine knows, wherever that keeps its
/// settings. An older engine gives the kubelet no list.
fn has_handler(node: &Node, report: &NodeReport) -> bool {
    let listed = node
        .status
        .as_ref()
        .and_then(|status| status.runtime_handlers.as_deref());
    match listed.unwrap_or_default() {
        [] => !report.lacks_handler,
        handlers => handlers
            .iter()
            .any(|handler| handler.name.as_deref() == Some(RUNTIME_NAME)),
    }
}

pub struct Options {
    pub node: String,
    pub interval: Duration,
    pub files: NodeFiles,
    pub status_ip: Option<IpAddr>,
}

pub async fn run(client: kube::Client, namespace: &str, options: &Options) -> Result<()> {
    let publisher = Publisher {
        nodes: Api::all(client.clone()),
        leases: Api::namespaced(client, namespace),
        node: &options.node,
        valid_for: VALID_FOR + options.interval,
    };
    // A misspelt name should fail at once.
    publisher.find_node().await?;
    let pulse = Pulse::new(options.interval);
    tokio::select! {
        outcome = probes::serve(options.status_ip, pulse.routes()) => outcome,
        never = keep_publishing(&publisher, options, &pulse) => match never {},
    }
}

async fn keep_publishing(
    publisher: &Publisher<'_>,
    options: &Options,
    pulse: &Pulse,
) -> Infallible {
    let mut published: Option<(Gist, Instant)> = None;
    loop {
        let report = read_in_child(&options.files)
            .await
            .unwrap_or_else(|error| NodeReport::failed(error.to_string()));
        let gist = report.gist();
        let is_due = published
            .as_ref()
            .is_none_or(|(last, at)| *last != gist || at.elapsed() >= HEARTBEAT);
        if is_due {
            published = None;
            match publisher.publish(&report).await {
                Ok(()) => published = Some((gist, Instant::now())),
                Err(error) => logging::notice(error),
            }
            if let Some(why) = &report.error {
                logging::notice(why);
            }
        }
        pulse.beat(published.is_some());
        sleep(options.interval).await;
    }
}

/// Reading NVML forks, and this process has threads, so another process reads the node.
async fn read_in_child(files: &NodeFiles) -> Result<NodeReport> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg("report")
        .arg("--host-root")
        .arg(&files.root)
        .kill_on_drop(true);
    if let Some(config) = &files.config {
        command.arg("--config").arg(config);
    }
    // The child's debug log goes where the agent's own does.
    command.stdout(Stdio::piped()).stderr(Stdio::inherit());
    let child = command.spawn().context("read the node")?;
    let output = child.wait_with_output().await.context("read the node")?;
    serde_json::from_slice(&output.stdout).context("read the node")
}

struct Publisher<'a> {
    nodes: Api<Node>,
    leases: Api<Lease>,
    node: &'a str,
    valid_for: Duration,
}

impl Publisher<'_> {
    async fn find_node(&self) -> Result<Node> {
        let found = self.nodes.get(self.node).await;
        found.context(format!("find the node {}", self.node))
    }

    async fn publish(&self, report: &NodeReport) -> Result<()> {
        match timeout(HEARTBEAT, self.write(report)).await {
            Ok(outcome) => outcome,
            Err(_) => Err("the API server does not answer").context("publish the report"),
        }
    }

    async fn write(&self, report: &NodeReport) -> Result<()> {
        let node = self.node;
        // A node that registers again has a new UID, and a report that named the old one would be deleted.
        let found = self.find_node().await?;
        let node_uid = &found.metadata.uid;
        let mut report = report.clone();
        if !has_handler(&found, &report) {
            report.error.get_or_insert(NO_HANDLER.into());
        }
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": node,
                "annotations": {ANNOTATION: json!(report).to_string()},
                // The report is deleted along with its node.
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}],
            },
            "spec": {
                "holderIdentity": node,
                "leaseDurationSeconds": self.valid_for.as_secs(),
                "renewTime": MicroTime(Timestamp::now()),
            },
        }));
        let options = PatchParams::apply("tfgpu-agent").force();
        let written = self.leases.patch_metadata(node, &options, &lease).await;
        written.map(drop).context("publish the report")
    }
}
