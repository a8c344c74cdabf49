//! Gives jobs a new request, while they wait or as they are rerun.

use crate::allocate::change::Changes;
use crate::allocate::{self, Allocator, Applicant, Prospect};
use crate::error::Result;
use crate::host::clock;
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::ledger::jobs::Queue;
use crate::model::job::{Ask, Event, Job};
use crate::model::lease::LeaseId;
use crate::model::request::{Request, Settings, Spelling};
use crate::model::state::HostState;
use crate::placement;
use crate::state::reader::Reader;
use crate::text::join;
use std::collections::HashMap;
use std::rc::Rc;

/// Changes those of the jobs that are still waiting, all or none. It returns each with a line that says so.
pub fn of_waiting(
    queue: &mut Queue,
    ids: &[LeaseId],
    changes: &Changes,
    config: &Config,
) -> Result<Vec<(LeaseId, String)>> {
    let (asks, state) = new_asks(queue, ids, &changes.settings, config)?;
    let now = clock::stamp();
    let mut locked = queue.lock()?;
    let mut events = Vec::new();
    let mut news = Vec::new();
    let jobs = ids.iter().filter_map(|id| locked.jobs().get(id));
    for job in jobs.filter(|job| job.is_waiting()) {
        let ask = asks.get(&job.id).unwrap_or(&job.ask);
        let old = job.ask.request()?;
        let new = ask.request()?;
        let loses_place = placement::would_jump(
            &state,
            Identity::current().uid(),
            job.queued.uptime_by(&now),
            &old,
            &new,
        );
        news.push((
            job.id.clone(),
            changes.news(&job.describe(), &new, loses_place),
        ));
        events.push(Event::Changed {
            job: job.id.clone(),
            ask: (**ask).clone(),
            wait: changes.wait,
            requeued: loses_place.then(|| now.clone()),
        });
    }
    locked.append(events)?;
    Ok(news)
}

/// Makes a change to a running job last for its retries and reruns too.
pub fn of_running(queue: &mut Queue, lease: &LeaseId, changes: &Settings) -> Result<()> {
    let mut locked = queue.lock()?;
    let Some(job) = locked.jobs().get(lease).filter(|job| job.is_running()) else {
        return Ok(());
    };
    let event = Event::Changed {
        job: job.id.clone(),
        ask: job.ask.with(changes),
        wait: None,
        requeued: None,
    };
    locked.append(vec![event])
}

/// Each different request is checked as a new one would be, against one reading of the host.
pub(super) fn new_asks(
    queue: &Queue,
    ids: &[LeaseId],
    changes: &Settings,
    config: &Config,
) -> Result<(HashMap<LeaseId, Rc<Ask>>, HostState)> {
    let allocator = Allocator::new(Reader::new(config)?)?;
    let state = allocator.read_for_jobs(true)?;
    let mut checked: Vec<(Rc<Ask>, Rc<Ask>)> = Vec::new();
    let mut asks = HashMap::new();
    for job in ids.iter().filter_map(|id| queue.jobs.get(id)) {
        let ask = match checked.iter().find(|(old, _)| *old == job.ask) {
            Some((_, new)) => new.clone(),
            None => {
                let changed = Job {
                    ask: Rc::new(changed(&job.ask, changes, &state)?),
                    ..job.clone()
                };
                let applicant = Applicant::submitted(config, &queue.dir, &changed)?;
                let prospect = allocator.prospect(state.clone(), applicant)?;
                let new = Rc::new(Ask {
                    is_left_to_cpu: prospect == Prospect::Cpu,
                    ..(*changed.ask).clone()
                });
                checked.push((job.ask.clone(), new.clone()));
                new
            }
        };
        asks.insert(job.id.clone(), ask);
    }
    Ok((asks, state))
}

fn changed(ask: &Ask, changes: &Settings, state: &HostState) -> Result<Ask> {
    let typed = changes.replacing(&ask.typed()?);
    let request = Request::from_settings(typed, Spelling::Flags)?;
    let confinement = ask.confinement.as_ref().map(|confinement| {
        allocate::confinement(&join(&confinement.given, ","), &request, &state.inventory)
    });
    Ok(Ask::new(&request, confinement.transpose()?))
}
