//! Makes a connection fit for its next borrower, or ends its session on the server.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::{Connection, Fitness, Sent, State};
use crate::engine::{Action, Cleaned, Cleaning, Residue, Target, value};
use crate::failure::{Effect, Error};
use crate::service::Driver;
use crate::service::monitor::{Finding, Question};

/// Most statements end sooner than a cancel would arrive.
const GRACE: Duration = Duration::from_millis(10);
/// How long a reply may take to arrive once the server has finished.
const REPLY_IN_FLIGHT: Duration = Duration::from_millis(500);
const QUESTION_LIMIT: Duration = Duration::from_secs(3);
/// After this, a statement that cannot be stopped loses its socket.
const LONGEST_STOP: Duration = Duration::from_secs(30);

impl<D: Driver> Connection<D> {
    pub(in crate::service) fn is_clean(&self) -> bool {
        self.state == State::Autocommit && self.residue == Residue::None
    }

    pub(in crate::service) fn is_lost(&self) -> bool {
        matches!(self.state, State::Lost(_))
    }

    /// Rolls back what is open, and removes what the borrower left on the session.
    pub(crate) async fn clean(&mut self) {
        self.rollback().await;
        if self.state != State::Autocommit
            || self.residue == Residue::None
            || self.fitness != Fitness::Fit
        {
            return;
        }
        let mut baseline = self.baseline.clone();
        let cleaning = Cleaning {
            residue: self.residue,
            may_reset: !self.is_borrowed(),
            has_own_settings: std::mem::take(&mut self.has_own_settings),
            baseline: baseline.as_mut(),
        };
        let is_clean = match self.engine().clean(self, cleaning).await {
            Ok(Cleaned::Reset) => self.run_hook().await.is_ok(),
            cleaned => matches!(cleaned, Ok(Cleaned::Restored)),
        };
        self.baseline = baseline;
        if is_clean { self.residue = Residue::None } else { self.retire() }
    }

    /// Stops a request that nobody waits for, and then cleans.
    pub(in crate::service) async fn recover(&mut self) {
        if let State::Unanswered(sent) = self.state
            && D::SURVIVES_DROP
            && self.stop(sent).await
            && matches!(timeout(QUESTION_LIMIT, self.catch_up()).await, Ok(true))
        {
            self.state =
                if sent == Sent::InAutocommit { State::Autocommit } else { State::InTransaction };
            self.give_up_undoing();
        }
        self.clean().await;
    }

    /// Says whether the reply came, with no cancel still on its way.
    async fn stop(&mut self, sent: Sent) -> bool {
        // A COMMIT is never cancelled: it may be waiting for a standby.
        let question = self.question().filter(|_| sent != Sent::Commit);
        let longest = match (sent, &question, self.server().pooler) {
            (Sent::Commit, ..) => REPLY_IN_FLIGHT,
            // A pooler closes the server's connection when we close ours.
            (_, None, Some(_)) => GRACE * 2,
            _ => LONGEST_STOP,
        };
        let interrupt = self.interrupt.clone().filter(|_| sent != Sent::Commit);
        let (started, mut pause, mut idle_since) = (Instant::now(), GRACE, None);
        interrupt.iter().for_each(|flag| flag.store(true, SeqCst));
        // While rows keep coming, a driver's ping may never yield, and no timer would fire.
        let mut cancels_first = std::mem::take(&mut self.is_reading) && question.is_some();
        let mut reply = pin!(D::ping(self.link.driver()));
        loop {
            if !std::mem::take(&mut cancels_first)
                && let Ok(answer) = timeout(pause, reply.as_mut()).await
            {
                interrupt.iter().for_each(|flag| flag.store(false, SeqCst));
                return is_answer(&answer);
            }
            let finding = match &question {
                Some(question) => question.ask(Action::Cancel).await,
                None => Finding::CannotTell,
            };
            idle_since =
                idle_since.or(Some(Instant::now())).filter(|_| finding == Finding::NotAtWork);
            let is_silent = idle_since.is_some_and(|since| since.elapsed() >= REPLY_IN_FLIGHT);
            if is_silent || finding == Finding::Unreachable || started.elapsed() >= longest {
                self.fitness = self.fitness.max(Fitness::Lost);
                return false;
            }
            pause = (pause * 4).min(REPLY_IN_FLIGHT / 2);
        }
    }

    /// Proves that no part of an old reply is left to read.
    async fn catch_up(&mut self) -> bool {
        let driver = self.link.driver();
        // The first ping may have stopped at the old reply's error.
        let pinged = D::ping(driver).await;
        if !is_answer(&pinged) || (pinged.is_err() && D::ping(driver).await.is_err()) {
            return false;
        }
        let mark = fastrand::u32(..).to_string();
        match D::batch(driver, &format!("SELECT '{mark}'")).await {
            Ok(rows) => value(&rows, 0) == Some(&mark),
            Err(error) => self.engine.is_aborted(error.failure()),
        }
    }

    fn question(&self) -> Option<Question<D>> {
        let target = Target::Session(self.session.clone()?);
        Some(Question {
            host: self.host.clone(),
            engine: self.engine(),
            target,
            limit: QUESTION_LIMIT,
        })
    }

    /// A proxy or a NAT may have closed only our side, and the server would then keep the session's
    /// locks. The wait lets a server that does know, or a COMMIT that is on its way, finish first.
    pub(in crate::service) fn end_orphan_later(&self, runtime: &Handle) {
        let (State::Lost(sent), Some(question), Some(silence)) =
            (self.state, self.question(), self.patience.silence)
        else {
            return;
        };
        let action = if sent == Sent::Commit { Action::EndIfIdle } else { Action::End };
        runtime.spawn(async move {
            sleep(silence / 2).await;
            if !question.host.is_suspect() {
                question.ask(action).await;
            }
        });
    }

    /// Closes the socket. If the server may not notice that, ends the session there too, so that
    /// its statement stops and its locks come free.
    pub(in crate::service) async fn abandon(self) {
        let (action, question) = match self.state {
            State::Unanswered(Sent::Commit) | State::Silent(Sent::Commit) => {
                (Action::EndIfIdle, self.question())
            }
            State::Unanswered(_) | State::Silent(_) => (Action::End, self.question()),
            _ => (Action::Look, None),
        };
        // A silent session was seen to be idle, or its server is out of reach.
        let may_be_at_work = !matches!(self.state, State::Silent(_));
        drop(self);
        let Some(question) = question else { return };
        let started = Instant::now();
        while may_be_at_work && started.elapsed() < LONGEST_STOP {
            match question.ask(action).await {
                Finding::AtWork => sleep(GRACE * 5).await,
                Finding::Unreachable => break,
                _ => return,
            }
        }
        // The network may come back. The pool need not wait for that.
        tokio::spawn(async move {
            for seconds in [0, 2, 4, 8, 16, 32, 64] {
                sleep(Duration::from_secs(seconds)).await;
                if question.ask(action).await != Finding::Unreachable {
                    return;
                }
            }
        });
    }
}

/// Whether the server said something, if only the old statement's error.
fn is_answer(result: &Result<(), Error>) -> bool {
    result.as_ref().err().is_none_or(|error| error.failure().effect == Effect::Undone)
}
