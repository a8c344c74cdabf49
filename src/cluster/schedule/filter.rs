//! Chooses a pod's node, or tells the scheduler why there is none.
//!
//! The scheduler knows only eleven scores, and breaks ties at random, which would undo any ranking. So it
//! is given only the best node, unless it has preferences of its own to weigh.

use super::candidate::{Offer, Stage};
use super::line::Line;
use super::rating::Rating;
use super::{Candidate, Schedule};
use crate::cluster::fit::Fit;
use crate::cluster::node::Node;
use crate::cluster::pods::PodFacts;
use crate::error::Error;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::time::Instant;

/// The highest score that an extender may give.
const MAX_SCORE: u32 = 10;

/// The nodes on which a pod fits.
type Rated<'a> = Vec<(Rating, &'a String)>;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Accepted(Vec<String>),
    /// Each node, with the reason.
    Refused(Vec<(String, Error)>),
}

impl Schedule {
    /// `offered` has the nodes that suit the pod in every other way.
    pub fn filter(&mut self, pod: &Pod, offered: Vec<String>) -> Answer {
        let taken = self.take_candidate(pod);
        self.fleet.learn();
        match taken {
            Ok(Some(mut candidate)) => {
                let answer = self.answer(&mut candidate, offered);
                if let Answer::Accepted(nodes) = &answer
                    && let [only] = &nodes[..]
                {
                    self.set_aside(&mut candidate, only);
                }
                self.put_back(candidate);
                answer
            }
            Ok(None) => Answer::Accepted(self.steer(&PodFacts::of(pod), &offered)),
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
        let mut accepted =
            self.shortlist(&candidate.pod, rate(&line, candidate, &candidate.offered));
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

    /// A pod with no GPU goes where no GPU will miss its CPUs.
    fn steer(&mut self, pod: &PodFacts, offered: &[String]) -> Vec<String> {
        let accepted = self.shortlist(pod, self.rate_with_no_gpu(pod, offered));
        if let [only] = &accepted[..] {
            self.fleet.loads.expect(pod, only);
        }
        accepted
    }

    fn rate_with_no_gpu<'a>(&self, pod: &PodFacts, nodes: &'a [String]) -> Rated<'a> {
        let rated = nodes.iter().map(|name| {
            let room = self.fleet.nodes().get(name).map_or(0.0, Node::room);
            let fit = Fit::with_no_gpu(room);
            (Rating::of(pod, name, &fit, &self.fleet), name)
        });
        rated.collect()
    }

    fn shortlist(&self, pod: &PodFacts, rated: Rated) -> Vec<String> {
        match rated.iter().min() {
            Some((_, best)) if !pod.has_preferences && !self.fleet.loads.of(best).is_shunned => {
                vec![(*best).clone()]
            }
            _ => rated.into_iter().map(|(_, node)| node.clone()).collect(),
        }
    }

    /// Scores the nodes for a pod that has just been filtered. A score falls by one each time that the
    /// rank doubles, which is too little to outweigh one of the pod's own preferences.
    pub fn scores<'a>(&self, pod: &Pod, nodes: &'a [String]) -> Vec<(&'a String, u32)> {
        let mut rated = match self.candidates.get(&pod.uid().unwrap_or_default()) {
            Some(candidate) => rate(&Line::of(self), candidate, nodes),
            None => self.rate_with_no_gpu(&PodFacts::of(pod), nodes),
        };
        rated.sort();
        let ranked = rated.into_iter().zip(1_u32..);
        let scored = ranked.map(|((_, node), rank)| (node, MAX_SCORE.saturating_sub(rank.ilog2())));
        scored.collect()
    }
}

fn rate<'a>(line: &Line, candidate: &Candidate, nodes: &'a [String]) -> Rated<'a> {
    let rated = nodes.iter().filter_map(|node| {
        let fit = line.fit(candidate, node)?;
        Some((Rating::of(&candidate.pod, node, &fit, line.fleet), node))
    });
    rated.collect()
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
