//! The one policy for statements and transactions, and the one place that gathers its facts.

use std::sync::Arc;
use std::time::Duration;

use super::call::CallState;
use super::decide::{Facts, decide};
use super::{RetryHooks, Verdict};
use crate::config::{Config, policy_options};
use crate::context::{self, CountedWrite, Route};
use crate::dialect::Dialect;
use crate::failure::{
    Classify, Code, Effect, ErrorKind, Failure, Observed, Outcome, Report, Sender, Stop,
};
use crate::request::Request;
use crate::rules::{LiveSettings, Rules, Settings};
use crate::scope::{Announced, SenderId, Sent, Tracker};
use crate::sql::{self, Kind, Summary, TxEffect};
use crate::telemetry::{self, Labels};

/// Decides which failed statements to send again. It implements tower's
/// [`Policy`](tower::retry::Policy).
///
/// [`RetryLayer`](crate::RetryLayer) drives it with more care than tower's `Retry` can, so
/// prefer that. Under tower's `Retry`, for example, a readiness error replaces the real one.
///
/// ```
/// use tower::{ServiceBuilder, service_fn};
/// use tower_db_retry::{Failure, RetryPolicy, Statement};
///
/// let service = ServiceBuilder::new()
///     .retry(RetryPolicy::new("deadlock:3,10ms*2".parse()?))
///     .service(service_fn(|_: Statement| async { Ok::<_, Failure>(()) }));
/// # Ok::<_, tower_db_retry::ConfigError>(())
/// ```
#[derive(Debug)]
pub struct RetryPolicy {
    pub(super) shared: Arc<Shared>,
    /// This clone's entry in the tracker, once it has needed one.
    own_sender: Option<SenderId>,
    pub(super) call: Call,
}

#[derive(Debug)]
pub(super) struct Shared {
    config: Config,
    pub tracker: Tracker,
}

/// A changed configuration is another policy, with a tracker of its own.
impl Clone for Shared {
    fn clone(&self) -> Self {
        Self { config: self.config.clone(), tracker: Tracker::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub state: CallState,
    /// Set if the call is part of an HTTP request, or has settings of its own.
    surroundings: Option<Box<Surroundings>>,
    sender: SenderId,
    /// What the tracker was told of the current attempt.
    announced: Option<Box<Announced>>,
    /// Before the current attempt, the request or its surroundings said that a transaction was open.
    was_declared_open: bool,
    was_tracked_open: bool,
    /// The service knows for itself whether a transaction is open, so the tracker is not asked.
    pub trusts_service: bool,
    /// Under tower's `Retry`: the request's `withdrawn` flag is this layer's, not an outer one's.
    pub can_withdraw: bool,
    /// The call is a `Db`'s, whose errors are always final.
    is_of_db: bool,
    /// Another retry layer is above this one.
    is_nested: bool,
    transaction_id: Option<u64>,
}

#[derive(Clone, Debug, Default)]
struct Surroundings {
    route: Option<Arc<Route>>,
    config: Option<Arc<Config>>,
    write: CountedWrite,
}

impl RetryPolicy {
    /// Retries by `rules`, or by the built-in rules if they are empty.
    pub fn new(rules: Rules) -> Self {
        Self::from_config(Config::fixed(rules).with_default_budget())
    }

    /// Retries by rules that can change. A call keeps those that it began with.
    pub fn live(settings: LiveSettings) -> Self {
        Self::from_config(Config::live(settings).with_default_budget())
    }

    policy_options!(statements, limits, errors, status);

    /// What would happen if `request`'s first attempt met `failure`: the wait, or why there
    /// would be no retry. The budget and the `on_retry` hook are not asked.
    ///
    /// ```
    /// use tower_db_retry::{Code, Dialect, RetryPolicy, Statement, Stop};
    ///
    /// let insert = Statement::new(Dialect::Postgres, "insert into t values (1)");
    /// let terminated = Code::postgres("57P01").into();
    /// assert_eq!(RetryPolicy::default().decide(&insert, terminated), Err(Stop::MayBeApplied));
    /// ```
    pub fn decide(&self, request: &impl Request, failure: Failure) -> Result<Duration, Stop> {
        let mut observed = Observed::default();
        let facts = self.facts(request, summary(request), Some(failure), &mut observed);
        let config = self.config();
        let rule =
            CallState::unpaid(config).match_rule(config, failure, keyword(request), &observed);
        decide(&facts, rule)
    }

    pub(crate) fn from_config(config: Config) -> Self {
        let shared = Arc::new(Shared { config, tracker: Tracker::default() });
        Self { shared, own_sender: None, call: Call::default() }
    }

    fn config_mut(&mut self) -> &mut Config {
        &mut Arc::make_mut(&mut self.shared).config
    }

    /// The settings in force for this call.
    #[inline]
    pub(crate) fn config(&self) -> &Config {
        config_of(&self.shared, &self.call.surroundings)
    }

    /// The policy for one call of a layer, ready for its first attempt.
    #[inline]
    pub(crate) fn for_call(&mut self, request: &mut impl Request) -> Self {
        let policy = self.begin_call(request);
        policy.stamp(request);
        policy
    }

    /// The policy for one call of a `Db`. `own` is the settings of the clone that makes it.
    pub(crate) fn for_db_call(
        &self,
        request: &mut impl Request,
        own: Option<&Config>,
        transaction_id: Option<u64>,
    ) -> Self {
        let call = Call { trusts_service: true, is_of_db: true, transaction_id, ..Call::default() };
        let mut policy = Self { shared: self.shared.clone(), own_sender: None, call };
        policy.enter(route_of(request));
        if let Some(own) = own {
            let config = own.inside(policy.config());
            policy.call.surroundings.get_or_insert_default().config = Some(Arc::new(config));
        }
        policy.call.state = CallState::start(policy.config());
        policy.begin_attempt(request, || 0);
        policy.stamp(request);
        policy
    }

    #[inline]
    pub(super) fn begin_call(&mut self, request: &impl Request) -> Self {
        let is_nested = request.envelope().is_some_and(|envelope| envelope.call.set_if_new());
        let call = Call { is_nested, ..Call::default() };
        let mut policy = Self { shared: self.shared.clone(), own_sender: None, call };
        if let Some(route) = route_of(request) {
            policy.enter(Some(route));
            policy.count_write(request);
        }
        policy.call.state = CallState::start(policy.config());
        policy.begin_attempt(request, || self.sender());
        policy
    }

    fn enter(&mut self, route: Option<Arc<Route>>) {
        let Some(route) = route else { return };
        let surroundings = self.call.surroundings.get_or_insert_default();
        surroundings.config =
            route.config.as_ref().map(|inner| Arc::new(inner.inside(&self.shared.config)));
        surroundings.route = Some(route);
    }

    #[cold]
    fn count_write(&mut self, request: &impl Request) {
        if let Some(surroundings) = &mut self.call.surroundings
            && summary(request).is_none_or(|summary| summary.kind != Kind::Read)
        {
            surroundings.write.add_to_surroundings(surroundings.route.as_deref());
        }
    }

    /// Passes the call's limits down to a `DbService`.
    #[inline]
    fn stamp(&self, request: &mut impl Request) {
        let Some(envelope) = request.envelope_mut() else { return };
        let (config, state) = (self.config(), &self.call.state);
        envelope.deadline = envelope.deadline.into_iter().chain(state.deadline).min();
        let written = || state.settings(config).and_then(Settings::query_timeout);
        envelope.query_timeout = config.query_timeout.or_else(written).or(envelope.query_timeout);
    }

    fn sender(&mut self) -> SenderId {
        *self.own_sender.get_or_insert_with(|| self.shared.tracker.add_sender())
    }

    #[inline]
    fn begin_attempt(&mut self, request: &impl Request, sender: impl FnOnce() -> SenderId) {
        telemetry::attempt(request.dialect());
        self.call.was_declared_open = self.is_declared_open(request);
        self.call.announced = None;
        if self.call.trusts_service {
            return;
        }
        self.call.was_tracked_open = self.shared.tracker.is_open();
        let effect = match (request.summary(), request.sql()) {
            (Some(summary), _) => summary.tx,
            (None, Some(sql)) => sql::transaction_effect(sql, request.dialect()),
            (None, None) => TxEffect::default(),
        };
        if self.call.was_tracked_open || effect != TxEffect::default() {
            self.call.sender = sender();
            self.announce(request, effect);
        }
    }

    pub(super) fn begin_retry(&mut self, request: &impl Request) {
        let sender = self.call.sender;
        self.begin_attempt(request, || sender);
    }

    #[cold]
    fn announce(&mut self, request: &impl Request, mut effect: TxEffect) {
        let (tracker, sender) = (&self.shared.tracker, self.call.sender);
        if request.dialect() == Dialect::MsSql && does_work(request) {
            tracker.announce_implicit(sender, effect);
        }
        effect.may_open &= !(request.is_atomic() || request.is_idempotent());
        self.call.announced =
            (effect != TxEffect::default()).then(|| Box::new(tracker.announce(sender, effect)));
    }

    #[inline]
    fn is_declared_open(&self, request: &impl Request) -> bool {
        request.in_transaction()
            || context::is_in_transaction_scope()
            || self.shared.config.transaction_status.as_ref().is_some_and(|is_open| is_open())
    }

    pub(super) fn is_open(&self, request: &impl Request) -> bool {
        self.is_declared_open(request)
            || (!self.call.trusts_service && self.shared.tracker.is_open())
    }

    fn kind(&self, summary: Option<Summary>, observed: &Observed) -> Kind {
        match summary {
            _ if observed.is_one_write || self.call.transaction_id.is_some() => Kind::Write,
            Some(summary) => summary.kind,
            None => Kind::Opaque,
        }
    }

    /// Adds to `observed` what the request says.
    fn facts(
        &self,
        request: &impl Request,
        summary: Option<Summary>,
        failure: Option<Failure>,
        observed: &mut Observed,
    ) -> Facts {
        observed.no_wait |= summary.is_some_and(|summary| summary.no_wait);
        // COMMIT and its kin show that there was a transaction, though we never saw it begin.
        let ends_one = summary.is_some_and(|summary| {
            summary.tx.ends_outer > 0 || (summary.controls_transaction && !summary.tx.begins)
        });
        // The earlier samples matter most: the failure may have ended the transaction.
        let was_open = self.call.was_declared_open
            || observed.sender == Sender::OpenTransaction
            || (!self.call.trusts_service && (self.call.was_tracked_open || ends_one));
        let authorized = match self.call.transaction_id {
            Some(_) => !observed.unauthorized,
            None => self.config().authorizes(request.sql(), request.dialect()),
        };
        Facts {
            failure,
            kind: self.kind(summary, observed),
            in_transaction: was_open || self.is_open(request),
            authorized,
            rows_delivered: observed.rows_delivered,
            wrote_elsewhere: observed.wrote_elsewhere,
            idempotent: request.is_idempotent() || observed.guarded.is_some(),
            atomic: request.is_atomic(),
            past_deadline: observed.past_deadline,
            key_unread: observed.key_unread,
        }
    }

    pub(crate) fn narrowed_config(&self) -> Option<Arc<Config>> {
        self.call.surroundings.as_ref()?.config.clone()
    }

    pub(crate) fn labels<'a>(&'a self, request: &'a impl Request) -> Labels<'a> {
        labels(request, &self.call.surroundings, self.call.transaction_id)
    }

    pub(crate) fn route(&self) -> Option<&Arc<Route>> {
        self.call.surroundings.as_ref()?.route.as_ref()
    }

    /// Whether any attempt so far may have been applied.
    pub(crate) fn outcome(&self) -> Outcome {
        self.call.state.outcome()
    }

    pub(crate) fn report(&self) -> Report {
        let report = self.call.state.report();
        Report { is_final: report.is_final || self.call.is_of_db, ..report }
    }

    pub(crate) fn stop(&mut self, request: &impl Request, stop: Stop) {
        let Call { state, surroundings, transaction_id, .. } = &mut self.call;
        state.abandoned(stop, labels(request, surroundings, *transaction_id));
    }

    /// Whether any statement of a transaction that lost a deadlock would have it rerun.
    pub(crate) fn reruns_deadlocks(&self, request: &impl Request) -> bool {
        let deadlock = Failure::from(Code::postgres("40P01"));
        self.config().predicates.is_empty() && self.decide(request, deadlock).is_ok()
    }
}

fn config_of<'a>(shared: &'a Shared, surroundings: &'a Option<Box<Surroundings>>) -> &'a Config {
    surroundings.as_ref().and_then(|around| around.config.as_deref()).unwrap_or(&shared.config)
}

/// The request that is being served wins over the one in which the statement was made.
#[inline]
fn route_of(request: &impl Request) -> Option<Arc<Route>> {
    context::route().or_else(|| request.envelope()?.route.clone())
}

fn summary(request: &impl Request) -> Option<Summary> {
    request.summary().copied().or_else(|| Some(sql::analyze(request.sql()?, request.dialect())))
}

/// False for transaction control alone, and for a batch that ends the transaction.
fn does_work(request: &impl Request) -> bool {
    summary(request).is_none_or(|summary| {
        !summary.controls_transaction
            || (summary.kind == Kind::Opaque && summary.tx.ends_outer == 0)
    })
}

fn keyword(request: &impl Request) -> Option<&str> {
    sql::first_keyword(request.sql()?, request.dialect())
}

fn labels<'a>(
    request: &'a impl Request,
    surroundings: &'a Option<Box<Surroundings>>,
    transaction_id: Option<u64>,
) -> Labels<'a> {
    let of_route = || surroundings.as_ref()?.route.as_ref()?.request_id.as_deref();
    let request_id = request.request_id().or_else(of_route);
    Labels { request_id, transaction_id, ..Labels::new(Some(request.dialect())) }
}

impl Default for RetryPolicy {
    /// The built-in rules.
    fn default() -> Self {
        Self::new(Rules::default())
    }
}

impl Clone for RetryPolicy {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), own_sender: None, call: self.call.clone() }
    }
}

impl Drop for RetryPolicy {
    #[inline]
    fn drop(&mut self) {
        if let Some(sender) = self.own_sender {
            self.shared.tracker.remove_sender(sender);
        }
    }
}

impl<R: Request, E: Classify> RetryHooks<R, E> for RetryPolicy {
    #[inline]
    fn first_poll(&mut self, request: &R) {
        let Some(route) = context::route() else { return };
        if self.route().is_none_or(|known| !Arc::ptr_eq(known, &route)) {
            self.enter(Some(route));
            self.count_write(request);
            self.call.state = CallState::unpaid(self.config());
        }
    }

    #[inline]
    fn succeeded(&mut self) {
        if let Some(announced) = self.call.announced.take() {
            self.shared.tracker.settle(*announced, Sent::RanWhole);
        }
    }

    fn failed(&mut self, request: &mut R, error: &E, given_up_below: bool) -> Verdict {
        let ours = error.ours();
        let mut observed = ours.map(|error| error.observed().clone()).unwrap_or_default();
        self.call.trusts_service |= observed.sender == Sender::Autocommit;
        let left_word = request.give_ups().zip(request.envelope());
        let left_word = left_word.is_some_and(|(give_ups, sent)| give_ups.take(sent.call.get()));
        let given_up_below = given_up_below || left_word;
        let failure = observed.guarded.or_else(|| self.config().classify(error, given_up_below));

        // Before the facts, or a BEGIN that was turned away would veto its own retry.
        let summary = summary(request);
        let did_nothing = failure.is_some_and(|failure| match failure.effect {
            Effect::NotSent => true,
            Effect::Undone => self.kind(summary, &observed) != Kind::Opaque,
            Effect::Unknown => false,
        });
        if let Some(announced) = self.call.announced.take().filter(|_| did_nothing) {
            self.shared.tracker.settle(*announced, Sent::DidNothing);
        }
        let facts = self.facts(request, summary, failure, &mut observed);
        if let Some(envelope) = request.envelope_mut() {
            envelope.retries_made = envelope.retries_made.saturating_add(1);
            envelope.force_read_only |= facts.kind == Kind::Read
                && failure.is_some_and(|failure| failure.effect == Effect::Unknown);
        }
        self.stamp(request);

        let Call { state, surroundings, transaction_id, .. } = &mut self.call;
        let config = config_of(&self.shared, surroundings);
        let keyword = keyword(request).or(observed.keyword.as_deref());
        let rule =
            failure.and_then(|failure| state.match_rule(config, failure, keyword, &observed));
        let commit_in_doubt = ours.is_some_and(|error| error.kind() == ErrorKind::CommitUnknown);
        let labels = Labels { commit_in_doubt, ..labels(request, surroundings, *transaction_id) };
        state.conclude(config, &facts, rule, labels)
    }

    fn resume(&mut self, request: &R) -> Result<(), Stop> {
        if self.is_open(request) {
            return Err(Stop::OpenTransaction);
        }
        self.begin_retry(request);
        Ok(())
    }

    fn abandoned(&mut self, request: &R, stop: Stop) {
        self.stop(request, stop);
    }

    fn gave_up(&mut self, request: &R, error: &mut E) {
        if let Some(surroundings) = &mut self.call.surroundings
            && self.call.state.outcome() == Outcome::NotApplied
        {
            surroundings.write.retract();
        }
        if self.call.state.binds_outer_layers() {
            context::give_up();
            error.mark_given_up();
            let word = request.give_ups().zip(request.envelope()).filter(|_| self.call.is_nested);
            if let Some((give_ups, envelope)) = word {
                give_ups.add(envelope.call.get());
            }
        }
        error.record(self.report());
    }

    fn last_failure(&self) -> Option<Failure> {
        self.call.state.last_failure()
    }
}
