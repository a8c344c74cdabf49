//! One host, on which jobs arrive at random and last a random time. One that does not fit is dropped.

use fastrand::Rng;
use std::collections::BTreeMap;
use tfgpu::simulation::{Server, Start};

const GPU_MIB: u64 = 80_000;
/// The parts of the host that the jobs would take on average, if none were refused.
const BUSY: f64 = 0.6;
const QUIET: f64 = 0.3;
/// Of 100 jobs, how many ask for each size, in eighths of a GPU.
const MIX: [(usize, usize); 6] = [(20, 1), (35, 2), (20, 4), (20, 8), (4, 16), (1, 32)];

/// In percent.
pub struct Figures {
    /// Of the requests for whole GPUs on a busy host.
    pub whole_refused: f64,
    /// Of the shares that start on a quiet host.
    pub beside_another: f64,
}

#[derive(Clone, Copy)]
pub struct Lab {
    pub gpus: usize,
    /// Empty for the default.
    pub policy: &'static str,
    pub jobs: usize,
    /// Of a GPU that has any job, in percent.
    pub utilization: u32,
}

impl Lab {
    pub fn figures(self) -> Figures {
        let busy = day(self, BUSY).into_iter();
        let whole = busy.filter(|(eighths, _)| *eighths >= 8);
        let quiet = day(self, QUIET).into_iter();
        let shares = quiet.filter(|(eighths, start)| *eighths < 8 && *start != Start::Refused);
        Figures {
            whole_refused: percent(whole.collect(), Start::Refused),
            beside_another: percent(shares.collect(), Start::BesideAnother),
        }
    }
}

fn percent(jobs: Vec<(usize, Start)>, counted: Start) -> f64 {
    let count = jobs.iter().filter(|(_, start)| *start == counted).count();
    100.0 * count as f64 / jobs.len() as f64
}

/// Each job's size, and how it started. Every policy gets the same jobs.
fn day(lab: Lab, load: f64) -> Vec<(usize, Start)> {
    let Lab { gpus, policy, .. } = lab;
    let possible = MIX.iter().filter(|(_, eighths)| *eighths <= 8 * gpus);
    let sizes = Vec::from_iter(possible.flat_map(|(copies, eighths)| vec![*eighths; *copies]));
    let mean_gpus = sizes.iter().sum::<usize>() as f64 / 8.0 / sizes.len() as f64;
    let mean_gap = mean_gpus / (load * gpus as f64);

    let mut random = Rng::with_seed(1);
    let mut server = Server::new(&vec![GPU_MIB; gpus], lab.utilization);
    let mut running: Vec<(String, f64)> = Vec::new();
    let mut now = 0.0;
    let mut jobs = Vec::new();
    for name in (0..lab.jobs).map(|number| number.to_string()) {
        now += mean_gap * exponential(&mut random);
        for (ended, _) in running.extract_if(.., |(_, end)| *end <= now) {
            server.end(&ended);
        }
        let eighths = sizes[random.usize(..sizes.len())];
        jobs.push((
            eighths,
            server.start(&name, &request(eighths, policy)).unwrap(),
        ));
        running.push((name, now + exponential(&mut random)));
    }
    jobs
}

fn request(eighths: usize, policy: &str) -> BTreeMap<String, String> {
    let mut annotations = BTreeMap::from([
        ("tfgpu.count".into(), eighths.div_ceil(8).to_string()),
        ("tfgpu.fraction".into(), format!("{}/8", eighths.min(8))),
    ]);
    if !policy.is_empty() {
        annotations.insert("tfgpu.policy".into(), policy.into());
    }
    annotations
}

/// With a mean of 1.
fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}
