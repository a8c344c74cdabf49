//! The benchmark of Weng and others, through the extender's own code. Pods come one at a time, one that
//! does not fit is dropped, and none ends.

use super::trace::{Machine, Task, Trace};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use tfgpu::simulation::Extender;

#[derive(Clone, Copy)]
pub struct Setting {
    /// Empty for the default.
    pub policy: &'static str,
    /// Whether the pods with no GPU name tfgpu's scheduler too. Otherwise the stock one places them.
    pub steers_all: bool,
}

pub const DEFAULT: Setting = Setting {
    policy: "",
    steers_all: true,
};

/// What the scheduler itself knows of a node.
struct Used<'a> {
    machine: &'a Machine,
    cpu_milli: u64,
    memory_mib: u64,
}

impl Used<'_> {
    /// The parts of the node's CPUs and memory that would be requested with the task.
    fn parts_with(&self, task: &Task) -> [f64; 2] {
        [
            (self.cpu_milli + task.cpu_milli) as f64 / self.machine.cpu_milli as f64,
            (self.memory_mib + task.memory_mib) as f64 / self.machine.memory_mib as f64,
        ]
    }

    fn fits(&self, task: &Task) -> bool {
        self.parts_with(task).iter().all(|part| *part <= 1.0)
    }

    /// The stock scheduler's scores for the least allocated and the best balanced node.
    fn stock_score(&self, task: &Task) -> f64 {
        let [cpus, memory] = self.parts_with(task);
        let scores = [
            1.0 - (cpus + memory) / 2.0,
            1.0 - (cpus - memory).abs() / 2.0,
        ];
        scores.iter().map(|score| (100.0 * score).floor()).sum()
    }
}

/// The percentage of the cluster's GPUs that ends up allocated.
pub fn allocated(trace: &Trace, setting: Setting, seed: u64) -> f64 {
    let mut random = Rng::with_seed(seed);
    let mut extender = Extender::default();
    let mut nodes = Vec::new();
    for machine in &trace.machines {
        let node = serde_json::from_value(machine.node()).unwrap();
        extender.add_node(&node, &machine.model, &machine.capacities_mib());
        nodes.push(Used {
            machine,
            cpu_milli: 0,
            memory_mib: 0,
        });
    }

    let mut milligpus = 0;
    for (number, task) in trace.arrivals(seed).iter().enumerate() {
        let mut pod: Pod =
            serde_json::from_value(task.pod(&format!("p{number}"), setting.policy)).unwrap();
        pod.metadata.uid = pod.metadata.name.clone();
        let feasible = Vec::from_iter(nodes.iter().filter(|node| node.fits(task)));
        let best = if setting.steers_all || task.milligpus() > 0 {
            ask(&mut extender, &pod, &feasible)
        } else {
            stock_choice(task, &feasible)
        };
        // The scheduler breaks a tie at random.
        let Some(name) = random.choice(best) else {
            continue;
        };
        extender.bind(pod, &name).unwrap();
        let node = nodes
            .iter_mut()
            .find(|node| node.machine.name == name)
            .unwrap();
        node.cpu_milli += task.cpu_milli;
        node.memory_mib += task.memory_mib;
        milligpus += task.milligpus();
    }
    trace.percent(milligpus)
}

/// Any scores are left out, so a choice that the extender leaves open is made at random.
fn ask(extender: &mut Extender, pod: &Pod, feasible: &[&Used]) -> Vec<String> {
    if feasible.is_empty() {
        return Vec::new();
    }
    let offered = feasible.iter().map(|node| node.machine.name.clone());
    extender.filter(pod, offered.collect())
}

fn stock_choice(task: &Task, feasible: &[&Used]) -> Vec<String> {
    let scores = feasible.iter().map(|node| node.stock_score(task));
    let highest = scores.fold(0.0, f64::max);
    let best = feasible
        .iter()
        .filter(|node| node.stock_score(task) == highest);
    best.map(|node| node.machine.name.clone()).collect()
}
