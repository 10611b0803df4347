//! One call's memory between attempts, and the steps around [`decide`] that have effects.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::decide::{Facts, RuleMatch, decide};
use super::{Verdict, Wait, built_in};
use crate::attempt::after;
use crate::config::{Config, RetryEvent};
use crate::failure::{Failure, Observed, Outcome, Report, Stop};
use crate::rules::{Rule, Settings};
use crate::telemetry::{self, Labels};

/// Keeps memory flat however large a rule's count is.
const FAILURES_KEPT: usize = 256;

#[derive(Clone, Debug, Default)]
pub(super) struct CallState {
    /// Live settings as they were when the call began.
    snapshot: Option<Arc<Settings>>,
    pub deadline: Option<Instant>,
    /// Made at the first failure.
    history: Option<Box<History>>,
}

#[derive(Clone, Debug)]
pub(super) struct History {
    pub attempts: u32,
    pub last_wait: Duration,
    pub rng: fastrand::Rng,
    failures: Vec<Failure>,
    last_failure: Option<Failure>,
    stop: Option<Stop>,
    /// Over all attempts.
    outcome: Outcome,
    key_unread: bool,
    written_retries: u32,
    conflicts: u32,
    outages: u32,
    broken_connections: u32,
    first_failure_at: Instant,
}

impl CallState {
    #[inline]
    pub fn start(config: &Config) -> Self {
        if let Some(budget) = &config.budget {
            budget.deposit();
        }
        Self::unpaid(config)
    }

    /// [`start`](Self::start), with no effect on the budget.
    #[inline]
    pub fn unpaid(config: &Config) -> Self {
        let snapshot = config.live.as_ref().map(|live| live.current());
        Self { snapshot, deadline: config.deadline.and_then(after), history: None }
    }

    /// Brings the deadline forward to `limit` from now, if it is later.
    pub fn limit_time(&mut self, limit: Duration) {
        self.deadline = self.deadline.into_iter().chain(after(limit)).min();
    }

    #[inline]
    pub fn settings<'a>(&'a self, config: &'a Config) -> Option<&'a Settings> {
        self.snapshot.as_deref().or(config.fixed.as_deref())
    }

    pub fn has_failed(&self) -> bool {
        self.history.is_some()
    }

    pub fn outcome(&self) -> Outcome {
        self.history.as_ref().map_or(Outcome::NotApplied, |history| history.outcome)
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Finds the statement rule for `failure`, and counts its use.
    pub fn match_rule(
        &mut self,
        config: &Config,
        failure: Failure,
        keyword: Option<&str>,
        observed: &Observed,
    ) -> Option<RuleMatch> {
        let rules = self.settings(config).map(Settings::rules).cloned().unwrap_or_default();
        let history = self.history_mut();
        let mut rule = match rules.find(&failure, keyword) {
            Some(rule) => history.written(rule),
            None if rules.keeps_built_in() => history.built_in(&failure, observed)?,
            None => return None,
        };
        rule.time_left = rule.time_left.into_iter().chain(self.time_left()).min();
        Some(rule)
    }

    pub fn conclude(
        &mut self,
        config: &Config,
        facts: &Facts,
        rule: Option<RuleMatch>,
        labels: Labels<'_>,
    ) -> Verdict {
        let history = self.history_mut();
        history.record(facts);
        let retries_left = rule.map(|rule| rule.retries_allowed.saturating_sub(rule.retries_made));
        let maximum = retries_left.map(|left| history.attempts.saturating_add(left));
        let decided = decide(facts, rule);
        let retry = match decided.and_then(|wait| history.ask_budget_and_hook(config, wait)) {
            Ok(duration) => {
                history.last_wait = duration;
                telemetry::retry(labels, history.attempts, maximum, facts.failure, duration);
                Some(Wait { duration, ready_by: rule.and_then(|rule| after(rule.time_left?)) })
            }
            Err(stop) => {
                history.stopped(stop, maximum, labels);
                None
            }
        };
        let effect = facts.failure.map(|failure| failure.effect);
        Verdict { retry, outcome: facts.outcome(), effect }
    }

    pub fn abandoned(&mut self, stop: Stop, labels: Labels<'_>) {
        self.history_mut().stopped(stop, None, labels);
    }

    /// False where a layer above may have a rule for what this one never took up.
    pub fn binds_outer_layers(&self) -> bool {
        self.history.as_ref().is_some_and(|history| {
            history.attempts > 1 || !matches!(history.stop, Some(Stop::NoRule | Stop::Unclassified))
        })
    }

    pub fn last_failure(&self) -> Option<Failure> {
        self.history.as_ref()?.last_failure
    }

    pub fn report(&self) -> Report {
        let history = self.history.as_deref();
        Report {
            outcome: self.outcome(),
            attempts: history.map_or(0, |history| history.attempts),
            failures: history.map(|history| history.failures.clone()).unwrap_or_default(),
            stop: history.and_then(|history| history.stop),
            is_final: self.binds_outer_layers(),
        }
    }

    pub fn history_mut(&mut self) -> &mut History {
        self.history.get_or_insert_with(|| {
            Box::new(History {
                attempts: 0,
                last_wait: Duration::ZERO,
                rng: fastrand::Rng::new(),
                failures: Vec::new(),
                last_failure: None,
                stop: None,
                outcome: Outcome::NotApplied,
                key_unread: false,
                written_retries: 0,
                conflicts: 0,
                outages: 0,
                broken_connections: 0,
                first_failure_at: Instant::now(),
            })
        })
    }
}

impl History {
    /// As in the JDBC driver, one count runs across all the written rules.
    fn written(&mut self, rule: &Rule) -> RuleMatch {
        let retries_made = next(&mut self.written_retries);
        RuleMatch {
            retries_made,
            retries_allowed: rule.retries(),
            keeps_breaking_connections: false,
            wait: rule.backoff().wait(retries_made, self.last_wait, &mut self.rng),
            time_left: None,
        }
    }

    /// Conflicts and outages count apart, so that a busy call can still ride out a restart.
    fn built_in(&mut self, failure: &Failure, observed: &Observed) -> Option<RuleMatch> {
        let (retries_allowed, backoff) = built_in::schedule(failure, observed.no_wait)?;
        let is_conflict = failure.reason.is_conflict();
        let retries_made = next(if is_conflict { &mut self.conflicts } else { &mut self.outages });
        self.broken_connections =
            if observed.broke_connection { self.broken_connections + 1 } else { 0 };
        let without_sleep = if observed.queued { built_in::RETRIES_WITHOUT_SLEEP } else { 0 };
        let wait = retries_made.checked_sub(without_sleep).map_or(Duration::ZERO, |sleeps| {
            failure.server_wait() + backoff.wait(sleeps, self.last_wait, &mut self.rng)
        });
        Some(RuleMatch {
            retries_made,
            retries_allowed,
            keeps_breaking_connections: self.broken_connections
                >= built_in::MOST_BROKEN_CONNECTIONS,
            wait,
            time_left: Some(built_in::TIME_LIMIT.saturating_sub(self.first_failure_at.elapsed())),
        })
    }

    fn record(&mut self, facts: &Facts) {
        self.attempts = self.attempts.saturating_add(1);
        let elsewhere = if facts.wrote_elsewhere { Outcome::Unknown } else { Outcome::NotApplied };
        self.outcome = self.outcome.max(facts.outcome()).max(elsewhere);
        (self.last_failure, self.key_unread) = (facts.failure, facts.key_unread);
        if self.failures.len() < FAILURES_KEPT {
            self.failures.extend(facts.failure);
        }
    }

    fn ask_budget_and_hook(&self, config: &Config, wait: Duration) -> Result<Duration, Stop> {
        let failure = self.last_failure.ok_or(Stop::Unclassified)?;
        if let Some(budget) = config.budget.as_ref().filter(|_| failure.reason.is_outage()) {
            let granted = budget.withdraw();
            telemetry::budget(granted);
            if !granted {
                return Err(Stop::Budget);
            }
        }
        let event = RetryEvent { retry: self.attempts, wait, failure, failures: &self.failures };
        match &config.on_retry {
            Some(hook) if hook(&event).is_break() => Err(Stop::Cancelled),
            _ => Ok(wait),
        }
    }

    fn stopped(&mut self, stop: Stop, maximum: Option<u32>, labels: Labels<'_>) {
        self.stop = Some(stop);
        if self.key_unread {
            self.outcome = Outcome::Unknown;
        }
        telemetry::stop(labels, self.attempts, maximum, self.last_failure, stop, self.outcome);
    }
}

/// Gives the count so far, and adds one.
fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, count.saturating_add(1))
}
