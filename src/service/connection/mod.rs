//! One session, and the state that it is in.
//!
//! The state changes before each request is sent, and changes back only when the whole reply has
//! been read. A future that is dropped at any point therefore leaves the truth behind.

mod recovery;
mod transaction;
mod watch;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub(crate) use transaction::CommitError;
use watch::{Waited, Watch};

use super::{Driver, Host, Operation, Preparation};
use crate::engine::{self, Answer, Ask, Engine, Login, Residue, Server, SessionId, TextRows};
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::sql::{Kind, Summary};

/// A session that a [`Connector`](crate::Connector) has logged in, for a
/// [`DbService`](crate::DbService) to use.
pub struct Connection<D: Driver> {
    link: Link<D>,
    engine: Arc<dyn Engine>,
    host: Arc<Host<D>>,
    state: State,
    fitness: Fitness,
    /// Behind a pooler, known only during a transaction.
    session: Option<SessionId>,
    residue: Residue,
    baseline: Option<TextRows>,
    /// Undoes, after the transaction, what beginning it set on the session.
    undo: Vec<String>,
    after_end: Option<Box<dyn FnOnce() + Send>>,
    interrupt: Option<Arc<AtomicBool>>,
    has_checked_hook: bool,
    has_own_settings: bool,
    /// The unanswered request is a read, whose rows may come faster than we can drop them.
    is_reading: bool,
    pub(super) patience: Patience,
}

enum Link<D: Driver> {
    Own(D::Connection),
    Borrowed(Box<dyn Borrowed<D>>),
}

/// A connection from the user's pool. Dropping it closes it, so that it reaches no other borrower.
pub(crate) trait Borrowed<D: Driver>: Send {
    fn get(&self) -> &D::Connection;

    fn get_mut(&mut self) -> &mut D::Connection;

    fn give_back(self: Box<Self>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Autocommit,
    InTransaction,
    /// The reply has not been read, and the server may still be at work.
    Unanswered(Sent),
    /// No reply will come, and the server may not know that.
    Silent(Sent),
    Lost(Sent),
}

/// Where a request was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sent {
    InAutocommit,
    InTransaction,
    Commit,
}

/// Whether a connection that works may be lent again, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    Fit,
    Retired,
    /// It was lost, so the pool's others may be too.
    Lost,
    /// The server has changed its role or its schema, so the pool's others are unfit too.
    Outdated,
    /// It went silent, and the pool's others would each take as long to find out.
    Silent,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Patience {
    /// For the answer to one of our own statements.
    pub reply: Option<Duration>,
    pub silence: Option<Duration>,
}

impl<D: Driver> Connection<D> {
    pub(super) async fn open(host: Arc<Host<D>>) -> Result<Self, Error> {
        let mut connection =
            Self::new(Link::Own(host.connect().await?), host, engine::assumed(D::DIALECT));
        connection.identify().await?;
        connection.interrupt = D::interrupter(connection.driver()).await?;
        if connection.server().pooler.is_none() {
            connection.set_up().await?;
        }
        Ok(connection)
    }

    pub(super) fn borrowed(
        borrowed: Box<dyn Borrowed<D>>,
        host: Arc<Host<D>>,
        engine: Arc<dyn Engine>,
    ) -> Self {
        Self::new(Link::Borrowed(borrowed), host, engine)
    }

    fn new(link: Link<D>, host: Arc<Host<D>>, engine: Arc<dyn Engine>) -> Self {
        Self {
            link,
            engine,
            host,
            state: State::Autocommit,
            fitness: Fitness::Fit,
            session: None,
            residue: Residue::None,
            baseline: None,
            undo: Vec::new(),
            after_end: None,
            interrupt: None,
            has_checked_hook: false,
            has_own_settings: false,
            is_reading: false,
            patience: Patience::default(),
        }
    }

    pub(super) async fn identify(&mut self) -> Result<(), Error> {
        let search_path = self.host.hooks.search_path.clone();
        let login = Login {
            search_path: &search_path,
            dialect: D::DIALECT,
            startup_settings: D::STARTUP_SETTINGS,
            logs_notices: D::LOGS_NOTICES,
            may_set_up: !self.is_borrowed(),
        };
        // Half-way through, the session may be in a transaction that its state does not show.
        self.fitness = Fitness::Retired;
        (self.engine, self.session) = engine::identify(self, login).await?;
        self.fitness = Fitness::Fit;
        Ok(())
    }

    /// Runs the user's hook outside a transaction.
    async fn set_up(&mut self) -> Result<(), Error> {
        if self.run_hook().await? && !self.engine().is_in_autocommit(self).await? {
            let message = "the after_connect hook left a transaction open, or autocommit off";
            return Err(Error::refused(ErrorKind::Config, message));
        }
        Ok(())
    }

    /// Says whether there is one.
    async fn run_hook(&mut self) -> Result<bool, Error> {
        let Some(hook) = self.host.hooks.after_connect.clone() else { return Ok(false) };
        let (before, is_unnamed) = (self.state, !self.preparation().allows_names());
        self.state = State::Lost(Sent::InTransaction);
        let (limit, driver) = (self.patience.reply, self.driver());
        let work = async {
            hook(driver).await.map_err(Error::driver)?;
            if is_unnamed { D::forget_statements(driver).await } else { Ok(()) }
        };
        let finished = crate::attempt::until(limit.and_then(crate::attempt::after), work).await;
        finished.unwrap_or_else(|| Err(timed_out::<D>(limit)))?;
        self.state = before;
        Ok(true)
    }

    pub(super) fn endpoint(&self) -> crate::telemetry::Endpoint {
        Host::endpoint(std::slice::from_ref(&self.host), None)
    }

    pub(crate) fn engine(&self) -> Arc<dyn Engine> {
        self.engine.clone()
    }

    pub(crate) fn server(&self) -> &Server {
        self.engine.server()
    }

    /// Tells the servers behind one address apart, where the login could.
    pub(crate) fn server_id(&self) -> &str {
        self.session.as_ref().map_or("", |session| &session.server)
    }

    pub(crate) fn driver(&mut self) -> &mut D::Connection {
        self.link.driver()
    }

    pub(crate) fn driver_ref(&self) -> &D::Connection {
        match &self.link {
            Link::Own(connection) => connection,
            Link::Borrowed(borrowed) => borrowed.get(),
        }
    }

    /// Whether others use its pool, and may have left a transaction open on it.
    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.link, Link::Borrowed(_))
    }

    /// Whether another request can be sent.
    pub(crate) fn is_usable(&self) -> bool {
        matches!(self.state, State::Autocommit | State::InTransaction)
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        self.state == State::InTransaction
    }

    pub(crate) fn residue(&self) -> Residue {
        self.residue
    }

    pub(super) fn fitness(&self) -> Fitness {
        self.fitness
    }

    pub(super) fn suspect_host(&self) {
        self.host.set_suspect(true);
    }

    /// It will not be lent again.
    pub(crate) fn retire(&mut self) {
        self.fitness = self.fitness.max(Fitness::Retired);
    }

    /// Whether, behind a pooler, this statement is safe only while a transaction holds its session.
    pub(super) fn needs_transaction(&self, summary: &Summary) -> bool {
        self.server().pooler.is_some_and(|pooler| {
            !pooler.tracks_prepared_statements
                || self.host.hooks.sets_sessions_up()
                || residue_of(summary) != Residue::None
        })
    }

    /// Whether, behind a pooler and outside a transaction, it would miss the user's hook or could
    /// leave something on a session that we cannot reach again.
    pub(super) async fn needs_own_session(&mut self, summary: &Summary) -> Result<bool, Error> {
        if self.server().pooler.is_none() {
            return Ok(false);
        }
        if summary.changes_session || self.host.hooks.sets_sessions_up() {
            return Ok(true);
        }
        if !summary.calls_routine {
            return Ok(false);
        }
        let answer = self.engine().routines_can_change_session(self).await;
        answer.map_err(|error| error.with_effect(Effect::NotSent))
    }

    fn preparation(&self) -> Preparation {
        match (self.server().pooler, self.state) {
            (Some(pooler), _) if pooler.tracks_prepared_statements => Preparation::AlwaysNamed,
            (Some(_), State::InTransaction) => Preparation::Unnamed,
            (Some(_), _) => Preparation::OneRoundTrip,
            (None, _) => Preparation::Named,
        }
    }

    /// Sends one of our own statements.
    pub(crate) async fn batch(&mut self, sql: &str) -> Result<TextRows, Error> {
        self.batch_as(None, self.patience.reply, sql).await
    }

    async fn batch_as(
        &mut self,
        sent: Option<Sent>,
        limit: Option<Duration>,
        sql: &str,
    ) -> Result<TextRows, Error> {
        let (driver, watch) = self.sending(sent)?;
        let waited = watch.wait(sql, limit, pin!(D::batch(driver, sql))).await;
        self.answered(waited, limit)
    }

    /// Sends one of the user's.
    pub(crate) async fn run<O: Operation<D>>(
        &mut self,
        operation: &O,
        summary: &Summary,
        limit: Option<Duration>,
    ) -> Result<O::Output, Error> {
        self.engine.check_text(operation.sql())?;
        if residue_of(summary) > self.residue {
            Box::pin(self.expect_residue(residue_of(summary))).await?;
        }
        let (before, preparation) = (self.state, self.preparation());
        // If opaque SQL is dropped, it may have begun a transaction, or be committing one.
        let sent = match summary.kind {
            Kind::Opaque if summary.tx.ends_outer > 0 => Some(Sent::Commit),
            Kind::Opaque => Some(Sent::InTransaction),
            _ => summary.tx.begins.then_some(Sent::InTransaction),
        };
        self.is_reading = summary.kind == Kind::Read;
        let (driver, watch) = self.sending(sent)?;
        let waited = {
            let work =
                pin!(operation.run_prepared_as(driver, summary.kind == Kind::Read, preparation));
            watch.wait(operation.sql(), limit, work).await
        };
        let result = self.answered(waited, limit);
        if self.is_usable() {
            (self.state, self.is_reading) = (before, false);
        }
        result.map_err(|error| self.statement_failed(error, summary))
    }

    #[cold]
    fn statement_failed(&self, error: Error, summary: &Summary) -> Error {
        let broke = self.is_lost() && error.failure().reason == Reason::Connection;
        let error = error.observing(|observed| {
            (observed.broke_connection, observed.no_wait) = (broke, summary.no_wait)
        });
        if broke { error.with_message(self.engine.why_connections_break()) } else { error }
    }

    async fn expect_residue(&mut self, residue: Residue) -> Result<(), Error> {
        if self.baseline.is_none() {
            let baseline = self.engine().baseline(self).await;
            self.baseline = Some(baseline.map_err(|error| error.with_effect(Effect::NotSent))?);
        }
        self.residue = residue;
        Ok(())
    }

    /// `sent` is given where the request itself begins or ends a transaction.
    fn sending(&mut self, sent: Option<Sent>) -> Result<(&mut D::Connection, Watch<'_, D>), Error> {
        let now = match self.state {
            State::Autocommit => Sent::InAutocommit,
            State::InTransaction => Sent::InTransaction,
            _ => {
                let failure = Failure::new(Reason::Connection, Effect::Unknown);
                return Err(Error::new(
                    ErrorKind::Database,
                    failure,
                    "the connection is no longer usable",
                ));
            }
        };
        self.state = State::Unanswered(sent.unwrap_or(now));
        let Self { link, engine, host, session, patience, .. } = self;
        Ok((
            link.driver(),
            Watch { host, engine, session: session.as_ref(), silence: patience.silence },
        ))
    }

    fn answered<T>(
        &mut self,
        waited: Waited<Result<T, Error>>,
        limit: Option<Duration>,
    ) -> Result<T, Error> {
        let State::Unanswered(sent) = self.state else { unreachable!("a request was sent") };
        let result = match waited {
            Waited::Answered(result) => result,
            Waited::TimedOut => return Err(timed_out::<D>(limit)),
            Waited::Silent => {
                (self.state, self.fitness) = (State::Silent(sent), Fitness::Silent);
                self.suspect_host();
                let failure = Failure::new(Reason::Connection, Effect::Unknown);
                return Err(Error::new(ErrorKind::Database, failure, "the connection went silent"));
            }
        };
        self.state =
            if sent == Sent::InAutocommit { State::Autocommit } else { State::InTransaction };
        result.map_err(|error| self.failed(error, sent))
    }

    #[cold]
    fn failed(&mut self, error: Error, sent: Sent) -> Error {
        let mut error = self.engine.refine(error);
        let fitness = match (error.failure().reason, error.failure().effect) {
            // On an open session, a driver cannot know that a failed write to the socket sent nothing.
            (_, Effect::Unknown) | (Reason::Connection, Effect::NotSent) => {
                (self.state, error) = (State::Lost(sent), error.with_effect(Effect::Unknown));
                Fitness::Lost
            }
            _ if self.engine.ends_session(error.failure()) => {
                self.state = State::Lost(sent);
                Fitness::Retired
            }
            (Reason::Connection, _) => Fitness::Outdated,
            (reason, _) if reason.is_outage() => Fitness::Retired,
            _ => Fitness::Fit,
        };
        self.fitness = self.fitness.max(fitness);
        error
    }

    /// Outside a transaction: keeps the reason `Failover` only if the server is read-only.
    pub(crate) async fn confirm_failover(&mut self, error: Error) -> Error {
        if error.failure().reason != Reason::Failover || !self.is_usable() {
            return error;
        }
        // A standby may have been promoted since it refused.
        let reason = match self.server().is_standby {
            true => Reason::Failover,
            false => self.engine().confirm_failover(self, error.failure()).await,
        };
        if reason == Reason::Failover {
            self.fitness = self.fitness.max(Fitness::Outdated);
        }
        error.with_reason(reason)
    }

    /// For a connection of the user's pool: whether a write on it would commit.
    pub(super) async fn check_borrowed(&mut self) -> bool {
        let (is_fit, session) = self.engine().check_borrowed(self).await.unwrap_or_default();
        self.session = session;
        is_fit
    }

    /// After the user's own SQL: asks whether that has left a transaction open.
    pub(super) async fn refresh_state(&mut self) -> Result<(), Error> {
        self.assume_transaction();
        if self.engine().is_in_autocommit(self).await? {
            self.state = State::Autocommit;
        }
        Ok(())
    }

    pub(super) fn assume_transaction(&mut self) {
        if self.is_usable() {
            self.state = State::InTransaction;
        }
    }

    pub(super) async fn close(self) {
        if let Link::Own(connection) = self.link {
            D::close(connection).await;
        }
    }

    pub(super) fn give_back(self) {
        if let Link::Borrowed(borrowed) = self.link {
            borrowed.give_back();
        }
    }
}

fn residue_of(summary: &Summary) -> Residue {
    match (summary.changes_session, summary.calls_routine) {
        (true, _) => Residue::Certain,
        (_, true) => Residue::Possible,
        _ => Residue::None,
    }
}

fn timed_out<D: Driver>(limit: Option<Duration>) -> Error {
    let message = format!("no answer from the server in {:?}", limit.unwrap_or_default());
    Error::new(ErrorKind::Database, Failure::client_timeout(D::DIALECT), message)
}

impl<D: Driver> Link<D> {
    fn driver(&mut self) -> &mut D::Connection {
        match self {
            Self::Own(connection) => connection,
            Self::Borrowed(borrowed) => borrowed.get_mut(),
        }
    }
}

impl<D: Driver> Ask for Connection<D> {
    fn ask<'a>(&'a mut self, sql: &'a str) -> Answer<'a, TextRows> {
        Box::pin(self.batch(sql))
    }

    fn ask_prepared<'a>(&'a mut self, sql: &'a str) -> Answer<'a, Option<TextRows>> {
        Box::pin(async move {
            let limit = self.patience.reply;
            let (driver, watch) = self.sending(None)?;
            let waited = watch.wait(sql, limit, pin!(D::batch_prepared(driver, sql))).await;
            self.answered(waited, limit)
        })
    }
}

impl<D: Driver> fmt::Debug for Connection<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("state", &self.state).finish_non_exhaustive()
    }
}
