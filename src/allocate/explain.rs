//! Decisions in words: why a request is refused, and what it would get.

use super::applicant::hard_limit_for_this_user;
use super::time_limit;
use crate::error::{Error, Result};
use crate::host::users::{self, Identity};
use crate::host::{clock, process};
use crate::model::lease::Lease;
use crate::model::request::{Request, Settings};
use crate::model::snapshot::Entry;
use crate::model::state::HostState;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::resize::offers;
use crate::placement::{
    Admission, Decision, Denial, HardLimit, LeaseName, Names, Occupancy, Placement, Reason,
    Refusal, Standing, decide, reasons,
};
use crate::state::reader::Reader;
use crate::text::{excerpt, join};
use std::collections::{BTreeMap, BTreeSet};

/// What a container that this user started now would be told.
pub enum Forecast {
    Grant {
        placement: Placement,
        reasons: BTreeSet<Reason>,
        /// How each GPU stands.
        rows: Vec<String>,
    },
    /// The container would start with no GPU, for this reason.
    UseCpu(Error),
    Refuse(Error),
}

/// Reads and decides as a start does, but takes no lock and changes nothing.
pub fn forecast(reader: &Reader, request: &Request) -> Result<Forecast> {
    let state = reader.read(Scope::decision(request, MayChange::Nothing))?;
    let uid = Identity::current().uid();
    time_limit::check(request, uid, reader.config, &state)?;
    let request = &request.on_behalf_of(uid);
    let admission = Admission {
        uid,
        quota: reader.config.quota_of(uid),
        hard_limit: hard_limit_for_this_user(),
        ..Admission::new(request)
    };
    let standing = &Standing::Direct { uid };
    let mut spare = offers::of_spare(&state);
    spare.retain(|offer| reader.ledger.has_sizer(&offer.lease));
    let given_back = offers::needed(&state, spare, |state| {
        matches!(
            decide(&Occupancy::after_queue(state, standing), &admission),
            Decision::Grant(_)
        )
    });
    let state = offers::after(&state, &given_back);
    let occupancy = &Occupancy::after_queue(&state, standing);
    let names = &names(&state, occupancy, uid);
    let words = Refusal {
        request,
        occupancy,
        names,
    };
    Ok(match decide(occupancy, &admission) {
        Decision::Grant(placement) => Forecast::Grant {
            placement,
            reasons: reasons(
                request,
                &occupancy.cards,
                &occupancy.links,
                &occupancy.rules,
            ),
            rows: words.rows(),
        },
        Decision::UseCpu(denial) => Forecast::UseCpu(words.error(&denial)),
        Decision::Wait(denial) | Decision::Refuse(denial) => Forecast::Refuse(words.error(&denial)),
    })
}

/// This looks users up, which can be slow, so it must not run under the lock.
pub(super) fn refusal(
    state: &HostState,
    occupancy: &Occupancy,
    admission: &Admission,
    denial: &Denial,
) -> Error {
    let refusal = Refusal {
        request: admission.request,
        occupancy,
        names: &names(state, occupancy, admission.uid),
    };
    refusal.error(denial)
}

/// The names that a refusal to `applicant` needs. Looking users up can be slow, so this must not
/// run under the lock.
pub(super) fn names(state: &HostState, occupancy: &Occupancy, applicant: u32) -> Names {
    let mut names = Names {
        applicant: excerpt(&users::name(applicant)),
        ..Names::default()
    };
    for outsider in state
        .outsiders
        .iter()
        .filter(|outsider| outsider.lease.uid == applicant)
    {
        let name = format!(
            "{} with pid {}",
            excerpt(&outsider.lease.name),
            join(&outsider.pids, " and ")
        );
        names.applicants_outsiders.push(name);
    }
    let now = clock::unix_seconds();
    let mut user_names = BTreeMap::new();
    for Entry { lease, .. } in state.snapshot.claimants() {
        let user = user_names
            .entry(lease.uid)
            .or_insert_with(|| users::name(lease.uid));
        let mut label = lease.label(user);
        if state.snapshot.is_resting(&lease.id) {
            label += " (stopped, and may restart)";
        }
        let name = LeaseName {
            label,
            age_seconds: lease.age(now),
        };
        names.leases.insert(lease.id.clone(), name);
    }
    for outsider in occupancy
        .cards
        .iter()
        .filter_map(|card| card.outsiders.first())
    {
        let description = process::describe(outsider.pid).to_string();
        names.outsiders.insert(outsider.pid, description);
    }
    names
}

/// Why a waiter cannot start yet, in the terms of what its owner has typed. `None` if it is about to.
pub fn obstacle(state: &HostState, waiter: &Lease, typed: Settings) -> Option<Error> {
    let request = &Request {
        typed,
        ..Request::of_waiter(waiter)
    };
    let admission = Admission {
        uid: waiter.uid,
        quota: waiter.quota,
        hard_limit: HardLimit::Deferred,
        ..Admission::new(request)
    };
    let occupancy = Occupancy::after_queue(state, &Standing::Queued(waiter.clone()));
    match decide(&occupancy, &admission) {
        Decision::Grant(_) => None,
        Decision::UseCpu(denial) | Decision::Wait(denial) | Decision::Refuse(denial) => {
            Some(refusal(state, &occupancy, &admission, &denial))
        }
    }
}
