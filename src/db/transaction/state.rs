//! One transaction, and the phase that it is in.

use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};

use crate::config::Config;
use crate::context::Body;
use crate::db::Shared;
use crate::db::commit::{Key, Ticket, Writes};
use crate::db::queue::Site;
use crate::engine::Mode;
use crate::failure::{Effect, Error, ErrorKind, Failure, Outcome, Reason, Snapshot};
use crate::request::Setting;
use crate::service::{Connection, Driver, Lease, Operation, summarize};
use crate::sql::{self, Kind, Summary};

/// How one run of a transaction is to go.
pub(super) struct Plan<D: Driver> {
    pub db: Arc<Shared<D>>,
    pub narrowed: Option<Arc<Config>>,
    pub mode: Mode,
    pub key: Option<Arc<Key>>,
    pub settings: Option<Arc<[Setting]>>,
    pub query_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    /// Set if it would have had our lock timeout, had its site met a deadlock by then.
    pub unwarned_site: Option<Arc<Site>>,
    pub waits_for_server: bool,
    pub expects_only_reads: bool,
    pub body: Arc<Body>,
}

pub(super) struct Transaction<D: Driver> {
    pub plan: Plan<D>,
    /// `None` only while a dead connection is being replaced.
    pub lease: Option<Lease<D>>,
    pub phase: Phase,
    /// What a rollback would leave, if it came now.
    pub left: Outcome,
    pub ticket: Option<Ticket>,
    /// While our own lock timeout is in force, the statement that ends it.
    pub lift_lock_timeout: Option<String>,
    pub sent: Sent,
    /// Kept only where a table may have no transactions, and until a rollback has answered.
    pub writes: Writes,
    /// Under a key, the body's value as JSON.
    pub result: Option<Vec<u8>>,
    savepoints: u32,
}

pub(super) enum Phase {
    /// BEGIN is deferred until the first statement.
    NotBegun,
    /// `recovered` is a failure that a savepoint undid, until the body is seen to carry on.
    Open {
        recovered: Option<Doom>,
    },
    /// A step is under way. If the next one finds this, that was dropped half-way.
    Busy,
    Doomed(Doom),
    /// COMMIT has been sent, and its fate is not known.
    Committing,
    Committed,
}

/// The first failure, and where it struck.
pub(super) struct Doom {
    pub error: Snapshot,
    pub keyword: Option<Box<str>>,
    pub is_own_lock_timeout: bool,
}

/// What the body has sent so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Sent {
    /// Something other than a plain read.
    pub write: bool,
    pub local_setting: bool,
    pub unauthorized: bool,
}

pub(super) const OPEN: Phase = Phase::Open { recovered: None };

impl<D: Driver> Transaction<D> {
    pub fn new(plan: Plan<D>, lease: Lease<D>) -> Self {
        Self {
            plan,
            lease: Some(lease),
            phase: Phase::NotBegun,
            left: Outcome::NotApplied,
            ticket: None,
            lift_lock_timeout: None,
            sent: Sent::default(),
            writes: Writes::default(),
            result: None,
            savepoints: 0,
        }
    }

    pub fn connection(&mut self) -> &mut Connection<D> {
        self.lease.as_mut().expect("a transaction with no connection is doomed")
    }

    /// Dooms the transaction with `error`, if that is its first.
    pub fn fail(&mut self, error: Error, keyword: Option<&str>) -> Error {
        if !matches!(self.phase, Phase::Doomed(_)) {
            let is_own_lock_timeout = self.lift_lock_timeout.is_some()
                && error.failure().reason == Reason::LockTimeout
                && !error.observed().no_wait;
            let keyword = keyword.map(Into::into);
            self.phase =
                Phase::Doomed(Doom { error: error.snapshot(), keyword, is_own_lock_timeout });
        }
        error
    }

    fn check_is_sound(&mut self) -> Result<(), Error> {
        match &self.phase {
            Phase::NotBegun | Phase::Open { .. } => Ok(()),
            Phase::Doomed(doom) => Err(doom.error.to_error()),
            _ => Err(self.dropped_half_way()),
        }
    }

    /// For the end of a body that began with `savepoints` open.
    pub fn check_has_finished(&mut self, savepoints: u32) -> Result<(), Error> {
        self.check_is_sound()?;
        if self.savepoints == savepoints { Ok(()) } else { Err(self.dropped_half_way()) }
    }

    fn dropped_half_way(&mut self) -> Error {
        let message = "a statement, stream or savepoint was dropped half-way, so the transaction was rolled back";
        self.fail(Error::refused(ErrorKind::Misuse, message).with_effect(Effect::Undone), None)
    }

    /// Starts a step, after the BEGIN if that was deferred. `takes_snapshot` says that the step is a query.
    pub async fn start_step(&mut self, takes_snapshot: impl FnOnce() -> bool) -> Result<(), Error> {
        self.check_is_sound()?;
        if let Phase::NotBegun = mem::replace(&mut self.phase, Phase::Busy) {
            let begun = Box::pin(self.begin(takes_snapshot())).await;
            begun.map_err(|error| self.fail(error, Some("begin")))?;
        }
        // A body that has written elsewhere cannot run again, so our timeout must not end it.
        if self.lift_lock_timeout.is_some() && self.plan.body.writes.count() > 0 {
            Box::pin(self.lift_lock_timeout())
                .await
                .map_err(|error| self.fail(error, Some("set")))?;
        }
        Ok(())
    }

    fn end_step<T>(
        &mut self,
        result: Result<T, Error>,
        keyword: impl FnOnce() -> Option<Box<str>>,
    ) -> Result<T, Error> {
        match result {
            Ok(output) => {
                self.phase = OPEN;
                Ok(output)
            }
            Err(error) => Err(self.fail(error, keyword().as_deref())),
        }
    }

    pub async fn lift_lock_timeout(&mut self) -> Result<(), Error> {
        let Some(sql) = self.lift_lock_timeout.take() else { return Ok(()) };
        self.connection().batch(&sql).await.map(drop)
    }

    pub async fn run<O: Operation<D>>(&mut self, operation: &O) -> Result<O::Output, Error> {
        let (sql, summary) = (operation.sql(), summarize(operation));
        let keyword = || sql::first_keyword(sql, D::DIALECT);
        self.check_is_sound()?;
        self.check_is_allowed(&summary).map_err(|error| self.fail(error, keyword()))?;
        self.start_step(|| sql::takes_snapshot(sql, D::DIALECT)).await?;

        let config = self.plan.narrowed.as_deref().unwrap_or(self.plan.db.policy.config());
        self.sent.unauthorized |= !config.authorizes(Some(sql), D::DIALECT);
        self.sent.write |= summary.kind != Kind::Read;
        self.sent.local_setting |= summary.sets_locally;
        if summary.kind != Kind::Read
            && self.connection().engine().has_tables_without_transactions()
        {
            self.writes.add(sql, &summary);
        }
        if !summary.changes_rows && summary.kind != Kind::Read {
            Box::pin(self.before_unusual(keyword()))
                .await
                .map_err(|error| self.fail(error, keyword()))?;
        }
        let result = match summary.kind {
            Kind::Opaque => Box::pin(self.run_opaque(operation, &summary)).await,
            _ => match self.run_plain(operation, &summary).await {
                Err(error) if self.sent.write => {
                    Err(Box::pin(self.ask_what_is_left(error, keyword())).await)
                }
                result => result,
            },
        };
        self.end_step(result, || keyword().map(Into::into))
    }

    async fn run_plain<O: Operation<D>>(
        &mut self,
        operation: &O,
        summary: &Summary,
    ) -> Result<O::Output, Error> {
        let Self { plan, lease: Some(lease), .. } = self else { unreachable!("it is sound") };
        {
            let work = pin!(lease.run(operation, summary, plan.query_timeout));
            let Some(site) = &plan.unwarned_site else { return work.await };
            match select(work, pin!(site.late_lock_timeout())).await {
                Either::Left((result, _)) => return result,
                // A body that has written elsewhere cannot run again.
                Either::Right((_, work)) if plan.body.writes.count() > 0 => return work.await,
                Either::Right(_) => {}
            }
        }
        let failure = Failure::new(Reason::LockTimeout, Effect::Undone);
        let error = Error::new(ErrorKind::Database, failure, "stopped to end a deadlock sooner");
        let doom = Doom { error: error.snapshot(), keyword: None, is_own_lock_timeout: true };
        self.phase = Phase::Doomed(doom);
        Err(error)
    }

    async fn before_unusual(&mut self, keyword: Option<&str>) -> Result<(), Error> {
        let keyword = keyword.unwrap_or_default();
        if self.connection().engine().escapes_rollback(keyword) {
            self.left = Outcome::Unknown;
        }
        // It may set a lock timeout of its own, which must not be taken for ours.
        if keyword.eq_ignore_ascii_case("set") { self.lift_lock_timeout().await } else { Ok(()) }
    }

    /// The body may drop the statement meanwhile, so the failure and the doubt are recorded first.
    pub async fn ask_what_is_left(&mut self, error: Error, keyword: Option<&str>) -> Error {
        let (error, before) =
            (self.fail(error, keyword), mem::replace(&mut self.left, Outcome::Unknown));
        let connection = self.connection();
        let left = match error.failure().effect {
            Effect::NotSent => Outcome::NotApplied,
            _ => connection.engine().left_in_transaction(connection, error.failure()).await,
        };
        self.left = before.max(left);
        error
    }

    async fn run_opaque<O: Operation<D>>(
        &mut self,
        operation: &O,
        summary: &Summary,
    ) -> Result<O::Output, Error> {
        let (engine, limit) = (self.connection().engine(), self.plan.query_timeout);
        if !engine.may_hide_transaction(summary) {
            return self.connection().run(operation, summary, limit).await;
        }
        let mark = engine.mark(self.connection()).await?;
        let before = mem::replace(&mut self.left, Outcome::Unknown);
        let result = self.connection().run(operation, summary, limit).await;
        if engine.survived(self.connection(), &mark, result.is_err()).await {
            self.left = before;
            return result;
        }
        self.connection().retire();
        let message =
            "a batch or procedure may have ended the transaction, so part of it may be stored";
        let error = result.err().unwrap_or_else(|| Error::refused(ErrorKind::Misuse, message));
        Err(error.with_message(message).with_effect(Effect::Unknown))
    }

    fn check_is_allowed(&mut self, summary: &Summary) -> Result<(), Error> {
        let message = if summary.controls_transaction {
            "transaction control is not allowed in a transaction's body; return from it, or use `tx.savepoint`"
        } else if summary.commits_implicitly {
            "the server would commit the transaction before this statement; run it through the `Db`, outside the body"
        } else if self.plan.mode.read_only
            && summary.kind != Kind::Read
            && self.connection().server().lacks_read_only
        {
            "this server has no read-only transactions, so only plain reads are allowed in one"
        } else {
            return Ok(());
        };
        Err(Error::refused(ErrorKind::Misuse, message))
    }

    pub async fn open_savepoint(&mut self) -> Result<u32, Error> {
        self.start_step(|| false).await?;
        self.savepoints += 1;
        let (depth, connection) = (self.savepoints, self.connection());
        let result = connection.batch(&connection.engine().savepoint(depth)).await;
        self.end_step(result.map(|_| depth), || Some("savepoint".into()))
    }

    pub async fn release_savepoint(&mut self, depth: u32) -> Result<(), Error> {
        self.phase = Phase::Busy;
        let result = match self.connection().engine().release(depth) {
            Some(sql) => self.connection().batch(&sql).await.map(drop),
            None => Ok(()),
        };
        self.savepoints = depth - 1;
        self.end_step(result, || Some("release".into()))
    }

    pub async fn undo_savepoint(&mut self, depth: u32) {
        let Some(connection) = self.lease.as_mut().filter(|lease| lease.is_usable()) else {
            return;
        };
        let engine = connection.engine();
        let can_recover = |failure: Failure| match failure.reason {
            Reason::Other | Reason::Timeout => true,
            Reason::LockTimeout => engine.survives_lock_timeout(),
            _ => false,
        };
        let recovered = match &self.phase {
            Phase::Doomed(doom) if doom.is_own_lock_timeout || !can_recover(doom.error.failure) => {
                return;
            }
            _ if self.left == Outcome::Unknown && matches!(self.phase, Phase::Doomed(_)) => return,
            // It stays doomed until the savepoint is seen to be undone.
            Phase::Doomed(_) => None,
            _ => match mem::replace(&mut self.phase, Phase::Busy) {
                Phase::Open { recovered } => recovered,
                _ => None,
            },
        };
        match connection
            .batch(&engine.rollback_to(depth))
            .await
            .map(|rows| engine.rolled_back(&rows))
        {
            Ok(Outcome::NotApplied) => {
                self.savepoints = depth - 1;
                self.phase = Phase::Open { recovered: self.take_doom().or(recovered) };
            }
            Ok(Outcome::Unknown) => {
                self.left = Outcome::Unknown;
                self.fail(Error::kept_changes(), None);
            }
            // The first failure stands: this one only says that the savepoint went with it.
            Err(error) => drop(self.fail(error, Some("rollback"))),
        }
    }

    /// The failure that ends the transaction. One that the body passed straight up from a savepoint counts.
    pub fn take_doom(&mut self) -> Option<Doom> {
        match mem::replace(&mut self.phase, Phase::Busy) {
            Phase::Doomed(doom) => Some(doom),
            Phase::Open { recovered } => recovered,
            _ => None,
        }
    }
}
