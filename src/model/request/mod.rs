//! What a container or job asks for, read from its `tfgpu.*` annotations.

mod assignment;
mod key;
mod models;
mod selector;
mod settings;
mod suggestions;
#[cfg(test)]
mod tests;
mod values;
pub mod variable;
pub mod visible;

pub use assignment::Assignment;
pub use key::{Key, own_key, unquote};
pub use models::Models;
pub use selector::Selector;
pub use settings::{Settings, Spelling, is_meant_for_tfgpu};
pub use values::{Compat, Fallback, Policy, Share};

use super::gpu::{Gpu, GpuUuid};
use super::lease::{Lease, LeaseId};
use super::units::{self, Bytes, Invalid, Parsed};
use crate::error::{Error, Result};
use crate::model::share::Range;
use crate::text::{self, excerpt};
use std::collections::BTreeMap;
use std::time::Duration;

/// The annotation with which a pod names its main container.
pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The time between SIGTERM and SIGKILL, for a request that names none.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(60);

/// The floor of a request that names only a ceiling. It has room for a context, and for a small model.
const SMALL_FLOOR: Bytes = Bytes::mib(2048);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// With `up_to`, this is the floor.
    pub share: Share,
    pub up_to: Option<Share>,
    pub count: usize,
    pub min_free: Option<Bytes>,
    /// Empty means every GPU.
    pub devices: Vec<Selector>,
    pub model: Option<Models>,
    pub policy: Option<Policy>,
    pub allow_growth: bool,
    pub autoload: bool,
    /// Whether the capping library may be used. A host that requires a limit uses it all the same.
    pub cap: bool,
    pub compat: Compat,
    /// Whether the driver is kept out of the image's `/usr`, where each mount leaves an empty file.
    pub committable: bool,
    pub fallback: Fallback,
    /// The work is stopped after this long.
    pub time: Option<Duration>,
    /// The time between SIGTERM and SIGKILL, when the work is stopped.
    pub grace: Option<Duration>,
    /// The containers of a pod that get the share. Empty means that none was named.
    pub containers: Vec<String>,
    /// The name or numeric ID of the user whom it should count against.
    pub user: Option<String>,
    /// The lease that `tfgpu run` took for this container.
    pub handover: Option<LeaseId>,
    pub assigned: Option<Assignment>,
    /// The ID of the user whom it turns out to count against, which reserved GPUs depend on.
    pub owner: Option<u32>,
    pub typed: Settings,
    pub spelling: Spelling,
}

/// One whole GPU.
impl Default for Request {
    fn default() -> Self {
        Self {
            share: Share::Whole,
            up_to: None,
            count: 1,
            min_free: None,
            devices: Vec::new(),
            model: None,
            policy: None,
            allow_growth: true,
            autoload: true,
            cap: true,
            compat: Compat::Auto,
            committable: false,
            fallback: Fallback::Refuse,
            time: None,
            grace: None,
            containers: Vec::new(),
            user: None,
            handover: None,
            assigned: None,
            owner: None,
            typed: Settings::default(),
            spelling: Spelling::Annotations,
        }
    }
}

impl Request {
    /// Reads all of a container's annotations. `None` if none of them is tfgpu's.
    pub fn from_annotations<K: AsRef<str>, V: AsRef<str>>(
        annotations: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Option<Self>> {
        let typed = Settings::from_annotations(annotations)?;
        if typed.is_empty() {
            return Ok(None);
        }
        Self::from_settings(typed, Spelling::Annotations).map(Some)
    }

    /// A container's annotations, with its `TFGPU_REQUEST` for whatever they leave open.
    pub fn with_variable(mut typed: Settings, text: &str) -> Result<Option<Self>> {
        let spelling = if typed.asks_for_gpu() {
            Spelling::Annotations
        } else {
            Spelling::Variable
        };
        let annotated = typed.clone();
        typed.fill_from(&variable::parse(text)?);
        if typed.is_empty() {
            return Ok(None);
        }
        if typed == annotated {
            return Self::from_settings(typed, Spelling::Annotations).map(Some);
        }
        // The variable may come from the image, and then nobody has typed it.
        Self::from_settings(typed, spelling)
            .map(Some)
            .map_err(|mut error| {
                error.summary += &format!(
                    " ({}={})",
                    variable::NAME,
                    text::shell_quote(&excerpt(text))
                );
                error
            })
    }

    pub fn from_settings(typed: Settings, spelling: Spelling) -> Result<Self> {
        let mut request = Self {
            spelling,
            typed: typed.clone(),
            ..Self::default()
        };
        for (key, value) in typed.iter() {
            if let Err(invalid) = request.set(key, value) {
                return Err(invalid.into_error(&spelling.setting(key, excerpt(value))));
            }
        }
        if typed.get(Key::Fraction).is_some() && typed.get(Key::Memory).is_some() {
            let summary = format!(
                "{} and {} both set the share",
                spelling.key(Key::Fraction),
                spelling.key(Key::Memory)
            );
            return Err(Error::request(summary).with_remedy("keep one"));
        }
        if !typed.asks_for_gpu() {
            let keys = text::join(typed.iter().map(|(key, _)| spelling.key(key)), " with ");
            let remedy = format!(
                "add {} for a share, or {} for a whole GPU",
                spelling.setting(Key::Fraction, 0.25),
                spelling.setting(Key::Count, 1)
            );
            return Err(Error::request(format!("{keys} asks for no GPU")).with_remedy(remedy));
        }
        request.check_growth()?;
        Ok(request)
    }

    pub fn check_growth(&self) -> Result<()> {
        let up_to = self.spelling.key(Key::UpTo);
        if self.typed.is_over_ceiling() {
            let summary = format!("{up_to} is less than {}", self.spelling.key(Key::Memory));
            return Err(Error::request(summary).with_remedy("raise it, or leave it out"));
        }
        for (key, is_on) in [(Key::Cap, self.cap), (Key::AllowGrowth, self.allow_growth)] {
            if self.up_to.is_some() && !is_on {
                let summary = format!(
                    "{up_to} cannot work with {}",
                    self.spelling.setting(key, false)
                );
                return Err(Error::request(summary).with_remedy("leave one of them out"));
            }
        }
        Ok(())
    }

    /// Reads a waiter's record, which anyone may have written. A setting that cannot be
    /// read keeps its default, so that the waiter still gets its turn.
    pub fn from_record(record: &BTreeMap<String, String>) -> Self {
        Self::default().changed(&Settings::from_record(record))
    }

    /// This request with some settings replaced. One that cannot be read changes nothing.
    pub fn changed(&self, changes: &Settings) -> Self {
        let mut request = self.clone();
        request.typed = changes.replacing(&self.typed);
        if request.typed.get(Key::UpTo).is_none() {
            request.up_to = None;
        }
        for (key, value) in changes.iter() {
            drop(request.set(key, value));
        }
        request
    }

    pub fn of_waiter(waiter: &Lease) -> Self {
        Self {
            owner: Some(waiter.uid),
            time: waiter.time_limit(),
            grace: waiter.grace(),
            ..Self::from_record(&waiter.request)
        }
    }

    fn set(&mut self, key: Key, value: &str) -> Parsed<()> {
        if value.is_empty() {
            return Err(Invalid::new("has no value", "give it one, or leave it out"));
        }
        match key {
            Key::Fraction => self.share = values::fraction(value, self.spelling)?,
            Key::Memory => self.share = Share::Memory(Bytes::parse(value)?),
            Key::UpTo => self.set_ceiling(values::ceiling(value)?),
            Key::Count => self.count = values::count(value)?,
            Key::MinFree => self.min_free = Some(Bytes::parse(value)?),
            Key::Devices => self.devices = values::devices(value)?,
            Key::Model => self.model = Some(Models::parse(value)?),
            Key::Policy => self.policy = Some(units::choice(value)?),
            Key::AllowGrowth => self.allow_growth = units::boolean(value)?,
            Key::Autoload => self.autoload = units::boolean(value)?,
            Key::Cap => self.cap = units::boolean(value)?,
            Key::Compat => self.compat = Compat::parse(value)?,
            Key::Committable => self.committable = units::boolean(value)?,
            Key::Fallback => self.fallback = units::choice(value)?,
            Key::Time => self.time = Some(units::duration(value)?),
            Key::Grace => self.grace = Some(units::duration_or_zero(value)?),
            Key::Containers => self.containers = values::list(value)?,
            Key::User => self.user = Some(value.to_owned()),
            Key::Lease => self.handover = LeaseId::parse(value),
            Key::Assigned => self.assigned = Some(Assignment::parse(value)),
        }
        Ok(())
    }

    fn set_ceiling(&mut self, ceiling: Share) {
        self.up_to = Some(ceiling);
        if self.typed.get(Key::Fraction).is_none() && self.typed.get(Key::Memory).is_none() {
            self.share = Share::Memory(SMALL_FLOOR.min(ceiling.on(SMALL_FLOOR)));
        }
    }

    /// How far its share of a GPU with this capacity may grow. `None` if it cannot.
    pub fn range_on(&self, capacity: Bytes) -> Option<Range> {
        Range::new(
            self.share.on(capacity),
            self.up_to?.on(capacity).min(capacity),
        )
    }

    /// The scheduler books a pod's share, and the kubelet would start a container again that tfgpu had stopped.
    pub fn check_suits_pod(&self) -> Result<()> {
        if self.up_to.is_some() {
            let summary = format!("{} cannot make a pod's share grow", Key::UpTo);
            return Err(Error::request(summary).with_remedy("ask for a fixed share"));
        }
        let (key, field) = match (self.time, self.grace) {
            (Some(_), _) => (Key::Time, "activeDeadlineSeconds"),
            (None, Some(_)) => (Key::Grace, "terminationGracePeriodSeconds"),
            (None, None) => return Ok(()),
        };
        Err(Error::request(format!("{key} cannot limit a pod"))
            .with_remedy(format!("set the pod's {field} instead")))
    }

    /// The longest time limit with which the work, with its grace, is sure to be over within `span`.
    pub fn time_to_end_within(&self, span: Duration) -> Duration {
        span.saturating_sub(self.grace.unwrap_or(DEFAULT_GRACE))
    }

    pub fn is_whole(&self) -> bool {
        self.share == Share::Whole
    }

    /// Whether `devices` leaves the GPU among the choices.
    pub fn allows(&self, gpu: &Gpu) -> bool {
        let mut selectors = self.devices.iter();
        self.devices.is_empty() || selectors.any(|named| named.may_name(gpu))
    }

    /// Whether the pod's container `name` gets the share. `default` is the pod's default container.
    pub fn covers(&self, name: &str, default: Option<&str>) -> bool {
        if self.containers.is_empty() {
            return default.is_none_or(|default| default == name);
        }
        self.containers.iter().any(|listed| listed == name)
    }

    pub fn on_behalf_of(&self, uid: u32) -> Self {
        Self {
            owner: Some(uid),
            ..self.clone()
        }
    }

    /// This request, on GPUs that were chosen for it earlier.
    pub fn pinned(&self, gpus: &[GpuUuid]) -> Self {
        let mut request = self.clone();
        if !gpus.is_empty() {
            request.devices = gpus.iter().map(Selector::exactly).collect();
        }
        request
    }

    /// What a lease records. A restart is recognised by comparing this with a stored one, so it must not grow.
    pub fn lease_record(&self) -> BTreeMap<String, String> {
        self.typed
            .asking()
            .map(|(key, value)| (key.name().to_owned(), value.to_owned()))
            .collect()
    }

    /// What a waiter records. Others need its policy too, to know which GPU it is about to take, and
    /// `tfgpu change` needs to know whether its share could grow.
    pub fn waiter_record(&self) -> BTreeMap<String, String> {
        let mut record = self.lease_record();
        for key in [Key::Policy, Key::Cap, Key::AllowGrowth] {
            if let Some(value) = self.typed.get(key) {
                record.insert(key.name().to_owned(), value.to_owned());
            }
        }
        record
    }

    /// Such as `fraction=0.25 count=2`, and safe to print.
    pub fn summary(&self) -> String {
        let parts = self
            .typed
            .asking()
            .map(|(key, value)| format!("{}={}", key.name(), excerpt(value)));
        text::join(parts, " ")
    }
}
