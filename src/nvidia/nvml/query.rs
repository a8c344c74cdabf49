//! One reading of NVML in a child process, with some GPUs hidden from it.

use super::session::Session;
use crate::error::{Error, Result};
use crate::host::child::{Child, Sender, Silence};
use crate::host::clock;
use crate::host::logging::OrLog;
use crate::model::driver::CudaVersion;
use crate::model::fault::Fault;
use crate::model::gpu::{Cursors, Gpu, Link, MAX_GPUS};
use crate::model::request::Selector;
use crate::nvidia::driver::Driver;
use crate::nvidia::driver::roster::Listed;
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Once one GPU has answered, the next has this long before the rest count as hung.
pub const NEXT_GPU_TIMEOUT: Duration = Duration::from_secs(5);

/// What to ask NVML.
pub struct Query<'a> {
    pub driver: &'a Driver,
    pub roster: &'a [Listed],
    /// The GPUs that NVML must not open.
    pub hidden: Vec<&'a Listed>,
    /// The GPUs to read. Empty means all of them.
    pub devices: &'a [Selector],
    /// Whether to read the links between them.
    pub links: bool,
    pub vitals: bool,
    pub cuda_version: bool,
    pub work_since: Option<&'a Cursors>,
}

/// How much of the roster NVML has opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// NVML has opened every GPU, even any that were to be hidden.
    Full,
    /// NVML has left out some GPUs, which are hidden or missing.
    Partial,
    /// NVML has more GPUs than the roster, which is then incomplete and is not used.
    BeyondRoster,
}

impl<'a> Query<'a> {
    pub fn visible(&self) -> Vec<&'a Listed> {
        self.roster
            .iter()
            .filter(|gpu| !self.hidden.contains(gpu))
            .collect()
    }

    pub fn coverage(&self, nvml_count: u32) -> Coverage {
        match (nvml_count as usize).cmp(&self.roster.len()) {
            Ordering::Less => Coverage::Partial,
            Ordering::Equal => Coverage::Full,
            Ordering::Greater => Coverage::BeyondRoster,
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
            Coverage::Full => {
                let listed = self.roster.get(nvml_index as usize);
                listed.is_some_and(|gpu| {
                    self.may_be_asked_for(gpu.index) && !self.hidden.contains(&gpu)
                })
            }
            // NVML has renumbered the GPUs, so only a reading tells which is which.
            Coverage::Partial => true,
            Coverage::BeyondRoster => self.may_be_asked_for(nvml_index),
        }
    }

    fn may_be_asked_for(&self, index: u32) -> bool {
        self.devices.is_empty()
            || self
                .devices
                .iter()
                .any(|selector| selector.may_match(index))
    }

    pub fn run(&self, timeout: Duration) -> Result<Answers> {
        let mut running = self.start()?;
        running.listen(Instant::now() + timeout);
        Ok(running.answers)
    }

    pub fn start(&self) -> Result<RunningQuery> {
        Ok(RunningQuery {
            child: Child::spawn(|send| answer(self, send))?,
            answers: Answers::default(),
        })
    }
}

/// What is known once NVML has started, and before any GPU is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opened {
    pub driver_version: String,
    pub cuda_version: Option<CudaVersion>,
    pub count: u32,
    pub has_limit_call: bool,
    /// The indices that will be read.
    pub to_read: Vec<u32>,
}

/// Why a query is unfinished.
#[derive(Clone, Debug, PartialEq)]
pub enum QueryFailure {
    Silent(Silence),
    /// NVML did not start, and said why.
    Refused(Fault),
}

impl QueryFailure {
    pub const HUNG: Self = Self::Silent(Silence::Hung);
    pub const CRASHED: Self = Self::Silent(Silence::Crashed);

    pub fn error(self, timeout: Duration) -> Error {
        let time = humantime::format_duration(timeout);
        match self {
            Self::Refused(fault) => fault.into(),
            Self::Silent(_) => Error::host(format!("NVML crashed or did not answer within {time}"))
                .with_remedy("check that nvidia-smi works, and turn on persistence mode"),
        }
    }
}

/// All that NVML has said, by its own indices.
#[derive(Debug, Default)]
pub struct Answers {
    /// Why the GPUs that were to be hidden could not be.
    pub hiding_failure: Option<String>,
    pub opened: Option<Opened>,
    pub gpus: Vec<Gpu>,
    pub links: Vec<Link>,
    pub failure: Option<QueryFailure>,
}

impl Answers {
    fn are_complete(&self) -> bool {
        self.opened
            .as_ref()
            .is_some_and(|opened| self.gpus.len() >= opened.to_read.len())
    }

    pub fn is_hung(&self) -> bool {
        self.failure == Some(QueryFailure::HUNG)
    }
}

#[derive(Serialize, Deserialize)]
enum Message {
    HidingFailed(String),
    Refused(Fault),
    Opened(Opened),
    Gpu(Box<Gpu>),
    Links(Vec<Link>),
}

pub struct RunningQuery {
    child: Child<Message>,
    pub answers: Answers,
}

impl RunningQuery {
    /// Takes in answers until the query is finished or has failed. A query that has only hung so far
    /// goes on when it is listened to again.
    pub fn listen(&mut self, deadline: Instant) {
        let answers = &mut self.answers;
        if answers.is_hung() {
            answers.failure = None;
        }
        while answers.failure.is_none() && !answers.are_complete() {
            let mut next_is_due = deadline;
            if answers.gpus.iter().any(Gpu::is_healthy) {
                next_is_due = deadline.min(Instant::now() + NEXT_GPU_TIMEOUT);
            }
            match self.child.receive(next_is_due) {
                Ok(Message::HidingFailed(why)) => answers.hiding_failure = Some(why),
                Ok(Message::Opened(opened)) => answers.opened = Some(opened),
                Ok(Message::Gpu(gpu)) => answers.gpus.push(*gpu),
                Ok(Message::Links(links)) => answers.links.extend(links),
                Ok(Message::Refused(fault)) => answers.failure = Some(QueryFailure::Refused(fault)),
                Err(silence) => answers.failure = Some(QueryFailure::Silent(silence)),
            }
        }
    }
}

/// The child's work.
fn answer(query: &Query, send: Sender<Message>) {
    if let Err(why) = query
        .driver
        .hide_gpus(query.hidden.iter().map(|gpu| gpu.minor))
    {
        send(&Message::HidingFailed(why.to_string()));
    }
    let session = match Session::open(&query.driver.nvml) {
        Ok(session) => session,
        Err(fault) => return send(&Message::Refused(fault)),
    };
    let indices = query.indices(session.count);
    let mut cuda_version = None;
    if query.cuda_version {
        cuda_version = session
            .cuda_version()
            .or_log("read the driver's CUDA version");
    }
    send(&Message::Opened(Opened {
        driver_version: session.driver_version.clone(),
        cuda_version,
        count: session.count,
        has_limit_call: session.has_limit_call(),
        to_read: indices.clone(),
    }));
    let reader = GpuReader {
        session: &session,
        links: query.links,
        vitals: query.vitals,
        work_since: query.work_since,
        healthy: Mutex::default(),
        send,
    };
    reader.read_all(&indices);
}

struct GpuReader<'a> {
    session: &'a Session,
    links: bool,
    vitals: bool,
    work_since: Option<&'a Cursors>,
    /// The GPUs whose links have been read.
    healthy: Mutex<Vec<u32>>,
    send: Sender<'a, Message>,
}

impl GpuReader<'_> {
    /// Each GPU has a thread, because opening one can take a second, or hang.
    fn read_all(&self, indices: &[u32]) {
        thread::scope(|threads| {
            for &index in indices {
                let spawned =
                    thread::Builder::new().spawn_scoped(threads, move || self.read(index));
                if spawned.or_log("start a thread").is_none() {
                    self.read(index);
                }
            }
        });
    }

    fn read(&self, index: u32) {
        let mut gpu = self.session.gpu(index);
        if self.vitals && gpu.is_healthy() {
            self.session.read_vitals(&mut gpu);
        }
        if let Some(cursors) = self.work_since
            && gpu.is_healthy()
            && gpu.mig_devices.is_empty()
        {
            gpu.work_asked = Some(clock::uptime_micros());
            gpu.work = self.session.work(index, cursors.get(&gpu.uuid).copied());
        }
        // Each GPU is linked to those that answered before it, so a hung GPU withholds only its own links.
        if self.links && gpu.is_healthy() {
            let mut healthy = self.healthy.lock().unwrap_or_else(PoisonError::into_inner);
            (self.send)(&Message::Links(self.session.links(index, &healthy)));
            healthy.push(index);
        }
        (self.send)(&Message::Gpu(Box::new(gpu)));
    }
}
