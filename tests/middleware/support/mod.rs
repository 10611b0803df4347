mod log;
mod mock;

use std::time::Duration;

pub use log::Log;
pub use mock::{Mock, Reply};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt};
use tower_db_retry::{Classify, Code, Dialect, Effect, Failure, Reason, Request, Statement};

pub const LOST: Failure = Failure::new(Reason::Connection, Effect::Unknown);
pub const REFUSED: Failure = Failure::new(Reason::Connection, Effect::NotSent);
pub const DEADLOCK: Failure = Failure::new(Reason::Deadlock, Effect::Undone);

/// Matches every failure that a rule can name, so only a veto can stop a retry.
pub const EVERYTHING: &str =
    "deadlock,serialization,lock_timeout,connection,failover,throttled,timeout:2,10ms";

pub type Stack<R = Statement> = BoxCloneSyncService<R, (), BoxError>;

/// The same options as a `RetryLayer`, and as a `RetryPolicy` under tower's `Retry`.
macro_rules! both {
    ($rules:expr $(, $option:ident $(::<$kind:ty>)? ($($value:expr)?))*) => {
        [
            $crate::support::Driver::Ours(
                tower_db_retry::RetryLayer::new($rules.parse().unwrap())
                    $(.$option$(::<$kind>)?($($value)?))*,
            ),
            $crate::support::Driver::Towers(
                tower_db_retry::RetryPolicy::new($rules.parse().unwrap())
                    $(.$option$(::<$kind>)?($($value)?))*,
            ),
        ]
    };
}
pub(crate) use both;

#[derive(Debug)]
pub enum Driver {
    Ours(tower_db_retry::RetryLayer),
    Towers(tower_db_retry::RetryPolicy),
}

impl Driver {
    pub fn over<R, S>(&self, inner: S) -> BoxCloneSyncService<R, (), S::Error>
    where
        R: Request + Send + 'static,
        S: tower::Service<R, Response = ()> + Clone + Send + Sync + 'static,
        S::Error: Classify + Send,
        S::Future: Send,
    {
        match self {
            Self::Ours(layer) => BoxCloneSyncService::new(layer.layer(inner)),
            Self::Towers(policy) => {
                BoxCloneSyncService::new(tower::retry::Retry::new(policy.clone(), inner))
            }
        }
    }

    /// Sends `request` to a service that always fails. Returns the attempts and the logged stop.
    pub async fn fail(
        &self,
        request: impl Request + Send + 'static,
        reply: impl Into<Reply>,
    ) -> (usize, String) {
        let (log, mock) = (Log::start(), Mock::always(reply));
        self.over(mock.clone()).oneshot(request).await.unwrap_err();
        (mock.calls(), log.last("stop"))
    }
}

pub fn stopped(attempts: usize, stop: tower_db_retry::Stop) -> (usize, String) {
    (attempts, stop.to_string())
}

/// A request of the user's own, with no stored analysis and no memory of a scope.
#[derive(Clone)]
pub struct Query(pub Dialect, pub Option<&'static str>);

impl Request for Query {
    fn dialect(&self) -> Dialect {
        self.0
    }

    fn sql(&self) -> Option<&str> {
        self.1
    }
}

pub fn pg(sql: &'static str) -> Statement {
    Statement::new(Dialect::Postgres, sql)
}

pub fn read() -> Statement {
    pg("select a from t")
}

pub fn write() -> Statement {
    pg("insert into t values (1)")
}

pub fn batch() -> Statement {
    pg("delete from t; delete from u")
}

pub fn mssql(number: i32) -> Failure {
    Code::mssql(number).into()
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The mock's own error, which must come through unwrapped.
pub fn failure(result: Result<(), BoxError>) -> Failure {
    *result.unwrap_err().downcast().unwrap()
}

/// Lets every task run until it waits, and `millis` of paused time go by.
pub async fn pass(millis: u64) {
    tokio::time::sleep(ms(millis)).await;
}
