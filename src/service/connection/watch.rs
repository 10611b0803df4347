//! Tells a slow statement from a silent connection, by asking the server on another one.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::future::{Either, select};
use futures::task::AtomicWaker;
use tokio::time::{Instant, sleep_until};

use crate::attempt::until;
use crate::engine::{Action, Engine, SessionId, Target};
use crate::service::monitor::{Finding, Question};
use crate::service::{Driver, Host};

/// While we are turned away, a slow statement looks the same as a silent one. This many silence
/// timeouts are, by default, PgBouncer's own limit on a wait.
const PATIENCE_WHILE_TURNED_AWAY: u32 = 15;

pub(super) enum Waited<T> {
    Answered(T),
    TimedOut,
    Silent,
}

pub(super) struct Watch<'a, D: Driver> {
    pub host: &'a Arc<Host<D>>,
    pub engine: &'a Arc<dyn Engine>,
    pub session: Option<&'a SessionId>,
    pub silence: Option<Duration>,
}

impl<D: Driver> Watch<'_, D> {
    pub async fn wait<T>(
        self,
        sql: &str,
        limit: Option<Duration>,
        mut reply: Pin<&mut (impl Future<Output = T> + Send)>,
    ) -> Waited<T> {
        let (started, silence) =
            (Instant::now(), self.silence.filter(|_| !self.engine.server().is_embedded));
        let deadline = limit.and_then(|limit| started.checked_add(limit));
        let first_look = silence.and_then(|silence| started.checked_add(silence / 4));
        if let Some(answer) =
            until(deadline.into_iter().chain(first_look).min(), reply.as_mut()).await
        {
            return Waited::Answered(answer);
        }
        match silence {
            Some(silence) if deadline.is_none_or(|deadline| deadline > Instant::now()) => {
                let watched = self.watch(sql, started, silence, reply);
                Box::pin(until(deadline, watched)).await.unwrap_or(Waited::TimedOut)
            }
            _ => Waited::TimedOut,
        }
    }

    async fn watch<T>(
        self,
        sql: &str,
        started: Instant,
        silence: Duration,
        mut reply: Pin<&mut (dyn Future<Output = T> + Send + '_)>,
    ) -> Waited<T> {
        let progress = Arc::new(Progress::default());
        let waker = Waker::from(progress.clone());
        let reply = poll_fn(|cx| {
            progress.task.register(cx.waker());
            reply.as_mut().poll(&mut Context::from_waker(&waker))
        });
        match select(reply, pin!(self.silence(sql, started, silence, &progress))).await {
            Either::Left((answer, _)) => Waited::Answered(answer),
            Either::Right(_) => Waited::Silent,
        }
    }

    /// Ends once nothing has arrived, and the session has not been seen at work, for a while.
    async fn silence(&self, sql: &str, started: Instant, silence: Duration, progress: &Progress) {
        let longest = silence.saturating_mul(PATIENCE_WHILE_TURNED_AWAY);
        let (mut missed_since, mut turned_away_since) = (None, None);
        loop {
            let (asked, question) = (Instant::now(), self.question(sql, started, silence));
            // In a task, because the caller may stop polling while it holds the monitor's line.
            let finding = tokio::spawn(async move { question.ask(Action::Look).await }).await;
            let finding = finding.ok().filter(|_| !progress.was_made.swap(false, Relaxed));
            let is_missed = matches!(finding, Some(Finding::NotAtWork | Finding::Unreachable));
            missed_since = missed_since.or(Some(asked)).filter(|_| is_missed);
            turned_away_since =
                turned_away_since.or(Some(asked)).filter(|_| finding == Some(Finding::TurnedAway));
            // One answer of "not at work" may only mean that the reply is on its way.
            let is_repeated = missed_since != Some(asked) || finding == Some(Finding::Unreachable);
            if (is_repeated && missed_since.is_some_and(|since| since.elapsed() >= silence / 2))
                || turned_away_since.is_some_and(|since| since.elapsed() >= longest)
            {
                return;
            }
            sleep_until(asked + silence / 4).await;
        }
    }

    fn question(&self, sql: &str, started: Instant, silence: Duration) -> Question<D> {
        let by_statement =
            || Target::Statement { start: sql.chars().take(100).collect(), age: started.elapsed() };
        let target = self.session.cloned().map_or_else(by_statement, Target::Session);
        Question {
            host: self.host.clone(),
            engine: self.engine.clone(),
            target,
            limit: silence / 4 * 3,
        }
    }
}

/// The driver's future is woken when bytes move.
#[derive(Default)]
struct Progress {
    was_made: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Progress {
    fn wake(self: Arc<Self>) {
        self.was_made.store(true, Relaxed);
        self.task.wake();
    }
}
