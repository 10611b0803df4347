//! Several hosts in one URL, and passwords that change.
//!
//! `scripts/test --release --test databases promotion -- --nocapture` prints how long a promotion takes to show.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{PgDb, TokioPostgres};

use super::load::{Audit, Load};
use super::*;

/// One URL with the hosts of both.
fn both(first: &str, second: &str, role: &str) -> String {
    let address = |url: &str| url.split_once('@').unwrap().1.split_once('/').unwrap().0.to_owned();
    let hosts = format!("{},{}", address(first), address(second));
    format!("{}?target_session_attrs={role}", first.replace(&address(first), &hosts))
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn the_host_with_the_right_role_is_used() {
    let (primary, f) = own_postgres().await;
    let standby = primary.standby(false).await;
    let replica = with_database(standby.url(), &f.name);
    let is_standby = "select pg_is_in_recovery()::int::bigint";
    let backends = [Backend::of::<Postgres>(), Backend::of::<TokioPostgres>()];
    let impatient = || Setup { connect_timeout: Some(millis(1000)), ..Setup::default() };
    let mut readers = Vec::new();
    for backend in backends {
        let writer =
            backend.connect(&both(&replica, &f.url, "read-write"), impatient()).await.unwrap();
        writer.execute("insert into t values (1)").await.unwrap();
        let reader =
            backend.connect(&both(&f.url, &replica, "prefer-standby"), impatient()).await.unwrap();
        assert_eq!(reader.first(is_standby).await.unwrap(), Some(1));
        readers.push(reader);
    }
    standby.freeze().await;
    for backend in backends {
        let writer =
            backend.connect(&both(&replica, &f.url, "read-write"), impatient()).await.unwrap();
        writer.execute("insert into t values (1)").await.unwrap();
    }
    standby.crash().await;
    for reader in readers {
        assert_eq!(reader.first(is_standby).await.unwrap(), Some(0));
    }
    assert_eq!(f.stored().await, [1; 4]);
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_demoted_mariadb_is_left_for_the_next_host() {
    let servers = [Server::mysql().await, Server::mysql().await];
    let (backend, mut admins) = (Backend::of::<MySql>(), Vec::new());
    for server in &servers {
        let mut admin = backend.session(server.url()).await;
        admin.run("create table t (n bigint); create user app identified by 'app'; grant all on test.* to app").await;
        admins.push(admin);
    }
    admins[0].run("set global read_only = 1").await;
    let url = as_user(&both(servers[0].url(), servers[1].url(), "read-write"), "app");
    let db = backend.connect(&url, Setup::default()).await.unwrap();
    db.execute("insert into t values (1)").await.unwrap();
    admins[1].run("set global read_only = 1").await;
    admins[0].run("set global read_only = 0").await;
    db.execute("insert into t values (2)").await.unwrap();
    assert_eq!(admins[1].run("select n from t").await, ["1"]);
    assert_eq!(admins[0].run("select n from t").await, ["2"]);
}

async fn promote_under_load(is_frozen: bool) {
    let (primary, f) = own_postgres().await;
    f.run(&tower_db_retry::Ledger::default().ddl(f.dialect).unwrap()).await;
    let standby = primary.standby(true).await;
    let new_url = with_database(standby.url(), &f.name);
    let db =
        f.backend.connect(&both(&f.url, &new_url, "read-write"), Setup::ledger()).await.unwrap();
    let load = Load::default();
    let events = async {
        if is_frozen {
            primary.freeze().await
        } else {
            primary.crash().await
        }
        let mut observer = f.backend.session(&new_url).await;
        observer.run("select pg_promote(false)").await;
        let mut ask = async |sql| observer.run(sql).await.remove(0);
        eventually("it is promoted", async || ask("select pg_is_in_recovery()").await == "f").await;
        let (promoted, rows) = (Instant::now(), ask("select count(*) from t").await);
        eventually("a commit lands", async || ask("select count(*) from t").await != rows).await;
        println!("frozen: {is_frozen}, first commit {:?} after the promotion", promoted.elapsed());
    };
    let answers = load.during(&db, events).await;
    let stored = f.backend.session(&new_url).await.run("select n from t").await;
    let audit =
        Audit::new(&answers, &stored.iter().map(|n| n.parse().unwrap()).collect::<Vec<_>>());
    audit.assert_is_truthful();
    assert_eq!((audit.unknown, audit.not_applied), (0, 0), "{audit:?}");
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_promotion_after_a_crash_is_followed() {
    promote_under_load(false).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_promotion_after_a_freeze_is_followed() {
    promote_under_load(true).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn each_login_asks_for_the_password() {
    let (_server, f) = own_postgres().await;
    f.run("create role app login password 'first'; grant all on t to app").await;
    let (proxy, password) =
        (FaultProxy::start(as_user(&f.url, "app")).await.unwrap(), Arc::new(Mutex::new("first")));
    let vault = password.clone();
    let builder = PgDb::builder().before_connect(move |options| {
        let password = *vault.lock().unwrap();
        async move { Ok(options.password(password)) }
    });
    let db = builder.connect(proxy.url()).await.unwrap();
    f.run("alter role app password 'second'").await;
    *password.lock().unwrap() = "second";
    f.kill_sessions().await;
    db.transaction(async |tx| sqlx::query("insert into t values (1)").execute(tx).await)
        .await
        .unwrap();
    assert_eq!((proxy.accepted(), f.stored().await), (2, vec![1]));
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn silence_ends_though_the_server_refuses_a_second_login() {
    let (_server, f) = own_postgres().await;
    f.run("create role app login password 'app'; grant all on t to app").await;
    let proxy = FaultProxy::start(as_user(&f.url, "app")).await.unwrap();
    let db = f
        .db_at(proxy.url(), Setup { silence_timeout: Some(millis(400)), ..Setup::default() })
        .await;
    f.run("alter role app password 'changed'").await;
    proxy.inject(Trigger::sql("insert into t"), Fault::SilenceReply);
    let write = tokio::time::timeout(millis(60_000), db.execute("insert into t values (1)"));
    unknown(write.await.expect("it does not hang"));
}
