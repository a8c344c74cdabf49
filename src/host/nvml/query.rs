//! One reading of NVML, with some GPUs hidden from it.

use super::child::{Child, Sender, Silence};
use super::session::Session;
use crate::error::{Error, Result};
use crate::host::driver::Driver;
use crate::host::gpus::roster::Listed;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Link};
use crate::model::request::{MAX_GPUS, Request, Selector};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// Once one GPU has answered, how long the next may take before the rest count as hung.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// How long one thread reads cards alone. A thread for each would cost more than reading them does.
const HEAD_START: Duration = Duration::from_millis(1);

/// What to read. The default is all that `status` shows.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// Empty means every GPU.
    pub devices: &'a [Selector],
    pub links: bool,
    /// A request never opens a cordoned GPU, nor waits to test a sick one again.
    pub for_request: bool,
    /// Whether `nvidia-modprobe` may be run for a GPU that has no node.
    pub make_nodes: bool,
}

impl<'a> Scope<'a> {
    /// What it takes to decide on `request`. A real start makes nodes as well.
    pub fn of(request: &'a Request) -> Self {
        Self {
            devices: &request.devices,
            links: request.count > 1,
            for_request: true,
            make_nodes: false,
        }
    }

    fn may_include(&self, index: u32) -> bool {
        self.devices.is_empty()
            || self
                .devices
                .iter()
                .any(|selector| selector.may_match(index))
    }
}

pub struct Plan<'a> {
    pub driver: &'a Driver,
    pub roster: &'a [Listed],
    /// The GPUs that NVML must not open.
    pub hidden: Vec<&'a Listed>,
    pub scope: Scope<'a>,
}

impl<'a> Plan<'a> {
    pub fn visible(&self) -> Vec<&'a Listed> {
        self.roster
            .iter()
            .filter(|gpu| !self.hidden.contains(gpu))
            .collect()
    }

    pub fn coverage(&self, nvml_count: u32) -> Coverage {
        match (nvml_count as usize).cmp(&self.roster.len()) {
            Ordering::Less => Coverage::Some,
            Ordering::Equal => Coverage::All,
            Ordering::Greater => Coverage::Unlisted,
        }
    }

    /// Which of NVML's GPUs to read.
    fn indices(&self, nvml_count: u32) -> Vec<u32> {
        let coverage = self.coverage(nvml_count);
        (0..nvml_count)
            .take(MAX_GPUS)
            .filter(|index| self.must_read(*index, coverage))
            .collect()
    }

    fn must_read(&self, nvml_index: u32, coverage: Coverage) -> bool {
        match coverage {
            Coverage::All => {
                let listed = self.roster.get(nvml_index as usize);
                listed.is_some_and(|gpu| {
                    self.scope.may_include(gpu.index) && !self.hidden.contains(&gpu)
                })
            }
            // Only a reading tells which GPU is which.
            Coverage::Some => true,
            Coverage::Unlisted => self.scope.may_include(nvml_index),
        }
    }
}

/// How much of the roster NVML has opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// Any GPUs that were to be hidden could not be.
    All,
    /// The others are hidden or missing.
    Some,
    /// NVML has more GPUs than the roster, which is then not the host's whole list and is not used.
    Unlisted,
}

/// What is known before any GPU is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opened {
    pub driver_version: String,
    pub count: u32,
    pub has_cap_call: bool,
    /// The indices that will be read.
    pub reading: Vec<u32>,
}

/// Why a survey is unfinished.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Silent(Silence),
    /// NVML did not start, and said why.
    Refused(Fault),
}

impl Failure {
    pub fn error(&self, timeout: Duration) -> Error {
        match self {
            Self::Refused(fault) => Error::host(fault.to_string()),
            Self::Silent(_) => Error::host(format!(
                "NVML crashed or did not answer within {}: check that nvidia-smi works, and turn on persistence mode",
                humantime::format_duration(timeout)
            )),
        }
    }
}

/// All that NVML has said, by its own indices.
#[derive(Debug, Default)]
pub struct Answers {
    /// Why the plan's GPUs could not be hidden.
    pub unhidden: Option<String>,
    pub opened: Option<Opened>,
    pub gpus: Vec<Gpu>,
    pub links: Vec<Link>,
    pub failure: Option<Failure>,
}

impl Answers {
    fn are_complete(&self) -> bool {
        self.opened
            .as_ref()
            .is_some_and(|opened| self.gpus.len() >= opened.reading.len())
    }
}

#[derive(Serialize, Deserialize)]
enum Message {
    Unhidden(String),
    Refused(Fault),
    Opened(Opened),
    Gpu(Gpu),
    Links(Vec<Link>),
}

pub struct Survey {
    child: Child<Message>,
    pub answers: Answers,
}

impl Survey {
    pub fn run(plan: &Plan, timeout: Duration) -> Result<Answers> {
        let mut survey = Self::start(plan)?;
        survey.listen(Instant::now() + timeout);
        Ok(survey.answers)
    }

    pub fn start(plan: &Plan) -> Result<Self> {
        Ok(Self {
            child: Child::spawn(|send| read(plan, send))?,
            answers: Answers::default(),
        })
    }

    /// Takes in answers until the survey is finished, or sets its failure. One that has only hung so
    /// far goes on when it is listened to again.
    pub fn listen(&mut self, deadline: Instant) {
        let answers = &mut self.answers;
        answers
            .failure
            .take_if(|failure| *failure == Failure::Silent(Silence::Hung));
        while answers.failure.is_none() && !answers.are_complete() {
            let one_works = answers.gpus.iter().any(|gpu| gpu.fault.is_none());
            let deadline = if one_works {
                deadline.min(Instant::now() + PATIENCE)
            } else {
                deadline
            };
            match self.child.receive(deadline) {
                Ok(Message::Unhidden(why)) => answers.unhidden = Some(why),
                Ok(Message::Opened(opened)) => answers.opened = Some(opened),
                Ok(Message::Gpu(gpu)) => answers.gpus.push(gpu),
                Ok(Message::Links(links)) => answers.links.extend(links),
                Ok(Message::Refused(fault)) => answers.failure = Some(Failure::Refused(fault)),
                Err(silence) => answers.failure = Some(Failure::Silent(silence)),
            }
        }
    }
}

/// The child's work.
fn read(plan: &Plan, send: Sender<Message>) {
    if let Err(why) = plan
        .driver
        .hide_gpus(plan.hidden.iter().map(|gpu| gpu.minor))
    {
        send(&Message::Unhidden(why.to_string()));
    }
    let session = match Session::open(&plan.driver.nvml) {
        Ok(session) => session,
        Err(fault) => return send(&Message::Refused(fault)),
    };
    let indices = plan.indices(session.count);
    send(&Message::Opened(Opened {
        driver_version: session.driver_version.clone(),
        count: session.count,
        has_cap_call: session.has_cap_call(),
        reading: indices.clone(),
    }));
    read_gpus(&session, &indices, plan.scope.links, send);
}

/// One after another while that is quick, and side by side as soon as it is not.
fn read_gpus(session: &Session, indices: &[u32], links: bool, send: Sender<Message>) {
    let taken = AtomicUsize::new(0);
    let healthy = Mutex::new(Vec::new());
    let work = || {
        while let Some(index) = indices.get(taken.fetch_add(1, Relaxed)) {
            let gpu = session.gpu(*index);
            let mut healthy = healthy
                .lock()
                .unwrap_or_else(std::sync::PoisonError::into_inner);
            // Links go out card by card, so that a hung card withholds only its own.
            if links && gpu.fault.is_none() {
                send(&Message::Links(session.links(*index, &healthy)));
                healthy.push(*index);
            }
            send(&Message::Gpu(gpu));
        }
    };
    thread::scope(|threads| {
        let help = || {
            thread::park_timeout(HEAD_START);
            for _ in taken.load(Relaxed)..indices.len() {
                let _ = thread::Builder::new().spawn_scoped(threads, work);
            }
        };
        let helper =
            (indices.len() > 1).then(|| thread::Builder::new().spawn_scoped(threads, help));
        work();
        helper
            .into_iter()
            .flatten()
            .for_each(|helper| helper.thread().unpark());
    });
}
