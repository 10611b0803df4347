//! What is remembered of each place in the code that runs a transaction.
//!
//! A first attempt never waits here. Only a call that has lost a conflict queues, with the site's
//! other losers.

use std::collections::HashMap;
use std::panic::Location;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use futures::future::select;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::limit::Limit;
use crate::failure::{Error, Failure, Reason};
use crate::lock::lock;
use crate::service::Queue;

/// How long nothing may get in before one more is let in anyway.
const STALL: Duration = Duration::from_millis(100);

/// How long a site keeps its lock waits short after a deadlock. It doubles while they come back.
const FIRST_CAUTION: Duration = Duration::from_secs(10);
const LONGEST_CAUTION: Duration = Duration::from_secs(640);

pub(in crate::db) struct Sites {
    is_enabled: bool,
    sites: RwLock<HashMap<&'static Location<'static>, Arc<Site>>>,
}

impl Sites {
    pub fn new(is_enabled: bool) -> Self {
        Self { is_enabled, sites: RwLock::default() }
    }

    pub fn get(&self, location: &'static Location<'static>) -> Arc<Site> {
        let known =
            self.sites.read().unwrap_or_else(PoisonError::into_inner).get(location).cloned();
        known.unwrap_or_else(|| {
            let mut sites = self.sites.write().unwrap_or_else(PoisonError::into_inner);
            sites.entry(location).or_insert_with(|| Arc::new(Site::new(self.is_enabled))).clone()
        })
    }

    pub fn queued(&self) -> usize {
        let sites = self.sites.read().unwrap_or_else(PoisonError::into_inner);
        sites.values().map(|site| site.losers.waiting()).sum()
    }
}

pub(in crate::db) struct Site {
    is_enabled: bool,
    losers: Queue,
    limit: Mutex<Limit>,
    /// Held by the one waiter that watches for a stall, so that the others need no timer.
    watch: tokio::sync::Mutex<()>,
    has_met_deadlock: AtomicBool,
    on_deadlock: Notify,
    /// When lock waits were last shortened, and for how long.
    caution: Mutex<Option<(Instant, Duration)>>,
    last_only_read: AtomicBool,
}

/// Leave for one rerun.
pub(in crate::db) struct Permit<'a>(&'a Site);

impl Site {
    fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            losers: Queue::new(Limit::default().get()),
            limit: Mutex::default(),
            watch: tokio::sync::Mutex::default(),
            has_met_deadlock: false.into(),
            on_deadlock: Notify::new(),
            caution: Mutex::default(),
            last_only_read: false.into(),
        }
    }

    /// Whether the site's last transaction sent only plain reads. Then this one may need no id.
    pub fn last_only_read(&self) -> bool {
        self.last_only_read.load(Relaxed)
    }

    pub fn set_last_only_read(&self, only_read: bool) {
        self.last_only_read.store(only_read, Relaxed);
    }

    /// Whether a rerun after `failure` can leave the waiting to the queue. A lock's holder is still
    /// running, and may not be ours.
    pub fn orders(&self, failure: Failure) -> bool {
        self.is_enabled && matches!(failure.reason, Reason::Deadlock | Reason::Serialization)
    }

    pub async fn wait_turn(
        &self,
        call_began: Instant,
        limit: Duration,
    ) -> Result<Option<Permit<'_>>, Error> {
        if !self.is_enabled {
            return Ok(None);
        }
        if !self.losers.try_enter() {
            let (turn, stalls) = (pin!(self.losers.enter(call_began)), pin!(self.break_stalls()));
            if timeout(limit, select(turn, stalls)).await.is_err() {
                return Err(Error::unavailable(
                    "a transaction waited too long behind others that conflict",
                ));
            }
        }
        Ok(Some(Permit(self)))
    }

    /// Bodies may wait for one another, and one may be very slow. Neither may hold the rest for good.
    async fn break_stalls(&self) {
        let _watching = self.watch.lock().await;
        loop {
            sleep_until(self.losers.break_stall(STALL)).await;
        }
    }

    pub fn met_deadlock(&self) {
        let mut caution = lock(&self.caution);
        let length = match *caution {
            Some((since, length)) if since.elapsed() < length => return,
            Some((since, length)) if since.elapsed() < length * 2 => {
                (length * 2).min(LONGEST_CAUTION)
            }
            _ => FIRST_CAUTION,
        };
        *caution = Some((Instant::now(), length));
        self.has_met_deadlock.store(self.is_enabled, Relaxed);
        drop(caution);
        self.on_deadlock.notify_waiters();
    }

    /// For a statement of a run that began with no lock timeout: ends when one would have fired,
    /// had the run known of the deadlock. Each such run could otherwise hold the rest up for a second.
    pub async fn late_lock_timeout(&self) {
        loop {
            let met = self.on_deadlock.notified();
            match self.lock_timeout(0) {
                Some(limit) => return sleep(limit).await,
                None => met.await,
            }
        }
    }

    /// A lock timeout that breaks a deadlock long before the server would look for one. It grows
    /// each time that it has ended this call's run, and then goes, so that an honest wait can finish.
    pub fn lock_timeout(&self, times_hit: u32) -> Option<Duration> {
        const SHORTEST_MILLIS: u64 = 5;
        const HITS_ALLOWED: u32 = 9;
        let is_cautious = self.has_met_deadlock.load(Relaxed)
            && lock(&self.caution).is_some_and(|(since, length)| since.elapsed() < length);
        (is_cautious && times_hit < HITS_ALLOWED).then(|| {
            let millis = SHORTEST_MILLIS << times_hit.saturating_sub(2);
            // Two that wait for each other should not both give up.
            Duration::from_millis(fastrand::u64(millis..millis * 3 / 2))
        })
    }
}

impl Permit<'_> {
    pub fn finish(self, failure: Option<Failure>) {
        let mut limit = lock(&self.0.limit);
        match failure {
            Some(failure) if failure.reason.is_conflict() => {
                limit.conflicted(self.0.losers.inside())
            }
            Some(_) => {}
            None => limit.passed(),
        }
        self.0.losers.set_limit(limit.get());
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.losers.leave();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;
    use crate::failure::Effect;

    const LIMIT: Duration = Duration::from_secs(30);

    async fn rerun(site: &Site, reason: Option<Reason>) {
        let permit = site.wait_turn(Instant::now(), LIMIT).await.unwrap().unwrap();
        permit.finish(reason.map(|reason| Failure::new(reason, Effect::Undone)));
    }

    /// How many could run at once.
    fn width(site: &Site) -> usize {
        let permits: Vec<_> =
            (0..100).filter_map(|_| site.wait_turn(Instant::now(), LIMIT).now_or_never()).collect();
        permits.len()
    }

    async fn narrowed() -> Site {
        let site = Site::new(true);
        assert_eq!(width(&site), 100);
        rerun(&site, Some(Reason::Serialization)).await;
        assert_eq!(width(&site), 1);
        site
    }

    #[tokio::test(start_paused = true)]
    async fn the_queue_opens_again_when_conflicts_end() {
        let site = narrowed().await;
        for _ in 0..100 {
            rerun(&site, None).await;
        }
        assert_eq!(width(&site), 100);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_ends_at_its_limit_or_when_the_queue_stalls() {
        let site = narrowed().await;
        let _never_finishes = site.wait_turn(Instant::now(), LIMIT).await.unwrap();
        assert!(site.wait_turn(Instant::now(), STALL / 2).await.is_err());
        let started = Instant::now();
        site.wait_turn(started, LIMIT).await.unwrap();
        assert_eq!(started.elapsed(), STALL);
    }

    #[tokio::test(start_paused = true)]
    async fn lock_waits_are_short_for_a_while_after_a_deadlock_and_longer_if_it_returns() {
        let (site, off) = (Site::new(true), Site::new(false));
        off.met_deadlock();
        assert_eq!((site.lock_timeout(0), off.lock_timeout(0)), (None, None));
        for length in [FIRST_CAUTION, FIRST_CAUTION * 2] {
            site.met_deadlock();
            advance(length - STALL).await;
            assert!(site.lock_timeout(0) < site.lock_timeout(5) && site.lock_timeout(20).is_none());
            advance(STALL).await;
            assert_eq!(site.lock_timeout(0), None);
        }
    }
}
