//! The options that layers, routes and `Db` share, and how nested ones combine.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tower::retry::budget::Budget;

use crate::attempt::AttemptService;
use crate::budget::RetryBudget;
use crate::dialect::Dialect;
use crate::failure::{Classify, Downcast, Failure, classify_chain};
use crate::rules::{LiveSettings, Rules, Settings};

type SqlPredicate = Arc<dyn Fn(&str, Dialect) -> bool + Send + Sync>;
type Hook = Arc<dyn Fn(&RetryEvent<'_>) -> ControlFlow<()> + Send + Sync>;

/// What an `on_retry` hook sees.
#[derive(Debug)]
#[non_exhaustive]
pub struct RetryEvent<'a> {
    /// Which retry is about to be made. The first is 1.
    pub retry: u32,
    /// The wait before it.
    pub wait: Duration,
    /// The failure that is being retried.
    pub failure: Failure,
    /// Every failure so far, in order, up to the first 256.
    pub failures: &'a [Failure],
}

/// What a user can set on a policy. What is unset falls back to an outer setting.
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub fixed: Option<Arc<Settings>>,
    pub live: Option<LiveSettings>,
    pub predicates: Vec<SqlPredicate>,
    pub on_retry: Option<Hook>,
    pub deadline: Option<Duration>,
    /// Zero turns an outer one off.
    pub query_timeout: Option<Duration>,
    /// For each attempt, outermost first.
    pub layers: Vec<AttemptService>,
    pub budget: Option<Arc<dyn Budget + Send + Sync>>,
    pub downcasts: Vec<Downcast>,
    pub transaction_status: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Config {
    pub fn fixed(settings: impl Into<Settings>) -> Self {
        Self { fixed: Some(Arc::new(settings.into())), ..Self::default() }
    }

    pub fn live(settings: LiveSettings) -> Self {
        Self { live: Some(settings), ..Self::default() }
    }

    pub fn with_default_budget(mut self) -> Self {
        self.budget.get_or_insert_with(|| Arc::new(RetryBudget::default()));
        self
    }

    pub fn settings(&self) -> Option<Arc<Settings>> {
        self.live.as_ref().map(LiveSettings::current).or_else(|| self.fixed.clone())
    }

    pub fn query_timeout(&self) -> Option<Duration> {
        self.query_timeout.or_else(|| self.settings()?.query_timeout())
    }

    pub fn disables_retries(&self) -> bool {
        self.settings().is_some_and(|settings| *settings.rules() == Rules::none())
    }

    pub fn authorizes(&self, sql: Option<&str>, dialect: Dialect) -> bool {
        self.predicates.iter().all(|allows| sql.is_some_and(|sql| allows(sql, dialect)))
    }

    pub fn classify(&self, error: &impl Classify, given_up_below: bool) -> Option<Failure> {
        let mut failure = match error.as_dyn() {
            Some(error) if !self.downcasts.is_empty() => classify_chain(error, &self.downcasts),
            _ => error.classify(),
        }?;
        failure.is_final |= given_up_below;
        Some(failure)
    }

    /// The innermost setting wins, except that a veto from either side stands.
    pub fn inside(&self, outer: &Self) -> Self {
        let rules = if self.fixed.is_some() || self.live.is_some() { self } else { outer };
        Self {
            fixed: rules.fixed.clone(),
            live: rules.live.clone(),
            predicates: [&outer.predicates[..], &self.predicates].concat(),
            on_retry: self.on_retry.as_ref().or(outer.on_retry.as_ref()).cloned(),
            deadline: self.deadline.or(outer.deadline),
            query_timeout: self.query_timeout().or_else(|| outer.query_timeout()),
            layers: [&outer.layers[..], &self.layers].concat(),
            budget: self.budget.as_ref().or(outer.budget.as_ref()).cloned(),
            ..outer.clone()
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("settings", &self.settings())
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

/// The builder methods that every holder of a [`Config`] offers, by group. The type provides
/// `fn config_mut(&mut self) -> &mut Config`.
macro_rules! policy_options {
    ($($group:ident),+) => { $(policy_options!(@$group);)+ };
    (@limits) => {
        /// Limits the whole call. Retries stop, with the real error, when the next wait would end
        /// too late. `Db` and `DbService` also stop a statement that is still running then, and
        /// the error says what became of the work.
        #[must_use = "this returns the changed value"]
        pub fn deadline(mut self, deadline: std::time::Duration) -> Self {
            self.config_mut().deadline = Some(deadline);
            self
        }

        /// Runs `hook` before each wait. `ControlFlow::Break(())` cancels the retry.
        #[must_use = "this returns the changed value"]
        pub fn on_retry(
            mut self,
            hook: impl Fn(&$crate::RetryEvent<'_>) -> std::ops::ControlFlow<()> + Send + Sync + 'static,
        ) -> Self {
            self.config_mut().on_retry = Some(std::sync::Arc::new(hook));
            self
        }
    };
    (@statements) => {
        /// Retries only SQL that `allows` accepts, as SqlClient's `AuthorizedSqlCondition` does.
        /// It can only forbid. If there are several predicates, all must accept.
        #[must_use = "this returns the changed value"]
        pub fn authorized_sql(mut self, allows: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
            self.config_mut().predicates.push(std::sync::Arc::new(move |sql, _| allows(sql)));
            self
        }

        /// Retries only SQL whose first keyword, after comments, is one of these, in any case.
        #[must_use = "this returns the changed value"]
        pub fn authorized_keywords(mut self, keywords: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
            let keywords: Vec<String> =
                keywords.into_iter().map(|keyword| keyword.as_ref().trim().to_owned()).collect();
            self.config_mut().predicates.push(std::sync::Arc::new(move |sql, dialect| {
                $crate::sql::first_keyword(sql, dialect)
                    .is_some_and(|first| keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(first)))
            }));
            self
        }

        /// Retries only SQL in which `pattern` is found, as SqlClient's config file does.
        #[cfg(feature = "regex")]
        #[must_use = "this returns the changed value"]
        pub fn authorized_regex(self, pattern: regex::Regex) -> Self {
            self.authorized_sql(move |sql| pattern.is_match(sql))
        }

        /// Pays for outage retries from `budget`, in place of a
        /// [`RetryBudget`](crate::RetryBudget) of its own.
        #[must_use = "this returns the changed value"]
        pub fn budget(
            mut self,
            budget: std::sync::Arc<impl tower::retry::budget::Budget + Send + Sync + 'static>,
        ) -> Self {
            self.config_mut().budget = Some(budget);
            self
        }
    };
    (@query_timeout) => {
        /// Limits each statement, as JDBC's `queryTimeout` does. One that takes longer is stopped
        /// on the server. Zero means no limit, which is the default.
        #[must_use = "this returns the changed value"]
        pub fn query_timeout(mut self, limit: std::time::Duration) -> Self {
            self.config_mut().query_timeout = Some(limit);
            self
        }
    };
    (@errors) => {
        /// Looks for your error type `E` inside a `BoxError`. Needed when a timeout, a buffer
        /// or another layer that boxes errors sits between the retry and your service.
        #[must_use = "this returns the changed value"]
        pub fn recognize<E: $crate::Classify + std::error::Error + 'static>(mut self) -> Self {
            self.config_mut().downcasts.push($crate::failure::downcast::<E>);
            self
        }
    };
    (@status) => {
        /// Asks `is_open`, before each attempt, whether the service is in a transaction. Use it
        /// when your driver knows.
        #[must_use = "this returns the changed value"]
        pub fn transaction_status(mut self, is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
            self.config_mut().transaction_status = Some(std::sync::Arc::new(is_open));
            self
        }
    };
}
pub(crate) use policy_options;
