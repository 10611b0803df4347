//! One call's memory between attempts, and the steps around [`decide`] that have effects.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::decide::{Facts, Offer, decide};
use super::{Config, Doubt, RetryEvent, Verdict, Wait, built_in, given_up};
use crate::telemetry::{self, Labels};
use crate::{Effect, Failure, Outcome, Rule, Settings, Stop};

/// Keeps memory flat however large a rule's count is.
const FAILURES_KEPT: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    /// Live settings as they were when the call began.
    snapshot: Option<Arc<Settings>>,
    deadline: Option<Instant>,
    /// Made at the first failure.
    history: Option<Box<History>>,
}

#[derive(Clone, Debug)]
pub(crate) struct History {
    pub failures: Vec<Failure>,
    pub attempts: u32,
    pub stop: Option<Stop>,
    /// Some attempt may have been applied.
    pub in_doubt: bool,
    pub(super) last_wait: Duration,
    pub(super) rng: fastrand::Rng,
    last_failure: Option<Failure>,
    written_offers: u32,
    conflicts: u32,
    outages: u32,
    first_failure_at: Instant,
}

impl Session {
    #[inline]
    pub fn start(config: &Config) -> Self {
        if let Some(budget) = &config.budget {
            budget.deposit();
        }
        Self {
            snapshot: config.live.as_ref().map(|live| live.current()),
            deadline: config.deadline.and_then(|limit| Instant::now().checked_add(limit)),
            history: None,
        }
    }

    /// Brings the deadline forward to `limit` from now, if it is later.
    pub(super) fn limit_time(&mut self, limit: Duration) {
        self.deadline = self.deadline.into_iter().chain(Instant::now().checked_add(limit)).min();
    }

    pub fn settings<'a>(&'a self, config: &'a Config) -> Option<&'a Settings> {
        self.snapshot.as_deref().or(config.fixed.as_deref())
    }

    /// Whether some attempt may have been applied.
    pub fn is_in_doubt(&self) -> bool {
        self.history().is_some_and(|history| history.in_doubt)
    }

    pub fn history(&self) -> Option<&History> {
        self.history.as_deref()
    }

    /// Applies the statement rules. `queued` says that a gate will order the next attempt.
    pub fn failed(
        &mut self,
        config: &Config,
        facts: &Facts,
        keyword: Option<&str>,
        queued: bool,
        labels: Labels<'_>,
    ) -> Verdict {
        let offer = self.offer(config, facts, keyword, queued);
        self.conclude(config, facts, offer, labels)
    }

    /// What [`failed`](Self::failed) would decide, with no effect on the budget or the logs.
    pub(super) fn preview(
        config: &Config,
        facts: &Facts,
        keyword: Option<&str>,
    ) -> Result<Duration, Stop> {
        let mut session = Self::start(&Config { budget: None, ..config.clone() });
        decide(facts, session.offer(config, facts, keyword, false))
    }

    fn offer(
        &mut self,
        config: &Config,
        facts: &Facts,
        keyword: Option<&str>,
        queued: bool,
    ) -> Option<Offer> {
        let failure = facts.failure?;
        let rules = self.settings(config).map(Settings::rules).cloned().unwrap_or_default();
        let history = self.history_mut();
        let mut offer = match rules.find(&failure, keyword) {
            Some(rule) => history.written_offer(rule),
            None if rules.keeps_built_in() => history.built_in_offer(&failure, queued)?,
            None => return None,
        };
        offer.time_left = offer.time_left.into_iter().chain(self.time_left()).min();
        Some(offer)
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(super) fn conclude(
        &mut self,
        config: &Config,
        facts: &Facts,
        offer: Option<Offer>,
        labels: Labels<'_>,
    ) -> Verdict {
        let in_doubt = facts.may_be_applied();
        let history = self.history_mut();
        history.record(facts.failure, in_doubt);
        let maximum = offer.map(|offer| {
            history
                .attempts
                .saturating_add(offer.retries_allowed.saturating_sub(offer.retries_made))
        });
        let retry = match decide(facts, offer).and_then(|wait| history.clear(config, wait)) {
            Ok(duration) => {
                history.last_wait = duration;
                telemetry::retry(labels, history.attempts, maximum, facts.failure, duration);
                let ready_by = offer.and_then(|offer| Instant::now().checked_add(offer.time_left?));
                Some(Wait { duration, ready_by })
            }
            Err(stop) => {
                history.stopped(config, stop, maximum, labels);
                None
            }
        };
        let doubt = match facts.failure.map(|failure| failure.effect) {
            _ if !in_doubt => Doubt::None,
            Some(Effect::Unknown) => Doubt::Stated,
            _ => Doubt::Unstated,
        };
        Verdict { retry, doubt }
    }

    /// The retry that was decided will not be made after all.
    pub fn abandoned(&mut self, config: &Config, stop: Stop, labels: Labels<'_>) {
        self.history_mut().stopped(config, stop, None, labels);
    }

    pub(super) fn history_mut(&mut self) -> &mut History {
        self.history.get_or_insert_with(|| {
            Box::new(History {
                failures: Vec::new(),
                attempts: 0,
                stop: None,
                in_doubt: false,
                last_wait: Duration::ZERO,
                rng: fastrand::Rng::new(),
                last_failure: None,
                written_offers: 0,
                conflicts: 0,
                outages: 0,
                first_failure_at: Instant::now(),
            })
        })
    }
}

impl History {
    /// As in the JDBC driver, one count runs across all the written rules.
    fn written_offer(&mut self, rule: &Rule) -> Offer {
        let retries_made = next(&mut self.written_offers);
        Offer {
            retries_made,
            retries_allowed: rule.retries(),
            wait: rule.backoff().wait(retries_made, self.last_wait, &mut self.rng),
            time_left: None,
        }
    }

    /// Conflicts and outages count apart, so that a busy call can still ride out a restart.
    fn built_in_offer(&mut self, failure: &Failure, queued: bool) -> Option<Offer> {
        /// Past this the rival is likely in another process, where the gate cannot see it.
        const RETRIES_WITHOUT_SLEEP: u32 = 10;

        let (retries_allowed, backoff) = built_in::schedule(failure)?;
        let retries_made = next(if failure.reason.is_conflict() {
            &mut self.conflicts
        } else {
            &mut self.outages
        });
        let wait = match retries_made.checked_sub(if queued { RETRIES_WITHOUT_SLEEP } else { 0 }) {
            Some(sleeps) => {
                failure.server_wait() + backoff.wait(sleeps, self.last_wait, &mut self.rng)
            }
            None => Duration::ZERO,
        };
        let time_left = Some(built_in::TIME_LIMIT.saturating_sub(self.first_failure_at.elapsed()));
        Some(Offer { retries_made, retries_allowed, wait, time_left })
    }

    fn record(&mut self, failure: Option<Failure>, in_doubt: bool) {
        self.attempts = self.attempts.saturating_add(1);
        self.in_doubt |= in_doubt;
        self.last_failure = failure;
        if self.failures.len() < FAILURES_KEPT {
            self.failures.extend(failure);
        }
    }

    /// The budget and the user's hook have the last word.
    fn clear(&self, config: &Config, wait: Duration) -> Result<Duration, Stop> {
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

    fn stopped(&mut self, config: &Config, stop: Stop, maximum: Option<u32>, labels: Labels<'_>) {
        self.stop = Some(stop);
        // A layer above may have a rule for what this one never took up.
        if self.attempts > 1 || !matches!(stop, Stop::NoRule | Stop::Unclassified) {
            given_up::mark(config);
        }
        let outcome = if self.in_doubt || stop == Stop::WroteElsewhere {
            Outcome::Unknown
        } else {
            Outcome::NotApplied
        };
        telemetry::stop(labels, self.attempts, maximum, self.last_failure, stop, outcome);
    }
}

/// Gives the count so far, and adds one.
fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, count.saturating_add(1))
}
