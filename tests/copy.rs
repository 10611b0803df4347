//! `COPY` inside a transaction, on both PostgreSQL drivers, directly and behind PgBouncer.

use std::error::Error as _;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{env, future, io};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{Db, DbBuilder, Driver, Error, ErrorKind, Outcome, TxOptions};

const IN: &str = "copy t from stdin";
const OUT: &str = "copy (select generate_series(1, 3)) to stdout";
const LONG_OUT: &str = "copy (select repeat('x', 999) from generate_series(1, 40000)) to stdout";
const SILENCE: Duration = Duration::from_millis(1000);

/// A database of the test's own, with a table `t` whose trigger fails on the value 13.
struct Fixture {
    url: String,
    name: String,
    admin: Client,
    observer: Client,
}

impl Fixture {
    async fn new(variable: &str) -> Self {
        let server = env::var(variable).expect("scripts/test sets it");
        let (admin, name) = (client(&server).await, format!("copy_{}", fastrand::u64(..)));
        admin.batch_execute(&format!("create database {name}")).await.unwrap();
        let (address, query) = server.split_once('?').unwrap_or((&server, ""));
        let url = format!("{}/{name}?{query}", address.rsplit_once('/').unwrap().0);
        let url = url.trim_end_matches('?').to_owned();
        let observer = client(&url).await;
        let schema = "create table t (n int primary key);
            create function fail() returns trigger language plpgsql
                as $$ begin raise exception 'no' using errcode = tg_argv[0]; end $$;
            create trigger unlucky after insert on t
                for each row when (new.n = 13) execute function fail('P0013')";
        observer.batch_execute(schema).await.unwrap();
        Self { url, name, admin, observer }
    }

    async fn value(&self, sql: &str) -> String {
        let reply = self.observer.simple_query(sql).await.unwrap();
        let value = reply.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        value.unwrap_or_default().to_owned()
    }

    async fn stored(&self) -> String {
        self.value("select string_agg(n::text, ',' order by n) from t").await
    }

    async fn remove(self) {
        let sql = format!("drop database {} with (force)", self.name);
        self.admin.batch_execute(&sql).await.unwrap();
    }
}

async fn client(url: &str) -> Client {
    let (client, socket) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(socket);
    client
}

/// With one connection, whatever a `COPY` leaves on it meets the next call.
fn builder<D: Driver>() -> DbBuilder<D> {
    Db::builder().max_connections(1)
}

fn lines(numbers: impl IntoIterator<Item = u32>) -> impl Stream<Item = io::Result<String>> {
    stream::iter(numbers).map(|n| Ok(format!("{n}\n")))
}

#[track_caller]
fn failed<T>(result: Result<T, impl Into<Error>>) -> Error {
    let error: Error = result.err().expect("it fails").into();
    assert_eq!(error.outcome(), Outcome::NotApplied, "{error}");
    error
}

fn sqlstate(error: &Error) -> String {
    error.failure().code.and_then(|code| code.sqlstate().map(Into::into)).unwrap_or_default()
}

macro_rules! each_setup {
    ($(async fn $name:ident($fixture:ident) $body:block)+) => {
        each_setup!(@ sqlx_direct, sqlx::Postgres, "POSTGRES_URL", $($name $fixture $body)+);
        each_setup!(@ sqlx_pooled, sqlx::Postgres, "PGBOUNCER_URL", $($name $fixture $body)+);
        each_setup!(@ tokio_direct, tower_db_retry::TokioPostgres, "POSTGRES_URL", $($name $fixture $body)+);
        each_setup!(@ tokio_pooled, tower_db_retry::TokioPostgres, "PGBOUNCER_URL", $($name $fixture $body)+);
    };
    (@ $module:ident, $driver:ty, $variable:literal, $($name:ident $fixture:ident $body:block)+) => {
        mod $module {
            use super::*;
            type D = $driver;
            type E = <D as Driver>::Error;
            $(
                #[tokio::test]
                #[ignore = "needs a server; run scripts/test"]
                async fn $name() {
                    let $fixture = Fixture::new($variable).await;
                    timeout(Duration::from_secs(60), async { $body }).await.expect("it ends");
                    $fixture.remove().await;
                }
            )+
        }
    };
}

each_setup! {
    async fn rows_go_in_and_come_out(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        // Spawned, because a handler's future must be `Send`.
        let call = tokio::spawn(async move {
            let large: String = (100..50_000).map(|n| format!("{n}\n")).collect();
            db.transaction(async |tx| {
                assert_eq!(tx.copy_in(IN, "").await?, 0);
                assert_eq!(tx.copy_in(IN, &large).await?, 49_900);
                assert_eq!(tx.copy_in_stream(IN, lines(50_000..100_000)).await?, 50_000);
                let split = stream::iter(["1", "", "\n2", "0\n"]).map(|text| io::Result::Ok(text.as_bytes()));
                assert_eq!(tx.copy_in_stream("/* to */ COPY t (n) FROM STDIN;", split).await?, 2);
                tx.copy_out("copy (select n from t order by n) to stdout").try_collect::<Vec<_>>().await
            })
            .await
        });
        let rows = call.await.unwrap().unwrap();
        assert_eq!(rows.len(), 99_902);
        assert_eq!(rows[..3], ["1\n", "20\n", "100\n"]);
        assert_eq!(f.value("select count(*) from t").await, "99902");
    }

    async fn binary_data_round_trips_and_a_read_only_transaction_copies_out(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        let out = "copy (select generate_series(1, 3)) to stdout (format binary)";
        let data: Vec<_> = db
            .transaction_with(TxOptions::default().read_only(), async |tx| tx.copy_out(out).try_collect().await)
            .await
            .unwrap();
        let binary_in = "copy t from stdin (format binary)";
        db.transaction(async |tx| tx.copy_in(binary_in, data.concat()).await).await.unwrap();
        assert_eq!(f.stored().await, "1,2,3");
    }

    async fn a_first_copy_is_inside_the_transaction(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        let declined = db.transaction(async |tx| {
            tx.copy_in(IN, "1\n").await?;
            Err::<(), tower::BoxError>("no".into())
        });
        assert_eq!(declined.await.unwrap_err().to_string(), "no");
        assert_eq!(f.stored().await, "");
    }

    async fn a_swallowed_failure_commits_nothing(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        f.value("create table closed (n int); create trigger shut before insert on closed execute function fail('P0014')").await;
        let cases = [
            (IN, "2\nx\n", "22P02"),
            (IN, "1\n", "23505"),
            (IN, "13\n", "P0013"),
            ("copy missing from stdin", "2\n", "42P01"),
            ("copy closed from stdin", "2\n", "P0014"),
            ("copy t from stdin nonsense", "2\n", "42601"),
            // Before the first row, among the rows, and after the last.
            ("copy missing to stdout", "", "42P01"),
            ("copy (select 1 / (3 - n) from generate_series(1, 5) n) to stdout", "", "22012"),
            ("copy (insert into t values (13) returning n) to stdout", "", "P0013"),
        ];
        for (index, (sql, data, code)) in cases.into_iter().enumerate() {
            let result = db.transaction(async |tx| {
                tx.copy_in(IN, "1\n").await?;
                match data {
                    "" => assert!(tx.copy_out(sql).try_collect::<Vec<_>>().await.is_err(), "{sql}"),
                    _ => assert!(tx.copy_in(sql, data).await.is_err(), "{sql}"),
                }
                Ok::<_, E>(())
            });
            let error = failed(result.await);
            assert_eq!((sqlstate(&error).as_str(), error.attempts()), (code, 1), "{sql}");
            let next = db.transaction(async |tx| tx.copy_in(IN, format!("10{index}\n")).await);
            assert_eq!(next.await.unwrap(), 1, "after {sql}");
        }
        assert_eq!(f.stored().await, "100,101,102,103,104,105,106,107,108");
    }

    async fn a_savepoint_undoes_a_failed_copy(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        db.transaction(async |tx| {
            tx.copy_in(IN, "1\n").await?;
            for data in ["2\n1\n", "2\nx\n", "13\n"] {
                tx.savepoint(async |tx| tx.copy_in(IN, data).await).await.unwrap_err();
            }
            let broken = lines([4]).chain(stream::iter([Err(io::Error::other("disk"))]));
            tx.savepoint(async |tx| tx.copy_in_stream(IN, broken).await).await.unwrap_err();
            for sql in ["copy missing to stdout", "copy (insert into t values (13) returning n) to stdout"] {
                tx.savepoint(async |tx| tx.copy_out(sql).try_collect::<Vec<_>>().await).await.unwrap_err();
            }
            tx.copy_in(IN, "3\n").await
        })
        .await
        .unwrap();
        assert_eq!(f.stored().await, "1,3");
    }

    async fn a_failed_stream_commits_nothing_and_is_not_rerun(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        let result = db.transaction(async |tx| {
            let reset = io::Error::from(io::ErrorKind::ConnectionReset);
            let data = lines(100..50_000).chain(stream::iter([Err(reset)]));
            tx.copy_in_stream(IN, data).await
        });
        let error = failed(result.await);
        assert_eq!(error.attempts(), 1);
        assert!(error.source().unwrap().is::<io::Error>());
        assert_eq!(f.stored().await, "");
    }

    async fn a_dropped_copy_commits_nothing(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        for case in 0..4 {
            let result = db.transaction(async |tx| {
                tx.copy_in(IN, "1\n").await?;
                let pause = Duration::from_millis(200);
                match case {
                    0 => drop(timeout(pause, tx.copy_in_stream(IN, lines([2]).chain(stream::pending()))).await),
                    1 => drop(tx.copy_out(OUT).next().await),
                    2 => drop(tx.copy_out(LONG_OUT).next().await),
                    _ => drop(timeout(pause, tx.copy_out("copy (select pg_sleep(100)) to stdout").next()).await),
                }
                Ok::<_, E>(())
            });
            assert_eq!(failed(result.await).kind(), ErrorKind::Misuse, "{case}");
            let next = db.transaction(async |tx| tx.copy_in(IN, format!("10{case}\n")).await);
            assert_eq!(next.await.unwrap(), 1, "after {case}");
        }
        assert_eq!(f.stored().await, "100,101,102,103");
    }

    async fn other_sql_is_refused(f) {
        let db = builder::<D>().connect(&f.url).await.unwrap();
        let neither = ["insert into t values (1)", "copy t from '/none'", "copy t from stdin; select 1", "copy t from stdin; commit", "copy", ""];
        for sql in neither.into_iter().chain([OUT, "copy (select 1 from stdin) to stdout"]) {
            let result = db.transaction(async |tx| tx.copy_in(sql, "1\n").await).await;
            assert_eq!(failed(result).kind(), ErrorKind::Misuse, "{sql}");
        }
        for sql in neither.into_iter().chain([IN]) {
            let result = db.transaction(async |tx| tx.copy_out(sql).try_collect::<Vec<_>>().await).await;
            assert_eq!(failed(result).kind(), ErrorKind::Misuse, "{sql}");
        }
        assert_eq!(f.stored().await, "");
    }

    async fn a_conflict_reruns_the_body_if_the_copy_is_authorized(f) {
        f.value("create sequence runs; create trigger conflict after insert on t for each row \
                 when (new.n = 2 and nextval('runs') < 3) execute function fail('40001')").await;
        let strict = builder::<D>().authorized_sql(|sql| sql != IN).connect(&f.url).await.unwrap();
        let error = failed(strict.transaction(async |tx| tx.copy_in(IN, "1\n2\n").await).await);
        assert_eq!((sqlstate(&error).as_str(), error.attempts()), ("40001", 1));
        assert_eq!(f.stored().await, "");

        let db = builder::<D>().connect(&f.url).await.unwrap();
        db.transaction(async |tx| tx.copy_in(IN, "1\n2\n").await).await.unwrap();
        assert_eq!(f.stored().await, "1,2");
        assert_eq!(f.value("select last_value from runs").await, "3");
    }

    async fn a_lost_or_silent_connection_reruns_the_body(f) {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        let db = builder::<D>().silence_timeout(SILENCE).connect(proxy.url()).await.unwrap();
        let runs = AtomicU32::new(0);
        let stored = db.transaction(async |tx| {
            let run = runs.fetch_add(1, SeqCst);
            let fault = |first| match run.checked_sub(first) {
                Some(0) => proxy.cut_all(),
                Some(1) => proxy.silence_all(),
                _ => {}
            };
            let data = lines(100..40_000).enumerate().map(|(index, line)| {
                if index == 30_000 {
                    fault(0);
                }
                line
            });
            tx.copy_in_stream(IN, data).await
        });
        assert_eq!((stored.await.unwrap(), runs.swap(0, SeqCst)), (39_900, 3));
        assert_eq!(f.value("select count(*) from t").await, "39900");

        let read = db.transaction(async |tx| {
            let (run, mut rows, mut read) = (runs.fetch_add(1, SeqCst), tx.copy_out(LONG_OUT), 0);
            while rows.try_next().await?.is_some() {
                read += 1;
                match (run, read) {
                    (0, 1) => proxy.cut_all(),
                    (1, 1) => proxy.silence_all(),
                    _ => {}
                }
            }
            Ok::<_, E>(read)
        });
        assert_eq!((read.await.unwrap(), runs.load(SeqCst)), (40_000, 3));
    }

    async fn a_lost_commit_does_not_copy_twice(f) {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        let db = builder::<D>().connect(proxy.url()).await.unwrap();
        let lost = proxy.inject(Trigger::commit(), Fault::LoseReply);
        db.transaction(async |tx| tx.copy_in(IN, "1\n").await).await.unwrap();
        assert_eq!((lost.count(), f.stored().await.as_str()), (1, "1"));
    }

    async fn a_slow_caller_is_not_a_silent_server(f) {
        let db = builder::<D>().silence_timeout(SILENCE).connect(&f.url).await.unwrap();
        let runs = AtomicU32::new(0);
        db.transaction(async |tx| {
            runs.fetch_add(1, SeqCst);
            let slow = lines([1, 2]).then(|line| async { sleep(SILENCE * 2).await; line });
            tx.copy_in_stream(IN, slow).await?;
            let (mut rows, mut read) = (tx.copy_out(LONG_OUT), 0);
            while rows.try_next().await?.is_some() {
                read += 1;
                if read % 15_000 == 0 {
                    sleep(SILENCE * 2).await;
                }
            }
            assert_eq!(read, 40_000);
            Ok::<_, E>(())
        })
        .await
        .unwrap();
        assert_eq!((runs.load(SeqCst), f.stored().await.as_str()), (1, "1,2"));
    }

    async fn a_slow_server_holds_the_stream_back_and_is_not_silent(f) {
        let db = builder::<D>().silence_timeout(SILENCE).connect(&f.url).await.unwrap();
        f.value("create table wide (text text);
                 create function stall() returns trigger language plpgsql
                     as $$ begin perform pg_sleep(4); return new; end $$;
                 create trigger stall before insert on wide
                     for each row when (new.text = 'stall') execute function stall()").await;
        let (runs, kilobytes) = (AtomicU32::new(0), AtomicU32::new(0));
        let copy = db.transaction(async |tx| {
            runs.fetch_add(1, SeqCst);
            let rest = stream::repeat("x".repeat(999) + "\n").take(60_000).inspect(|_| {
                kilobytes.fetch_add(1, SeqCst);
            });
            let data = stream::once(future::ready("stall\n".into())).chain(rest);
            tx.copy_in_stream("copy wide from stdin", data.map(io::Result::Ok)).await
        });
        let (stored, read_early) = tokio::join!(copy, async {
            sleep(Duration::from_secs(3)).await;
            kilobytes.load(SeqCst)
        });
        assert!(read_early < 45_000, "{read_early} kB were read ahead");
        assert_eq!((stored.unwrap(), runs.load(SeqCst)), (60_001, 1));
        assert_eq!(f.value("select count(*) from wide").await, "60001");
    }
}
