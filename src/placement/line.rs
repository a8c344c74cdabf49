//! Which of one user's jobs stand in the host's queue, and under which records.
//!
//! Every start reads every record, so a sweep of thousands has only two: one for its next job, and one for
//! the rest. The second keeps the sweep's place at the moment when the first is granted.

use crate::model::job::{Job, Jobs, Readiness, Stamp};
use std::cmp::Reverse;

/// Any further jobs get their records as these start.
const MOST_RECORDS: usize = 1000;

/// The waiting jobs that one record stands for.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    pub first: &'a Job,
    /// Since when it has lacked nothing but room.
    pub since: &'a Stamp,
    /// Its age in the queue. That is older if it must go ahead of its user's jobs that were ready before it.
    pub counts_from: &'a Stamp,
    /// When one of its siblings last ended, if `--at-once` made it wait for that.
    pub last_turn: Option<&'a Stamp>,
    pub jobs: usize,
    /// How many of them `--at-once` lets start.
    pub may_start: usize,
}

/// In the order in which they should start. A job that waits for another is in none.
pub fn groups(jobs: &Jobs) -> Vec<Group<'_>> {
    let mut groups = Vec::new();
    for batch in &jobs.batches {
        let siblings = jobs.of(batch);
        if !siblings.iter().any(Job::is_waiting) {
            continue;
        }
        if let Readiness::Ready { since } = jobs.readiness(&batch.submission) {
            groups.extend(of_siblings(siblings, since, jobs.free_slots(&siblings[0])));
        }
    }
    groups.sort_by_key(|group| rank(group.first));
    groups.truncate(MOST_RECORDS);
    for at in (1..groups.len()).rev() {
        let later = groups[at].counts_from;
        let group = &mut groups[at - 1];
        if group.first.promoted.is_none() && later.unix_ms < group.counts_from.unix_ms {
            group.counts_from = later;
        }
    }
    groups
}

/// The waiting jobs among these, the next one first.
pub fn in_order(siblings: &[Job]) -> Vec<&Job> {
    let mut waiting = Vec::from_iter(siblings.iter().filter(|job| job.is_waiting()));
    waiting.sort_by_key(|job| rank(job));
    waiting
}

/// Whether one record can stand for both of these siblings.
pub fn are_alike(job: &Job, other: &Job) -> bool {
    job.promoted == other.promoted && job.ask == other.ask && job.changed_wait == other.changed_wait
}

fn rank(job: &Job) -> (Reverse<Option<u64>>, usize) {
    let promoted = job.promoted.as_ref().map(|at| at.unix_ms);
    (Reverse(promoted), job.position)
}

fn of_siblings<'a>(
    siblings: &'a [Job],
    ready_since: Option<&'a Stamp>,
    slots: usize,
) -> Vec<Group<'a>> {
    let waiting = in_order(siblings);
    let last_turn = last_freed_slot(siblings);
    let mut groups: Vec<Group> = Vec::new();
    for job in waiting.iter().take(slots) {
        let is_alike = |group: &&mut Group| are_alike(group.first, job);
        if let Some(group) = groups.iter_mut().skip(1).find(is_alike) {
            group.jobs += 1;
            group.may_start += 1;
            continue;
        }
        let or_when_ready = |time: &'a Stamp| match ready_since {
            Some(ready) if ready.unix_ms > time.unix_ms => ready,
            _ => time,
        };
        groups.push(Group {
            first: job,
            since: or_when_ready(&job.waits_since),
            counts_from: or_when_ready(&job.queued),
            last_turn,
            jobs: 1,
            may_start: 1,
        });
    }
    if let Some(last) = groups.last_mut() {
        last.jobs += waiting.len().saturating_sub(slots);
    }
    groups
}

/// Without this, a sweep that had only waited for itself would come back as overdue, ahead of everyone.
fn last_freed_slot(siblings: &[Job]) -> Option<&Stamp> {
    siblings.first()?.submission.at_once?;
    let ends = siblings.iter().filter_map(Job::end);
    ends.map(|end| &end.at).max_by_key(|at| at.unix_ms)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::job::{End, Event, Submission};
    use crate::model::lease::LeaseId;
    use crate::model::outcome::Outcome;
    use std::ops::Range;

    fn id(number: u64) -> LeaseId {
        LeaseId::from_number(number)
    }

    fn submission(numbers: Range<u64>) -> Submission {
        Submission {
            ids: numbers.map(id).collect(),
            ..Submission::default()
        }
    }

    fn started(number: u64) -> Event {
        Event::Started {
            job: id(number),
            at: Stamp::default(),
        }
    }

    fn ended(number: u64, outcome: Outcome) -> Event {
        let end = End::new(outcome, "", Stamp::default());
        Event::Ended {
            job: id(number),
            end,
            again: None,
        }
    }

    /// Each record's first job, how many jobs it stands for, and how many of those may start.
    #[track_caller]
    fn assert_records(
        submissions: &[Submission],
        events: &[Event],
        expected: &[(u64, usize, usize)],
    ) {
        let mut jobs = Jobs::default();
        for submission in submissions {
            jobs.apply(Event::Submitted(Box::new(submission.clone())));
        }
        events.iter().for_each(|event| jobs.apply(event.clone()));
        let found = groups(&jobs)
            .into_iter()
            .map(|group| (group.first.id.clone(), group.jobs, group.may_start));
        let expected = expected
            .iter()
            .map(|&(first, jobs, may_start)| (id(first), jobs, may_start));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }

    #[test]
    fn a_sweep_has_one_record_for_its_next_job_and_one_for_the_rest() {
        let both = [submission(0..100), submission(100..101)];
        assert_records(&both, &[], &[(0, 1, 1), (1, 99, 99), (100, 1, 1)]);
        assert_records(&both, &[started(0)], &[(1, 1, 1), (2, 98, 98), (100, 1, 1)]);
        let promoted = Event::Promoted {
            job: id(100),
            at: Stamp::default(),
        };
        assert_records(&both, &[promoted], &[(100, 1, 1), (0, 1, 1), (1, 99, 99)]);
    }

    #[test]
    fn a_sweep_with_no_free_slot_has_no_record() {
        let sweep = [Submission {
            at_once: Some(2),
            ..submission(0..10)
        }];
        assert_records(&sweep, &[], &[(0, 1, 1), (1, 9, 1)]);
        assert_records(&sweep, &[started(0)], &[(1, 9, 1)]);
        assert_records(&sweep, &[started(0), started(1)], &[]);
    }

    #[test]
    fn a_job_has_no_record_until_what_it_waits_for_has_succeeded() {
        let chain = [
            submission(0..1),
            Submission {
                after: vec![id(0)],
                ..submission(1..2)
            },
        ];
        assert_records(&chain, &[started(0)], &[]);
        assert_records(&chain, &[started(0), ended(0, Outcome::Failed)], &[]);
        assert_records(&chain, &[started(0), ended(0, Outcome::Ok)], &[(1, 1, 1)]);
    }
}
