//! One user's jobs in one site, as a log of events that is only ever added to.
//!
//! Only that site's host writes it, so its lock need not reach other hosts. Readers take no lock, and
//! leave a last line that is not whole yet.

use super::{JOBS, JobFolder, PRIVATE_FILE, QUEUES, failure, home, make_private_folders};
use crate::engines::slurm;
use crate::error::{Context, Error, Result};
use crate::host::files::{self, Durability};
use crate::host::logging::{self, OrLog};
use crate::host::surroundings::Surroundings;
use crate::host::{config, users};
use crate::ledger::lock::Lock;
use crate::model::job::{Event, Jobs, Site, Submission, VERSION};
use crate::model::lease::LeaseId;
use crate::model::word::Word;
use crate::text::excerpt;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

pub(super) const LOG: &str = "log";
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// This much is set aside after the log's end, so that ends can be recorded once the home is full.
const SPARE_BYTES: u64 = 128 << 10;

/// It keeps no file open, so a forked child can go on using it.
#[derive(Clone)]
pub struct Queue {
    pub dir: PathBuf,
    pub jobs: Jobs,
    /// The log that `jobs` came from, and how many of its bytes.
    inode: u64,
    length: u64,
}

/// The queue while nobody else can add to it.
pub struct LockedQueue<'a> {
    pub(super) queue: &'a mut Queue,
    _lock: Lock,
}

impl Queue {
    /// The queue for what this process submits. Its files may not exist yet.
    pub fn here(config_file: Option<&Path>) -> Result<Self> {
        let config = config_file.map(path::absolute).transpose();
        let config = config.context("find the config file")?;
        let site = Site {
            host: users::host_name(),
            config: config
                .filter(|path| path != Path::new(config::DEFAULT_PATH))
                .map(Word::of),
            slurm_job: slurm::present_job(),
        };
        let mut queue = Self::at(&home()?.join(QUEUES).join(folder_name(&site)))?;
        queue.jobs.site = site;
        Ok(queue)
    }

    pub fn at(dir: &Path) -> Result<Self> {
        let mut queue = Self {
            dir: dir.to_owned(),
            jobs: Jobs::default(),
            inode: 0,
            length: 0,
        };
        queue.refresh()?;
        Ok(queue)
    }

    /// This user's queues on every host. One that cannot be read is reported, and does not hide the others.
    pub fn all() -> Vec<Self> {
        let Some(home) = home().or_log("look for this user's jobs") else {
            return Vec::new();
        };
        let mut queues = Vec::new();
        for entry in files::list(&home.join(QUEUES)) {
            if !entry.path().is_dir() {
                continue;
            }
            match Self::at(&entry.path()) {
                Ok(queue) => queues.push(queue),
                Err(error) => logging::stderr(error.for_user()),
            }
        }
        queues.sort_by(|a, b| a.dir.cmp(&b.dir));
        queues
    }

    pub fn exists(&self) -> bool {
        self.dir.join(LOG).try_exists().unwrap_or(true)
    }

    pub fn is_on_this_host(&self) -> bool {
        self.jobs.site.host == users::host_name()
    }

    /// Whether a runner that this process started would be in the right site.
    pub fn is_here(&self) -> bool {
        self.is_on_this_host() && self.jobs.site.slurm_job == slurm::present_job()
    }

    /// Fails for a queue that only another host may change. `subject` is one of its jobs.
    pub fn check_host(&self, subject: &str) -> Result<()> {
        if self.is_on_this_host() {
            return Ok(());
        }
        let host = excerpt(&self.jobs.site.host);
        Err(Error::request(format!("{subject} is a job on {host}"))
            .with_remedy(format!("run this command on {host}")))
    }

    pub fn folder(&self, job: &LeaseId) -> JobFolder {
        let home = self.dir.ancestors().nth(2).unwrap_or(&self.dir);
        JobFolder::under(&home.join(JOBS), job)
    }

    /// Takes in what has been added to the log.
    pub fn refresh(&mut self) -> Result<()> {
        let path = self.dir.join(LOG);
        let failed = |error| failure("read", &path, &error);
        let Some(mut log) = files::if_exists(File::open(&path)).map_err(failed)? else {
            return Ok(());
        };
        let found = log.metadata().map_err(failed)?;
        if found.ino() != self.inode || found.len() < self.length {
            self.jobs = Jobs::at_site(self.jobs.site.clone());
            self.inode = found.ino();
            self.length = 0;
        }
        log.seek(SeekFrom::Start(self.length)).map_err(failed)?;
        let mut log = BufReader::new(log);
        loop {
            let mut line = Vec::new();
            log.read_until(b'\n', &mut line).map_err(failed)?;
            // A crash can leave zeros where the last lines were, none of which anyone has acted on.
            if !line.ends_with(b"\n") || line.contains(&0) {
                return Ok(());
            }
            self.jobs.apply(self.parse(&line)?);
            self.length += line.len() as u64;
        }
    }

    /// To skip a line that cannot be read could run a job twice.
    fn parse(&self, line: &[u8]) -> Result<Event> {
        let why = match serde_json::from_slice(line) {
            Ok(Event::Opened { version, .. }) if version != VERSION => {
                format!("its version is {version}")
            }
            Ok(event) => return Ok(event),
            Err(error) => error.to_string(),
        };
        let number = self.jobs.events + 1;
        let path = self.dir.join(LOG);
        let summary = format!("cannot read line {number} of {} ({why})", path.display());
        Err(Error::host(summary)
            .with_remedy("upgrade tfgpu, or move that file away, which forgets its jobs"))
    }

    /// Fails while a job's output would be lost.
    pub fn check_space(&self) -> Result<()> {
        if files::is_full(&self.dir) {
            return Err(failure("write", &self.dir, &Errno::ENOSPC.into()));
        }
        Ok(())
    }

    pub fn lock(&mut self) -> Result<LockedQueue<'_>> {
        let lock = Lock::take(&self.dir, LOCK_TIMEOUT)?;
        self.refresh()?;
        Ok(LockedQueue {
            queue: self,
            _lock: lock,
        })
    }

    pub(super) fn environment_path(&self, submission: &Submission) -> PathBuf {
        let first = submission.ids.first().cloned().unwrap_or_default();
        self.dir.join(format!("{first}.env"))
    }

    /// This comes before the submission's event. It creates the queue's directory.
    pub fn save_surroundings(&self, of: &Submission, surroundings: &Surroundings) -> Result<()> {
        let path = self.environment_path(of);
        let save = || {
            make_private_folders(&self.dir)?;
            let bytes = serde_json::to_vec(surroundings)?;
            files::replace(&path, &bytes, Durability::Synced, PRIVATE_FILE)
        };
        save().map_err(|error| failure("write", &path, &error))
    }

    pub fn surroundings(&self, of: &Submission) -> Result<Surroundings> {
        let path = self.environment_path(of);
        let bytes = fs::read(&path).context(format_args!("read {}", path.display()))?;
        serde_json::from_slice(&bytes).context(format_args!("read {}", path.display()))
    }

    /// Removes a submission's environment, and its jobs' output.
    pub fn remove_files(&self, of: &Submission) {
        for id in &of.ids {
            self.folder(id).remove();
        }
        files::remove_if_exists(&self.environment_path(of)).or_log("remove an environment");
    }
}

fn folder_name(site: &Site) -> String {
    let mut name = site.host.clone();
    if let Some(id) = site.slurm_job {
        name += &format!("+slurm-{id}");
    }
    if let Some(config) = &site.config {
        name += &format!("+{:016x}", super::revival::digest(config.as_path()));
    }
    name.replace('/', "-")
}

impl LockedQueue<'_> {
    pub fn jobs(&self) -> &Jobs {
        &self.queue.jobs
    }

    pub fn folder(&self, job: &LeaseId) -> JobFolder {
        self.queue.folder(job)
    }

    /// Returns once the events are on the disk. If it fails, none has been added.
    pub fn append(&mut self, mut events: Vec<Event>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        if self.queue.length == 0 {
            let opened = Event::Opened {
                version: VERSION,
                site: self.queue.jobs.site.clone(),
            };
            events.insert(0, opened);
        }
        if events.iter().any(Event::makes_work) {
            self.queue.check_space()?;
        }
        let path = self.queue.dir.join(LOG);
        let written = self.write(&path, &events);
        written.map_err(|error| failure("write", &path, &error))?;
        self.queue.refresh()
    }

    fn write(&self, path: &Path, events: &[Event]) -> io::Result<()> {
        let mut lines = Vec::new();
        for event in events {
            serde_json::to_writer(&mut lines, event)?;
            lines.push(b'\n');
        }
        let mut options = File::options();
        let log = options.write(true).create(true).truncate(false);
        let log = log.mode(PRIVATE_FILE).open(path)?;
        let end = self.queue.length;
        if log.metadata()?.len() > end {
            log.set_len(end)?;
        }
        if events.iter().any(Event::makes_work) {
            set_space_aside(&log, end, lines.len())?;
        }
        if let Err(error) = log.write_all_at(&lines, end).and_then(|()| log.sync_data()) {
            log.set_len(end).or_log("take back a part of a line");
            return Err(error);
        }
        if end == 0 {
            for folder in self.queue.dir.ancestors().take(3) {
                File::open(folder)?.sync_all()?;
            }
        }
        Ok(())
    }
}

/// Fails if the disk or the quota is full. A file system that cannot set space aside is no failure.
fn set_space_aside(log: &File, end: u64, adding: usize) -> io::Result<()> {
    let wanted = (adding as u64 + SPARE_BYTES).cast_signed();
    match fallocate(
        log,
        FallocateFlags::FALLOC_FL_KEEP_SIZE,
        end.cast_signed(),
        wanted,
    ) {
        Err(errno @ (Errno::ENOSPC | Errno::EDQUOT)) => Err(errno.into()),
        _ => Ok(()),
    }
}
