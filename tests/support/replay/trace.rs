//! A cluster and its pods, in the columns of Alibaba's GPU trace of 2023.

use fastrand::Rng;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The trace gives no GPU's memory, and its requests are all fractions.
const GPU_MIB: u64 = 32_000;
/// The pods ask for this part of the cluster's GPUs.
const DEMAND: f64 = 1.3;

#[derive(Clone, Deserialize)]
pub struct Machine {
    #[serde(rename = "sn")]
    pub name: String,
    pub cpu_milli: u64,
    pub memory_mib: u64,
    gpu: usize,
    pub model: String,
}

#[derive(Clone, Deserialize)]
pub struct Task {
    pub cpu_milli: u64,
    pub memory_mib: u64,
    num_gpu: u64,
    gpu_milli: u64,
    /// The models that it accepts, as in `T4|P100`. Empty means any.
    #[serde(default)]
    gpu_spec: String,
}

pub struct Trace {
    pub machines: Vec<Machine>,
    tasks: Vec<Task>,
}

fn rows<T: DeserializeOwned>(path: &str) -> Result<Vec<T>, String> {
    let mut reader = csv::ReaderBuilder::new()
        .trim(csv::Trim::All)
        .from_path(path);
    let rows = reader
        .as_mut()
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    let rows: Result<Vec<T>, _> = rows.deserialize().collect();
    rows.map_err(|error| format!("{path} lacks the trace's columns: {error}"))
}

impl Trace {
    /// The files that the command line names, or else the made-up trace.
    pub fn of_arguments() -> Self {
        let paths = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
        let trace = match &paths[..] {
            [] => Ok(Self::made_up()),
            [nodes, pods] => Self::read(nodes, pods),
            _ => Err("name NODES.csv and PODS.csv, or neither".into()),
        };
        trace.unwrap_or_else(|why| {
            eprintln!("{why}");
            std::process::exit(2)
        })
    }

    fn read(nodes: &str, pods: &str) -> Result<Self, String> {
        let trace = Self {
            machines: rows(nodes)?,
            tasks: rows(pods)?,
        };
        if trace.gpus() == 0 || trace.tasks.iter().all(|task| task.milligpus() == 0) {
            return Err(
                "the trace needs a node that has a GPU, and a pod that asks for one".into(),
            );
        }
        Ok(trace)
    }

    /// 24 nodes of three shapes, and pods of ten.
    pub fn made_up() -> Self {
        let shapes = [(8, 88, "A100"), (2, 64, "T4"), (4, 24, "V100")];
        let machines = shapes.iter().cycle().take(24).enumerate();
        let machines = machines.map(|(at, (gpu, cpus, model))| Machine {
            name: format!("node-{at:02}"),
            cpu_milli: cpus * 1000,
            memory_mib: 512 * 1024,
            gpu: *gpu,
            model: model.to_string(),
        });
        let mut tasks = Vec::new();
        for (copies, cpus, num_gpu, gpu_milli) in [
            (12, 12, 0, 0),
            (10, 2, 1, 125),
            (16, 3, 1, 250),
            (8, 6, 1, 400),
            (10, 4, 1, 500),
            (6, 8, 1, 750),
            (12, 4, 1, 1000),
            (20, 14, 1, 1000),
            (3, 24, 2, 1000),
            (1, 40, 4, 1000),
        ] {
            let task = Task {
                cpu_milli: cpus * 1000,
                memory_mib: cpus * 2048,
                num_gpu,
                gpu_milli,
                gpu_spec: String::new(),
            };
            tasks.extend(vec![task; copies]);
        }
        Self {
            machines: machines.collect(),
            tasks,
        }
    }

    /// The same pods, for at most `most` nodes that are spread evenly over the list.
    pub fn thinned(mut self, most: usize) -> Self {
        let step = self.machines.len().div_ceil(most);
        self.machines = self.machines.into_iter().step_by(step).collect();
        self
    }

    pub fn gpus(&self) -> usize {
        self.machines.iter().map(|machine| machine.gpu).sum()
    }

    /// The pods in a random order, and then random copies, until they ask for `DEMAND`.
    pub fn arrivals(&self, seed: u64) -> Vec<Task> {
        let mut random = Rng::with_seed(seed);
        let mut shuffled = Vec::from_iter(&self.tasks);
        random.shuffle(&mut shuffled);
        let copies = std::iter::repeat_with(|| &self.tasks[random.usize(..self.tasks.len())]);
        let mut asked = 0;
        let arrivals = shuffled.into_iter().chain(copies).take_while(|task| {
            asked += task.milligpus();
            self.percent(asked) <= 100.0 * DEMAND
        });
        arrivals.cloned().collect()
    }

    pub fn percent(&self, milligpus: u64) -> f64 {
        milligpus as f64 / 10.0 / self.gpus() as f64
    }
}

fn resources(cpu_milli: u64, memory_mib: u64) -> Value {
    json!({"cpu": format!("{cpu_milli}m"), "memory": format!("{memory_mib}Mi")})
}

impl Machine {
    pub fn capacities_mib(&self) -> Vec<u64> {
        vec![GPU_MIB; self.gpu]
    }

    pub fn node(&self) -> Value {
        let mut size = resources(self.cpu_milli, self.memory_mib);
        size["pods"] = "250".into();
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": self.name, "labels": {"tfgpu": "true"}},
            "status": {"capacity": size, "allocatable": size},
        })
    }
}

impl Task {
    pub fn milligpus(&self) -> u64 {
        self.num_gpu * self.gpu_milli
    }

    /// `policy` is empty for the default.
    pub fn pod(&self, name: &str, policy: &str) -> Value {
        let mut annotations = serde_json::Map::new();
        for (key, value) in [
            ("count", self.num_gpu.to_string()),
            ("fraction", format!("{}/1000", self.gpu_milli)),
            ("model", self.gpu_spec.clone()),
            ("policy", policy.to_owned()),
        ] {
            if self.milligpus() > 0 && !value.is_empty() {
                annotations.insert(format!("tfgpu.{key}"), value.into());
            }
        }
        let requests = resources(self.cpu_milli, self.memory_mib);
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {
                "schedulerName": "tfgpu", "runtimeClassName": "tfgpu", "restartPolicy": "Never",
                "containers": [{"name": "main", "image": "none", "resources": {"requests": requests}}],
            },
        })
    }
}
