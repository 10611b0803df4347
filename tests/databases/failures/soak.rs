//! Two processes write through faulty networks, and every answer is checked against the table.
//!
//! Long run: `SOAK_TRANSACTIONS=100000 scripts/test --release --test databases soak -- --nocapture`.
//! `SOAK_SEED` changes the faults.

use std::env;
use std::process::Stdio;

use futures::{StreamExt, stream};
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{Dialect, Ledger};

use super::load::{Answer, Audit, setting};
use super::*;

/// Fewer than each process has callers.
const POOL_SIZE: u32 = 6;

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Default,
    Ledger,
    /// Repeats a transaction after any error, with no check.
    Naive,
}

/// Runs the soak. In the two processes that it starts, the same test runs the clients and exits.
async fn soak(dialect: Dialect, client: Client, crashes: u64) -> Audit {
    let transactions = setting("SOAK_TRANSACTIONS", 1200);
    let is_postgres = dialect == Dialect::Postgres;
    if let Ok(url) = env::var("SOAK_URL") {
        let backend = if is_postgres { Backend::of::<Postgres>() } else { Backend::of::<MySql>() };
        let answers =
            work(backend, &url, client, setting("SOAK_WORKER", 0), transactions / 2).await;
        std::fs::write(env::var("SOAK_ANSWERS").unwrap(), serde_json::to_vec(&answers).unwrap())
            .unwrap();
        std::process::exit(0);
    }

    let (server, f) = if is_postgres { own_postgres().await } else { own_mysql().await };
    f.run(&Ledger::default().ddl(dialect).unwrap()).await;
    let test = std::thread::current().name().unwrap().to_owned();
    let workers = [0, 1].map(|worker: u64| {
        let answers = tempfile::NamedTempFile::new().unwrap();
        let mut command = tokio::process::Command::new(env::current_exe().unwrap());
        command
            .args([&test, "--exact", "--ignored", "--nocapture"])
            .stdout(Stdio::null())
            .kill_on_drop(true);
        command
            .env("SOAK_URL", &f.url)
            .env("SOAK_WORKER", worker.to_string())
            .env("SOAK_ANSWERS", answers.path());
        (command.spawn().unwrap(), answers)
    });
    let crashes = crashes * transactions.div_ceil(20_000);
    for crash in 1..=crashes {
        let (mut session, due) = (f.session().await, transactions * crash / (crashes + 2));
        while session.run("select count(*) from t").await[0].parse::<u64>().unwrap() < due {
            tokio::time::sleep(millis(50)).await;
        }
        server.crash().await;
        server.start().await;
    }
    let mut answers = Vec::new();
    for (mut process, file) in workers {
        tokio::select! {
            status = process.wait() => assert!(status.unwrap().success()),
            () = watch_running_statements(&f) => {}
        }
        answers.extend(
            serde_json::from_slice::<Vec<(i64, Answer)>>(&std::fs::read(file).unwrap()).unwrap(),
        );
    }
    f.until_no_transaction_is_open().await;
    let audit = Audit::new(&answers, &f.stored().await);
    println!("{test}: {} transactions, {crashes} crashes: {audit:?}", answers.len());
    audit
}

/// The server never runs more of the clients' statements than their two pools have connections.
async fn watch_running_statements(f: &Fixture) {
    loop {
        let running = f.running("update accounts").await;
        assert!(running <= 2 * i64::from(POOL_SIZE), "{running} are running");
        tokio::time::sleep(millis(50)).await;
    }
}

async fn work(
    backend: Backend,
    url: &str,
    client: Client,
    worker: u64,
    count: u64,
) -> Vec<(i64, Answer)> {
    let seed = setting("SOAK_SEED", 1) * 2 + worker;
    let proxy = FaultProxy::start(url).await.unwrap();
    let setup = match client {
        Client::Default => Setup::default(),
        Client::Ledger => Setup::ledger(),
        Client::Naive => Setup { no_transaction_id_check: true, ..Setup::rules("none") },
    };
    let (max_connections, silence_timeout) = (Some(POOL_SIZE), Some(millis(1200)));
    let setup = Setup { lazy: true, max_connections, silence_timeout, ..setup };
    let db = &backend.connect(proxy.url(), setup).await.unwrap();
    proxy.seed(seed);
    // Together these cut a tenth of all COMMITs.
    for fault in
        [Fault::CutBefore, Fault::CutDuring, Fault::LoseReply, Fault::DeliverLate(millis(20))]
    {
        proxy.inject(Trigger::commit().chance(0.026), fault);
    }
    for fault in [Fault::CutBefore, Fault::CutDuring, Fault::LoseReply] {
        proxy.inject(Trigger::statement().chance(0.003), fault);
    }
    for fault in [Fault::Silence, Fault::SilenceReply] {
        proxy.inject(Trigger::statement().chance(0.0005), fault);
    }

    let mut rng = fastrand::Rng::with_seed(seed);
    let calls = (0..count).map(|index| {
        let (n, account) = ((worker * count + index) as i64, rng.u8(1..=4));
        let patience =
            (rng.u8(..100) < 3).then(|| std::time::Duration::from_micros(rng.u64(..20_000)));
        let body = async move |tx: &mut Tx| {
            tx.script(&format!("insert into t values ({n})")).await?;
            tx.execute(&format!("update accounts set n = n + 1 where id = {account}")).await
        };
        async move {
            let call = async {
                let mut result = db.transaction(body).await;
                while client == Client::Naive && result.is_err() {
                    result = db.transaction(body).await;
                }
                Answer::of(&result)
            };
            match patience {
                Some(patience) => {
                    (n, tokio::time::timeout(patience, call).await.unwrap_or(Answer::Dropped))
                }
                None => (n, call.await),
            }
        }
    });
    stream::iter(calls).buffer_unordered(8).collect().await
}

async fn is_never_in_doubt(dialect: Dialect, client: Client, crashes: u64) {
    let audit = soak(dialect, client, crashes).await;
    audit.assert_is_truthful();
    assert!(audit.unknown == 0 && audit.dropped > 0, "{audit:?}");
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn postgres_by_transaction_id() {
    is_never_in_doubt(Dialect::Postgres, Client::Default, 0).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn postgres_by_transaction_id_with_crashes() {
    soak(Dialect::Postgres, Client::Default, 2).await.assert_is_truthful();
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn postgres_by_ledger_with_crashes() {
    is_never_in_doubt(Dialect::Postgres, Client::Ledger, 2).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn mysql_by_ledger_with_crashes() {
    is_never_in_doubt(Dialect::MySql, Client::Ledger, 2).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn mysql_with_no_check_and_crashes() {
    soak(Dialect::MySql, Client::Default, 2).await.assert_is_truthful();
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_loop_that_retries_everything_is_caught() {
    assert!(soak(Dialect::Postgres, Client::Naive, 0).await.duplicates > 0);
}
