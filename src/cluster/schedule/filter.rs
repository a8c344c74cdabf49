//! Tells the scheduler which nodes have room for a pod, and how good each is.

use super::candidate::{Offer, Stage};
use super::line::Line;
use super::{Candidate, Schedule};
use crate::error::Error;
use k8s_openapi::api::core::v1::Pod;
use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

/// The scheduler's time goes on scoring nodes. Left to itself, it scores a sample of at least this many.
const SHORTLIST: usize = 100;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Accepted(Vec<String>),
    /// Each node, with the reason.
    Refused(Vec<(String, Error)>),
}

impl Schedule {
    /// `offered` has the nodes that suit the pod in every other way.
    pub fn filter(&mut self, pod: &Pod, offered: Vec<String>) -> Answer {
        match self.take_candidate(pod) {
            Ok(Some(mut candidate)) => {
                let answer = self.answer(&mut candidate, offered);
                self.put_back(candidate);
                answer
            }
            Ok(None) => Answer::Accepted(offered),
            Err(error) => {
                let reasons = offered.into_iter().map(|node| (node, error.clone()));
                Answer::Refused(reasons.collect())
            }
        }
    }

    fn answer(&self, candidate: &mut Candidate, offered: Vec<String>) -> Answer {
        let is_partial =
            offered == candidate.nominated && candidate.offer != Offer::PartialAndRefused;
        candidate.offer = if is_partial {
            Offer::Partial
        } else {
            Offer::Full
        };
        candidate.offered = offered;

        let line = Line::of(self);
        let mut accepted = with_room(&line, candidate);
        if accepted.is_empty() && candidate.demand.may_use_cpu() && !is_partial {
            accepted.clone_from(&candidate.offered);
            accepted.retain(|node| self.fleet.serving(node, &candidate.demand).is_some());
        }
        if !accepted.is_empty() {
            candidate.accept();
            return Answer::Accepted(accepted);
        }

        candidate.stage = Stage::Parked;
        if is_partial {
            candidate.offer = Offer::PartialAndRefused;
        } else {
            self.plan_for(candidate, &line);
            self.choose_hold(candidate);
        }
        let nodes = candidate.offered.iter();
        let reasons = nodes.map(|node| (node.clone(), line.refusal(candidate, node)));
        Answer::Refused(reasons.collect())
    }

    /// The nodes on which a pod that has just been filtered fits, each with its score.
    pub fn scores<'a>(&self, uid: &str, nodes: &'a [String]) -> Vec<(&'a String, u8)> {
        let Some(candidate) = self.candidates.get(uid) else {
            return Vec::new();
        };
        let line = Line::of(self);
        let nodes = nodes.iter();
        nodes
            .filter_map(|node| Some((node, line.score(candidate, node)?)))
            .collect()
    }
}

/// The offered nodes on which the pod fits, or the best of them if there are many.
fn with_room(line: &Line, candidate: &Candidate) -> Vec<String> {
    let mut scored = Vec::new();
    for node in &candidate.offered {
        if let Some(score) = line.score(candidate, node) {
            scored.push((node, score));
        }
    }
    if scored.len() > SHORTLIST && !candidate.pod.has_preferences {
        // Among equals, each pod starts at another node, so that the first nodes do not get them all.
        let random = RandomState::new().hash_one(&candidate.pod.uid);
        let start = usize::try_from(random).unwrap_or(0) % scored.len();
        scored.rotate_left(start);
        scored.sort_by_key(|(_, score)| Reverse(*score));
        scored.truncate(SHORTLIST);
    }
    scored.into_iter().map(|(node, _)| node.clone()).collect()
}

impl Candidate {
    /// A pod that has waited keeps its place until it is booked, but nobody more is evicted for it.
    fn accept(&mut self) {
        if self.stage != Stage::Passing {
            self.stage = Stage::Called(Instant::now());
        }
        self.plan.take_if(|plan| plan.is_unstarted());
    }
}
