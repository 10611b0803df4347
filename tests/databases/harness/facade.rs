//! `Db` and `Tx` with the driver erased, so that the suite is written and compiled once.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::watch;
use tower::timeout::TimeoutLayer;
use tower_db_retry::{
    DbBuilder, Driver, Error, Failure, IdempotencyKey, Ledger, Scoped, Stats, TextRows, TxOptions,
};

pub type Result<T> = std::result::Result<T, Error>;
pub type Reply<'a, T> = LocalBoxFuture<'a, Result<T>>;

/// Which of the driver's query methods to use.
#[derive(Clone, Copy)]
pub enum Method {
    Execute,
    /// Plain text, which may hold several statements.
    Script,
    /// The first column of every row, as a number.
    All,
    First,
}

/// Sends SQL the way that a driver's users do.
pub trait Adapter: Driver {
    async fn on_db(
        db: &tower_db_retry::Db<Self>,
        method: Method,
        sql: &str,
    ) -> std::result::Result<Vec<i64>, Self::Error>;

    async fn on_tx(
        tx: &mut tower_db_retry::Tx<Self>,
        method: Method,
        sql: &str,
    ) -> std::result::Result<Vec<i64>, Self::Error>;
}

/// How a test wants its `Db`. The default is the product's.
#[derive(Clone, Default)]
pub struct Setup {
    pub rules: &'static str,
    /// Retry properties for the connection string, as `name=value` pairs.
    pub properties: &'static [&'static str],
    pub max_connections: Option<u32>,
    pub attempt_timeout: Option<Duration>,
    pub session_sql: Option<String>,
    pub ledger: Option<Ledger>,
    pub no_transaction_id_check: bool,
    pub no_gate: bool,
    pub check_timeout: Option<Duration>,
    pub reply_timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub outage_timeout: Option<Duration>,
    pub acquire_timeout: Option<Duration>,
    pub max_waiters: Option<usize>,
    pub min_connections: Option<u32>,
    pub idle_timeout: Option<Duration>,
    pub max_lifetime: Option<Duration>,
    pub silence_timeout: Option<Duration>,
    pub query_timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    pub forbidden_word: Option<&'static str>,
    pub lazy: bool,
}

impl Setup {
    pub fn rules(rules: &'static str) -> Self {
        Self { rules, ..Self::default() }
    }

    /// So that the next call gets the same connection, if that is kept.
    pub fn one_connection() -> Self {
        Self { max_connections: Some(1), ..Self::default() }
    }

    pub fn ledger() -> Self {
        Self { ledger: Some(Ledger::default()), ..Self::default() }
    }

    pub fn builder<D: Driver>(self, retries: watch::Sender<Vec<Failure>>) -> DbBuilder<D> {
        let mut builder = tower_db_retry::Db::<D>::builder()
            .settings(self.rules.parse::<tower_db_retry::Rules>().unwrap())
            .transaction_id_check(!self.no_transaction_id_check)
            .contention_gate(!self.no_gate)
            .on_retry(move |event| {
                retries.send_modify(|retries| retries.push(event.failure));
                ControlFlow::Continue(())
            });
        macro_rules! set {
            ($($field:ident => $method:ident),+) => {$(
                if let Some(value) = self.$field {
                    builder = builder.$method(value);
                }
            )+};
        }
        set!(max_connections => max_connections, ledger => ledger, max_waiters => max_waiters, check_timeout => commit_check_timeout,
            reply_timeout => reply_timeout, connect_timeout => connect_timeout, outage_timeout => outage_timeout,
            acquire_timeout => acquire_timeout, min_connections => min_connections, idle_timeout => idle_timeout,
            max_lifetime => max_lifetime, silence_timeout => silence_timeout, query_timeout => query_timeout,
            deadline => deadline);
        if let Some(limit) = self.attempt_timeout {
            builder = builder.layer(TimeoutLayer::new(limit));
        }
        if let Some(word) = self.forbidden_word {
            builder = builder.authorized_sql(move |sql| !sql.contains(word));
        }
        if let Some(sql) = self.session_sql {
            builder = builder.after_connect(move |connection| {
                let sql = sql.clone();
                Box::pin(async move { Ok(D::batch(connection, &sql).await.map(drop)?) })
            });
        }
        builder
    }
}

pub trait Body<T = i64> {
    fn call<'a>(&'a self, tx: &'a mut Tx) -> Reply<'a, T>;
}

impl<T, F: AsyncFn(&mut Tx) -> Result<T>> Body<T> for F {
    fn call<'a>(&'a self, tx: &'a mut Tx) -> Reply<'a, T> {
        Box::pin(async move { self(tx).await })
    }
}

pub type Tx = dyn AnyTx;

pub trait AnyTx {
    fn send<'a>(&'a mut self, method: Method, sql: &'a str) -> Reply<'a, Vec<i64>>;
    fn nested<'a>(&'a mut self, body: &'a dyn Body) -> Reply<'a, i64>;
}

impl<D: Adapter> AnyTx for tower_db_retry::Tx<D>
where
    Error: From<D::Error>,
{
    fn send<'a>(&'a mut self, method: Method, sql: &'a str) -> Reply<'a, Vec<i64>> {
        Box::pin(async move { Ok(D::on_tx(self, method, sql).await?) })
    }

    fn nested<'a>(&'a mut self, body: &'a dyn Body) -> Reply<'a, i64> {
        Box::pin(self.savepoint(async |tx| body.call(tx).await))
    }
}

impl Tx {
    /// Gives 0, so that it can end a body.
    pub async fn execute(&mut self, sql: &str) -> Result<i64> {
        self.send(Method::Execute, sql).await.map(|_| 0)
    }

    pub async fn script(&mut self, sql: &str) -> Result<i64> {
        self.send(Method::Script, sql).await.map(|_| 0)
    }

    pub async fn all(&mut self, sql: &str) -> Result<Vec<i64>> {
        self.send(Method::All, sql).await
    }

    pub async fn first(&mut self, sql: &str) -> Result<Option<i64>> {
        Ok(self.send(Method::First, sql).await?.pop())
    }

    pub async fn savepoint(&mut self, body: impl AsyncFn(&mut Tx) -> Result<i64>) -> Result<i64> {
        self.nested(&body).await
    }
}

pub trait AnyDb {
    fn send<'a>(&'a self, method: Method, sql: &'a str) -> Reply<'a, Vec<i64>>;
    fn run<'a>(
        &'a self,
        options: TxOptions,
        body: &'a dyn Body,
        lookup: Option<&'a dyn Body<Option<i64>>>,
    ) -> Reply<'a, i64>;
    fn once<'a>(
        &'a self,
        options: TxOptions,
        key: IdempotencyKey<Scoped>,
        input: i64,
        body: &'a dyn Body,
    ) -> Reply<'a, (i64, bool)>;
    fn declared(&self, idempotent: bool) -> Rc<dyn AnyDb>;
    fn with_setting(&self, name: &str, value: &str) -> Rc<dyn AnyDb>;
    fn create_ledger(&self) -> Reply<'_, ()>;
    fn prune_ledger(&self) -> Reply<'_, u64>;
    fn stats(&self) -> Stats;
    fn close(&self) -> LocalBoxFuture<'_, bool>;
}

impl<D: Adapter> AnyDb for tower_db_retry::Db<D>
where
    Error: From<D::Error>,
{
    fn send<'a>(&'a self, method: Method, sql: &'a str) -> Reply<'a, Vec<i64>> {
        Box::pin(async move { Ok(D::on_db(self, method, sql).await?) })
    }

    fn run<'a>(
        &'a self,
        options: TxOptions,
        body: &'a dyn Body,
        lookup: Option<&'a dyn Body<Option<i64>>>,
    ) -> Reply<'a, i64> {
        let body = async move |tx: &mut tower_db_retry::Tx<D>| body.call(tx).await;
        match lookup {
            None => self.transaction_with(options, body).boxed_local(),
            Some(lookup) => self
                .transaction_with_lookup(options, body, async move |tx| lookup.call(tx).await)
                .boxed_local(),
        }
    }

    fn once<'a>(
        &'a self,
        options: TxOptions,
        key: IdempotencyKey<Scoped>,
        input: i64,
        body: &'a dyn Body,
    ) -> Reply<'a, (i64, bool)> {
        Box::pin(async move {
            let result =
                self.idempotent_with(options, key, &input, async |tx| body.call(tx).await).await?;
            Ok((result.value, result.replayed))
        })
    }

    fn declared(&self, idempotent: bool) -> Rc<dyn AnyDb> {
        Rc::new(if idempotent { self.assume_idempotent() } else { self.assume_atomic() })
    }

    fn with_setting(&self, name: &str, value: &str) -> Rc<dyn AnyDb> {
        Rc::new(self.with_setting(name, value))
    }

    fn create_ledger(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(self.create_ledger().await?) })
    }

    fn prune_ledger(&self) -> Reply<'_, u64> {
        Box::pin(async { Ok(self.prune_ledger().await?) })
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    fn close(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(self.close())
    }
}

#[derive(Clone)]
pub struct Db {
    pub inner: Rc<dyn AnyDb>,
    pub retries: watch::Receiver<Vec<Failure>>,
}

impl Db {
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.inner.send(Method::Execute, sql).await.map(drop)
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        self.inner.send(Method::Script, sql).await.map(drop)
    }

    pub async fn all(&self, sql: &str) -> Result<Vec<i64>> {
        self.inner.send(Method::All, sql).await
    }

    pub async fn first(&self, sql: &str) -> Result<Option<i64>> {
        Ok(self.inner.send(Method::First, sql).await?.pop())
    }

    pub async fn transaction(&self, body: impl AsyncFn(&mut Tx) -> Result<i64>) -> Result<i64> {
        self.transaction_with(TxOptions::default(), body).await
    }

    pub async fn transaction_with(
        &self,
        options: TxOptions,
        body: impl AsyncFn(&mut Tx) -> Result<i64>,
    ) -> Result<i64> {
        self.inner.run(options, &body, None).await
    }

    pub async fn transaction_with_lookup(
        &self,
        options: TxOptions,
        body: impl AsyncFn(&mut Tx) -> Result<i64>,
        lookup: impl AsyncFn(&mut Tx) -> Result<Option<i64>>,
    ) -> Result<i64> {
        self.inner.run(options, &body, Some(&lookup)).await
    }

    /// The value, and whether it was a replay.
    pub async fn idempotent(
        &self,
        key: impl Into<IdempotencyKey<Scoped>>,
        input: i64,
        body: impl AsyncFn(&mut Tx) -> Result<i64>,
    ) -> Result<(i64, bool)> {
        self.inner.once(TxOptions::default(), key.into(), input, &body).await
    }

    pub fn assume_idempotent(&self) -> Self {
        Self { inner: self.inner.declared(true), ..self.clone() }
    }

    pub fn assume_atomic(&self) -> Self {
        Self { inner: self.inner.declared(false), ..self.clone() }
    }

    pub fn with_setting(&self, name: &str, value: &str) -> Self {
        Self { inner: self.inner.with_setting(name, value), ..self.clone() }
    }

    /// The failures that were retried so far.
    pub fn retries(&self) -> Vec<Failure> {
        self.retries.borrow().clone()
    }

    /// Waits for the first retry.
    pub async fn retried(&self) {
        self.retries.clone().wait_for(|retries| !retries.is_empty()).await.unwrap();
    }
}

/// A connection of the driver's own, with none of the product in between.
pub trait AnySession {
    fn batch<'a>(&'a mut self, sql: &'a str) -> Reply<'a, TextRows>;
}

pub struct Direct<D: Driver>(pub D::Connection);

impl<D: Driver> AnySession for Direct<D> {
    fn batch<'a>(&'a mut self, sql: &'a str) -> Reply<'a, TextRows> {
        Box::pin(D::batch(&mut self.0, sql))
    }
}

pub type Session = Box<dyn AnySession>;

impl dyn AnySession {
    /// The first column of every row.
    pub async fn run(&mut self, sql: &str) -> Vec<String> {
        let rows = self
            .batch(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {}", super::full_text(&error)));
        rows.into_iter().filter_map(|row| row.into_iter().next().flatten()).collect()
    }
}
