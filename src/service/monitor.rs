//! Asks a server about one of its sessions, on a connection outside the pool.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, timeout};

use super::{Driver, Host};
use crate::engine::{Action, Activity, Answer, Ask, Engine, Target, TextRows};
use crate::failure::{Effect, Error, Reason};
use crate::lock::lock;

/// A balancer may send several logins to other servers first.
const MOST_LOGINS: usize = 8;
/// How long a line stays open with nothing to ask.
const LINGER: Duration = Duration::from_secs(5);

/// One line for each server behind the host's address, made when it is first needed.
pub(super) struct Monitor<D: Driver>(Mutex<HashMap<String, Arc<Line<D>>>>);

struct Line<D: Driver> {
    connection: tokio::sync::Mutex<Option<Plain<D>>>,
    last_answer: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    AtWork,
    NotAtWork,
    /// The server lives, and did not say.
    CannotTell,
    /// The server refused our login, or its pooler had no session free.
    TurnedAway,
    /// A cancel may have been sent, and may yet arrive.
    Unreachable,
}

/// A question, with all that a spawned task needs to ask it.
pub(super) struct Question<D: Driver> {
    pub host: Arc<Host<D>>,
    pub engine: Arc<dyn Engine>,
    pub target: Target,
    pub limit: Duration,
}

impl<D: Driver> Question<D> {
    pub async fn ask(&self, action: Action) -> Finding {
        let (line, started) = (self.host.monitor.line(&self.target), Instant::now());
        let asked = timeout(self.limit, self.ask_on(&line, action)).await;
        let has_answered = lock(&line.last_answer).is_some_and(|answered| answered > started);
        match asked {
            Ok(finding) => finding,
            Err(_) if action != Action::Look => Finding::Unreachable,
            // The line was busy with the questions of others.
            Err(_) if has_answered => Finding::CannotTell,
            Err(_) if self.engine.server().pooler.is_some() => {
                let login = timeout(self.limit / 4, self.host.connect()).await;
                if matches!(login, Ok(Ok(_))) { Finding::TurnedAway } else { Finding::Unreachable }
            }
            Err(_) => Finding::Unreachable,
        }
    }

    async fn ask_on(&self, line: &Arc<Line<D>>, action: Action) -> Finding {
        let mut held = line.connection.lock().await;
        let mut answered = None;
        if let Some(mut kept) = held.take() {
            // It may have gone silent with the rest.
            match timeout(self.limit / 3, self.act(&mut kept, action)).await {
                Ok(Ok(activity)) => answered = Some((activity, kept)),
                _ if action == Action::Look => {}
                _ => return Finding::Unreachable,
            }
        }
        let (activity, connection) = match answered {
            Some(answered) => answered,
            None => {
                let (seen, mut connection) = match self.reach_server().await {
                    Ok(reached) => reached,
                    Err(finding) => return finding,
                };
                tokio::spawn(close_when_idle(Arc::downgrade(line)));
                // Only the login that won acts, so that no second cancel is on its way.
                let acted = if action == Action::Look {
                    Ok(seen)
                } else {
                    self.act(&mut connection, action).await
                };
                let Ok(activity) = acted else { return Finding::Unreachable };
                (activity, connection)
            }
        };
        (*held, *lock(&line.last_answer)) = (Some(connection), Some(Instant::now()));
        match activity {
            Activity::AtWork => Finding::AtWork,
            Activity::NotAtWork => Finding::NotAtWork,
            Activity::CannotTell => Finding::CannotTell,
            Activity::Elsewhere => Finding::Unreachable,
        }
    }

    /// A login that is slow, perhaps to a frozen node, does not hold up the next.
    async fn reach_server(&self) -> Result<(Activity, Plain<D>), Finding> {
        let log_in = || async {
            let mut connection = Plain(self.host.connect().await?);
            Ok::<_, Error>((self.act(&mut connection, Action::Look).await?, connection))
        };
        let (mut logins, mut made) = (FuturesUnordered::new(), 0);
        loop {
            if made < MOST_LOGINS {
                made += 1;
                logins.push(log_in());
            }
            match timeout(self.limit / 12, logins.next()).await {
                Ok(None) => return Err(Finding::Unreachable),
                Ok(Some(Ok((Activity::Elsewhere, _)))) | Err(_) => {}
                Ok(Some(Ok(reached))) => return Ok(reached),
                Ok(Some(Err(error))) if is_sign_of_life(&error) => return Err(Finding::TurnedAway),
                Ok(Some(Err(_))) => {}
            }
        }
    }

    async fn act(&self, connection: &mut Plain<D>, action: Action) -> Result<Activity, Error> {
        match self.engine.act(connection, &self.target, action).await {
            // At least show that the server is there.
            Ok(Activity::CannotTell) => {
                D::ping(&mut connection.0).await.map(|()| Activity::CannotTell)
            }
            Err(error) if error.failure().effect == Effect::Undone => Ok(Activity::CannotTell),
            result => result,
        }
    }
}

/// A server that is full, shutting down in good order, or no longer takes our password.
fn is_sign_of_life(error: &Error) -> bool {
    let failure = error.failure();
    failure.effect == Effect::Undone || matches!(failure.reason, Reason::Other | Reason::Throttled)
}

async fn close_when_idle<D: Driver>(line: Weak<Line<D>>) {
    loop {
        sleep(LINGER).await;
        let Some(line) = line.upgrade() else { return };
        let mut held = line.connection.lock().await;
        if lock(&line.last_answer).is_none_or(|answered| answered.elapsed() >= LINGER) {
            if let Some(Plain(connection)) = held.take() {
                drop(held);
                timeout(LINGER, D::close(connection)).await.ok();
            }
            return;
        }
    }
}

impl<D: Driver> Monitor<D> {
    fn line(&self, target: &Target) -> Arc<Line<D>> {
        let server = if let Target::Session(id) = target { id.server.as_str() } else { "" };
        let mut lines = lock(&self.0);
        lines.retain(|_, line| Arc::strong_count(line) + Arc::weak_count(line) > 1);
        let new = || Arc::new(Line { connection: None.into(), last_answer: Mutex::default() });
        lines.entry(server.to_owned()).or_insert_with(new).clone()
    }
}

impl<D: Driver> Default for Monitor<D> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// The driver's connection, with none of our guards.
struct Plain<D: Driver>(D::Connection);

impl<D: Driver> Ask for Plain<D> {
    fn ask<'a>(&'a mut self, sql: &'a str) -> Answer<'a, TextRows> {
        Box::pin(D::batch(&mut self.0, sql))
    }

    fn ask_prepared<'a>(&'a mut self, sql: &'a str) -> Answer<'a, Option<TextRows>> {
        Box::pin(D::batch_prepared(&mut self.0, sql))
    }
}
