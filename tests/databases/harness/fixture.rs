//! A fresh database for each test.

use std::rc::Rc;

use futures::future::{LocalBoxFuture, join};
use tempfile::TempDir;
use tokio::sync::watch;
use tower_db_retry::testing::{FaultProxy, Trigger};
use tower_db_retry::{Dialect, Driver, Error, Failure};

use super::facade::{Adapter, AnyDb, Db, Direct, Result, Session, Setup, Tx};
use super::{eventually, full_text};

/// `t` has no unique key, so a duplicate shows as a second row.
const SCHEMA: &str = "create table t (n bigint); create table uniq (n bigint primary key); \
    create table accounts (id bigint primary key, n bigint); create table ballast (n bigint); \
    insert into accounts values (1, 0), (2, 0), (3, 0), (4, 0)";

pub type Opening = LocalBoxFuture<'static, Result<Rc<dyn AnyDb>>>;

/// A driver, and a way to make a `Db` on it.
#[derive(Clone, Copy)]
pub struct Backend {
    pub dialect: Dialect,
    pub path: Path,
    pub open: fn(String, Setup, watch::Sender<Vec<Failure>>) -> Opening,
    session: fn(String) -> LocalBoxFuture<'static, Result<Session>>,
}

/// What stands between a `Db` and its server.
#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    Direct,
    PgBouncer,
    /// A round-robin balancer before three Galera nodes.
    Galera,
    /// Just one of them, for cases in which sessions wait for one another's locks.
    GaleraNode,
}

impl Backend {
    pub fn through(self, path: Path) -> Self {
        Self { path, ..self }
    }

    pub fn of<D: Adapter>() -> Self
    where
        Error: From<D::Error>,
    {
        Self {
            dialect: D::DIALECT,
            path: Path::Direct,
            open: |url, setup, retries| {
                Box::pin(async move {
                    let (lazy, builder) = (setup.lazy, setup.builder::<D>(retries));
                    Ok(Rc::new(if lazy {
                        builder.connect_lazy(&url)
                    } else {
                        builder.connect(&url).await
                    }?) as _)
                })
            },
            session: |url| {
                Box::pin(async move {
                    Ok(Box::new(Direct::<D>(
                        <D as Driver>::connect(&D::options(&url).unwrap()).await?,
                    )) as _)
                })
            },
        }
    }

    pub async fn connect(&self, url: &str, setup: Setup) -> Result<Db> {
        let url =
            setup.properties.iter().fold(url.to_owned(), |url, property| match self.dialect {
                Dialect::MsSql => format!("{url};{property}"),
                _ => format!("{url}{}{property}", if url.contains('?') { '&' } else { '?' }),
            });
        let (sender, retries) = watch::channel(Vec::new());
        Ok(Db { inner: (self.open)(url, setup, sender).await?, retries })
    }

    pub async fn session(&self, url: &str) -> Session {
        (self.session)(url.to_owned()).await.unwrap_or_else(|error| panic!("{}", full_text(&error)))
    }
}

pub struct Fixture {
    pub backend: Backend,
    pub dialect: Dialect,
    pub url: String,
    /// For the test's own sessions, which go round a pooler.
    direct_url: String,
    pub name: String,
    /// A cluster's.
    nodes: Vec<String>,
    server: Option<String>,
    _files: Option<TempDir>,
}

impl Fixture {
    /// On the server that the environment names.
    pub async fn new(backend: Backend) -> Self {
        let variable = match backend.dialect {
            _ if backend.path == Path::PgBouncer => return Self::behind_pgbouncer(backend).await,
            _ if backend.path != Path::Direct => return Self::on_galera(backend).await,
            Dialect::Postgres => "POSTGRES_URL",
            Dialect::MySql => "MYSQL_URL",
            Dialect::MsSql => "MSSQL_URL",
            _ => {
                let files = tempfile::tempdir().unwrap();
                let url = format!("sqlite:{}?mode=rwc", files.path().join("test.db").display());
                let dialect = backend.dialect;
                return Self {
                    backend,
                    dialect,
                    direct_url: url.clone(),
                    url,
                    name: String::new(),
                    nodes: Vec::new(),
                    server: None,
                    _files: Some(files),
                }
                .filled()
                .await;
            }
        };
        Self::on(backend, &from_environment(variable)).await
    }

    async fn on_galera(backend: Backend) -> Self {
        let balancer = from_environment("GALERA_URL");
        let members = "select variable_value from information_schema.global_status \
                       where variable_name = 'wsrep_incoming_addresses'";
        let members = backend.session(&balancer).await.run(members).await.remove(0);
        let (login, _) = balancer.split_once('@').unwrap();
        let nodes: Vec<_> = members.split(',').map(|node| format!("{login}@{node}/test")).collect();
        let mut fixture = Self { nodes: nodes.clone(), ..Self::on(backend, &nodes[0]).await };
        if backend.path == Path::Galera {
            fixture.url = with_database(&balancer, &fixture.name);
        }
        fixture.catch_up().await;
        fixture
    }

    async fn catch_up(&self) {
        for node in &self.nodes {
            self.backend.session(node).await.run("set wsrep_sync_wait = 1; begin; commit").await;
        }
    }

    async fn behind_pgbouncer(backend: Backend) -> Self {
        let pooler = from_environment("PGBOUNCER_URL");
        let port = backend.session(&pooler).await.run("select inet_server_port()::text").await;
        let (host, _) = pooler.rsplit_once(':').unwrap();
        let fixture = Self::on(backend, &format!("{host}:{}/postgres", port[0])).await;
        Self { url: with_database(&pooler, &fixture.name), ..fixture }
    }

    pub async fn on(backend: Backend, server: &str) -> Self {
        let name = format!("retry_test_{:016x}", fastrand::u64(..));
        let mut admin = backend.session(server).await;
        admin.run(&format!("create database {name}")).await;
        if backend.dialect == Dialect::Postgres {
            admin.run(&format!("alter database {name} set deadlock_timeout = '20ms'")).await;
        }
        let url = match backend.dialect {
            Dialect::MsSql => format!("{server};database={name}"),
            _ => with_database(server, &name),
        };
        Self {
            backend,
            dialect: backend.dialect,
            direct_url: url.clone(),
            url,
            name,
            nodes: Vec::new(),
            server: Some(server.to_owned()),
            _files: None,
        }
        .filled()
        .await
    }

    async fn filled(self) -> Self {
        self.run(SCHEMA).await;
        self
    }

    /// Leaves a server of the user's as it was found.
    pub async fn remove(self) {
        let Some(server) = &self.server else { return };
        let force = if self.dialect == Dialect::Postgres { " with (force)" } else { "" };
        let (name, mut admin) = (&self.name, self.backend.session(server).await);
        if self.dialect == Dialect::MsSql {
            let evict = format!("alter database {name} set single_user with rollback immediate");
            admin.batch(&evict).await.ok();
        }
        admin.batch(&format!("drop database {name}{force}")).await.ok();
    }

    pub async fn db(&self) -> Db {
        self.db_with(Setup::default()).await
    }

    pub async fn db_with(&self, setup: Setup) -> Db {
        self.db_at(&self.url, setup).await
    }

    pub async fn db_at(&self, url: &str, setup: Setup) -> Db {
        if let Some(ledger) = &setup.ledger {
            self.run(&ledger.ddl(self.dialect).unwrap()).await;
        }
        self.backend
            .connect(url, setup)
            .await
            .unwrap_or_else(|error| panic!("{}", full_text(&error)))
    }

    pub async fn proxied(&self, setup: Setup) -> (Db, FaultProxy) {
        let proxy = FaultProxy::start(&self.url).await.unwrap();
        (self.db_at(proxy.url(), setup).await, proxy)
    }

    pub async fn session(&self) -> Session {
        self.backend.session(&self.direct_url).await
    }

    pub async fn run(&self, sql: &str) -> Vec<String> {
        self.catch_up().await;
        let rows = self.session().await.run(sql).await;
        self.catch_up().await;
        rows
    }

    pub async fn numbers(&self, sql: &str) -> Vec<i64> {
        self.run(sql).await.iter().map(|text| text.parse().unwrap()).collect()
    }

    /// What `t` holds, as another session sees it.
    pub async fn stored(&self) -> Vec<i64> {
        self.numbers("select n from t order by n").await
    }

    pub fn pick<T>(&self, postgres: T, mysql: T, sqlite: T) -> T {
        match self.dialect {
            Dialect::Postgres => postgres,
            Dialect::MySql => mysql,
            _ => sqlite,
        }
    }

    /// The request that commits a lone statement. Behind a pooler, that runs in a transaction.
    pub fn commit_of(&self, sql: &str) -> Trigger {
        if self.backend.path == Path::PgBouncer { Trigger::commit() } else { Trigger::sql(sql) }
    }

    /// A binary literal.
    pub fn bytes(&self, hex: &str) -> String {
        match self.dialect {
            Dialect::Postgres => format!("'\\x{hex}'"),
            Dialect::MsSql => format!("0x{hex}"),
            _ => format!("x'{hex}'"),
        }
    }

    /// A setup whose lock waits end soon, with an error.
    pub fn impatient(&self) -> Setup {
        let sql = self.pick(
            "set lock_timeout = '30ms'",
            "set innodb_lock_wait_timeout = 1",
            "pragma busy_timeout = 10",
        );
        Setup { session_sql: Some(sql.into()), ..Setup::default() }
    }

    /// A session in a transaction that holds account 2's lock. It is heavier and more patient
    /// than any of ours, so it wins deadlocks.
    pub async fn rival(&self) -> Session {
        let mut rival = self.session().await;
        rival
            .run(self.pick("set deadlock_timeout = '1min'; begin", "begin", "begin immediate"))
            .await;
        rival.run(&format!("insert into ballast values (0){}", ", (0)".repeat(50))).await;
        rival.run("update accounts set n = n + 100 where id = 2").await;
        rival
    }

    /// Runs `take_both`, which must lock account 1 and then account 2, as a deadlock's victim.
    pub async fn as_deadlock_victim<T>(
        &self,
        tx: &mut Tx,
        take_second: impl AsyncFnOnce(&mut Tx) -> Result<T>,
    ) -> Result<T> {
        let mut rival = self.rival().await;
        tx.execute("update accounts set n = n + 1 where id = 1").await?;
        let victim = async {
            self.until_blocked().await;
            take_second(tx).await
        };
        join(victim, rival.run("update accounts set n = n + 100 where id = 1; rollback")).await.0
    }

    pub async fn lose_deadlock(&self, tx: &mut Tx) -> Result<i64> {
        self.as_deadlock_victim(tx, async |tx| {
            tx.execute("update accounts set n = n + 1 where id = 2").await
        })
        .await
    }

    /// Waits until some session of this database waits for a row lock.
    pub async fn until_blocked(&self) {
        self.until_counted(
            "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
            "select count(*) from information_schema.processlist where db = database() and info is not null \
             and id <> connection_id() and state in ('Updating', 'updating', 'Update', 'update', 'Statistics', 'statistics')",
            |blocked| blocked > 0,
        )
        .await;
    }

    /// How many sessions of this database are running `sql`.
    pub async fn running(&self, sql: &str) -> i64 {
        let count = self.pick(
            "pg_stat_activity where datname = current_database() and state = 'active' and query",
            "information_schema.processlist where db = database() and info",
            "",
        );
        self.numbers(&format!("select count(*) from {count} like '{sql}%'")).await[0]
    }

    /// Waits until the server has ended every transaction in this database.
    pub async fn until_no_transaction_is_open(&self) {
        self.until_counted(
            "select count(*) from pg_stat_activity where datname = current_database() \
             and backend_type = 'client backend' and xact_start is not null and pid <> pg_backend_pid()",
            // InnoDB's own list is cached. A transaction that wrote would hold this up.
            "lock tables t write, accounts write, uniq write; unlock tables; select 0",
            |open| open == 0,
        )
        .await;
    }

    async fn until_counted(&self, postgres: &str, mysql: &str, is_done: fn(u32) -> bool) {
        let mut session = self.session().await;
        let sql = self.pick(postgres, mysql, "begin exclusive; rollback; select 0");
        eventually(sql, async || is_done(session.run(sql).await[0].parse().unwrap())).await;
    }

    /// Ends every other session of this database, and waits until they are gone.
    pub async fn kill_sessions(&self) {
        let mut session = self.session().await;
        let others = self.pick(
            "select pid from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()",
            "select id from information_schema.processlist where db = database() and id <> connection_id()",
            "",
        );
        for id in session.run(others).await {
            session
                .batch(&self.pick(
                    format!("select pg_terminate_backend({id})"),
                    format!("kill {id}"),
                    id,
                ))
                .await
                .ok();
        }
        eventually(others, async || session.run(others).await.is_empty()).await;
    }
}

fn from_environment(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

/// `url`, for a user whose password is their name.
pub fn as_user(url: &str, user: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap();
    format!("{scheme}://{user}:{user}@{}", rest.split_once('@').unwrap().1)
}

/// `url`, naming another database.
pub fn with_database(url: &str, name: &str) -> String {
    let (address, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let authority = address.find("://").unwrap() + 3;
    let path = address[authority..].find('/').map_or(address.len(), |slash| authority + slash);
    format!("{}/{name}{query}", &address[..path])
}
