//! Random jobs are submitted while the runner and the whole host are killed at random moments.
//!
//! The jobs write a trace of their own, and that is what tfgpu's records are checked against.

use crate::support::engines::isolated;
use crate::support::*;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, TestRunner};
use serde_json::Value;
use std::collections::BTreeSet;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

#[derive(Clone, Debug)]
struct Plan {
    jobs: usize,
    at_once: usize,
    retries: usize,
    /// How many of each job's attempts fail.
    failures: usize,
    /// `--after` or `--after-any`, and which earlier submission it names.
    after: Option<(&'static str, Index)>,
}

#[derive(Clone, Debug)]
enum Step {
    /// The next step does not wait for the submission, and so may cut it short.
    Submit(Plan),
    KillRunner,
    CutPower,
}

/// Each step comes with the milliseconds that pass after it.
fn steps(power_cuts: u32) -> impl Strategy<Value = Vec<(Step, u64)>> {
    let flag = prop::sample::select(&["--after", "--after-any"][..]);
    let after = prop::option::of((flag, any::<Index>()));
    let plan = (1..5_usize, 1..5_usize, 0..3_usize, 0..2_usize, after);
    let plan = plan.prop_map(|(jobs, at_once, retries, failures, after)| Plan {
        jobs,
        at_once,
        retries,
        failures,
        after,
    });
    let step = prop_oneof![
        6 => plan.prop_map(Step::Submit),
        5 => Just(Step::KillRunner),
        power_cuts => Just(Step::CutPower),
    ];
    prop::collection::vec((step, 0..60_u64), 20..30)
}

/// A host in namespaces of its own, with a new boot ID and an empty ledger. Dropping it cuts the power.
struct Boot(Background);

impl Boot {
    fn new(host: &Host) -> Self {
        let script = format!(
            "mount --mkdir -t tmpfs none state; cat /proc/sys/kernel/random/uuid >boot_id
             mount --bind boot_id /proc/sys/kernel/random/boot_id; {TFGPU} monitor & echo up; wait"
        );
        let mut unshare = host.program("unshare", "--pid --fork --mount-proc --kill-child sh -ec");
        let boot = unshare.arg(script).current_dir(host.path("")).start("");
        boot.wait_for_output();
        Self(boot)
    }

    fn first_pid(&self) -> String {
        let children = read(format!("/proc/{0}/task/{0}/children", self.0.pid()));
        children.trim().to_owned()
    }

    fn cut_power(self) {
        let first = format!("/proc/{}/root", self.first_pid());
        drop(self);
        until("all has ended", || std::fs::read_link(&first).is_err());
    }
}

struct Submitted {
    plan: Plan,
    awaited: Option<usize>,
    process: Background,
}

struct Trial {
    host: Host,
    boot: Option<Boot>,
    submitted: Vec<Submitted>,
    power_cuts: usize,
}

impl Trial {
    fn new(can_cut_power: bool) -> Self {
        let host = Host::new(2);
        host.configure_monitor("");
        Self {
            boot: can_cut_power.then(|| Boot::new(&host)),
            host,
            submitted: Vec::new(),
            power_cuts: 0,
        }
    }

    fn tfgpu(&self, words: &str) -> Command {
        let Some(boot) = &self.boot else {
            let mut tfgpu = self.host.tfgpu(words);
            tfgpu.current_dir(self.host.path(""));
            return tfgpu;
        };
        let enter = format!(
            "--mount --pid --wd --target {} {TFGPU} {words}",
            boot.first_pid()
        );
        self.host.program("nsenter", &enter)
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Submit(plan) => self.submit(plan),
            Step::KillRunner => self.host.kill_runner(),
            Step::CutPower => {
                self.boot.take().unwrap().cut_power();
                self.boot = Some(Boot::new(&self.host));
                self.power_cuts += 1;
            }
        }
    }

    fn submit(&mut self, plan: &Plan) {
        let Plan {
            jobs,
            at_once,
            retries,
            failures,
            ..
        } = plan;
        let number = self.submitted.len();
        let mut submit = self.tfgpu(&format!(
            "submit --name s{number} --fraction 0.5 --each n=1..{jobs} --at-once {at_once} --retry {retries}"
        ));
        let told = Vec::from_iter(
            (0..number).filter(|at| !self.submitted[*at].process.stdout().is_empty()),
        );
        let mut awaited = None;
        if let Some((flag, which)) = &plan.after
            && !told.is_empty()
        {
            let earlier = *which.get(&told);
            submit.arg(flag).arg(format!("s{earlier}"));
            awaited = Some(earlier);
        }
        let name = format!("s{number}:n={{n}}");
        let script = format!(
            "echo {name} start $TFGPU_LEASE >>trace; sleep 0.0{{n}}
             if [ $(grep -c '{name} start' trace) -gt {failures} ]; then end=ok; else end=failed; fi
             echo {name} $end $TFGPU_LEASE >>trace; [ $end = ok ]"
        );
        self.submitted.push(Submitted {
            plan: plan.clone(),
            awaited,
            process: submit.words("sh -c").arg(script).start(""),
        });
    }

    /// Returns the jobs once they have all ended.
    fn finish(&mut self) -> Vec<Value> {
        until("each submission is over", || {
            self.submitted
                .iter_mut()
                .all(|submitted| !submitted.process.is_running())
        });
        let jobs = || items(&json(&self.tfgpu("jobs --json").ok())).to_vec();
        until("each job has ended", || {
            jobs().iter().all(|job| job["state"] == "ended")
        });
        jobs()
    }
}

/// What has become of the submissions, by tfgpu's account and by the jobs' own.
struct Aftermath<'a> {
    trial: &'a Trial,
    jobs: Vec<Value>,
    trace: Vec<String>,
}

impl Aftermath<'_> {
    fn jobs_of(&self, submission: usize) -> Vec<&Value> {
        let prefix = format!("s{submission}:");
        let is_its = |job: &&Value| job["name"].as_str().unwrap().starts_with(&prefix);
        self.jobs.iter().filter(is_its).collect()
    }

    /// The numbers of the trace's lines that start like this.
    fn lines(&self, start: &str) -> Vec<usize> {
        (0..self.trace.len())
            .filter(|at| self.trace[*at].starts_with(start))
            .collect()
    }

    fn check(&self) {
        let different = BTreeSet::from_iter(&self.trace);
        assert_eq!(different.len(), self.trace.len(), "an attempt ran twice");
        for (number, submitted) in self.trial.submitted.iter().enumerate() {
            self.check_none_is_lost(number, submitted);
            for job in self.jobs_of(number) {
                self.check_attempts(job, &submitted.plan);
            }
            self.check_order(number, submitted);
        }
    }

    fn check_none_is_lost(&self, number: usize, submitted: &Submitted) {
        let jobs = self.jobs_of(number);
        let [told, complaint] = submitted.process.said();
        if told.is_empty() && jobs.is_empty() {
            assert!(self.trial.power_cuts > 0, "{complaint}");
            assert!(
                self.lines(&format!("s{number}:")).is_empty(),
                "s{number} ran with no record"
            );
            return;
        }
        assert_eq!(jobs.len(), submitted.plan.jobs);
        for (id, job) in told.lines().zip(jobs) {
            assert_eq!(job["id"], id);
        }
    }

    fn check_attempts(&self, job: &Value, plan: &Plan) {
        let count = |event| {
            self.lines(&format!("{} {event}", job["name"].as_str().unwrap()))
                .len()
        };
        let attempts = usize::try_from(job["attempts"].as_u64().unwrap()).unwrap();
        let most = 1 + plan.retries;
        assert!(count("start") <= attempts && attempts <= most, "{job}");
        // Only a power cut can come between an attempt's record and its command, or its end and that record.
        assert!(
            attempts <= count("failed") + 1 + self.trial.power_cuts,
            "{job}"
        );
        match job["outcome"].as_str().unwrap() {
            "ok" => assert!(count("ok") > 0, "{job}"),
            "failed" => assert!(count("failed") > 0 && attempts == most, "{job}"),
            "lost" => assert!(self.trial.power_cuts > 0 && attempts == most, "{job}"),
            "skipped" => assert_eq!(attempts, 0, "{job}"),
            other => panic!("{other}: {job}"),
        }
    }

    fn check_order(&self, number: usize, submitted: &Submitted) {
        let mut must_be_skipped = false;
        if let (Some(awaited), Some((flag, _))) = (submitted.awaited, &submitted.plan.after) {
            let has_failed = self
                .jobs_of(awaited)
                .iter()
                .any(|job| job["outcome"] != "ok");
            must_be_skipped = *flag == "--after" && has_failed;
            let awaiteds_last = self.lines(&format!("s{awaited}:")).pop();
            for line in self.lines(&format!("s{number}:")) {
                assert!(
                    Some(line) > awaiteds_last,
                    "s{number} ran before s{awaited} had ended"
                );
            }
        }
        for job in self.jobs_of(number) {
            assert_eq!(job["outcome"] == "skipped", must_be_skipped, "{job}");
        }
    }
}

/// `CRASH_CASES` asks for more cases than usual.
fn check_cases(usual_cases: u32, power_cuts: u32) {
    let cases = std::env::var("CRASH_CASES").map_or(usual_cases, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        // The timing differs from run to run, so a smaller case would seldom fail again.
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&steps(power_cuts), |steps| {
        let mut trial = Trial::new(power_cuts > 0);
        for (step, pause) in &steps {
            trial.take(step);
            sleep(Duration::from_millis(*pause));
        }
        let jobs = trial.finish();
        let lost = jobs.iter().filter(|job| job["outcome"] == "lost").count();
        println!(
            "{} jobs, {} power cuts, {lost} lost",
            jobs.len(),
            trial.power_cuts
        );
        let trace = trial.host.trace();
        Aftermath {
            trial: &trial,
            jobs,
            trace,
        }
        .check();
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_killed_runner_loses_no_job_repeats_none_and_starts_none_early() {
    check_cases(3, 0);
}

#[test]
#[ignore = "needs root"]
fn nor_does_a_power_cut() {
    isolated(|| check_cases(4, 2));
}
