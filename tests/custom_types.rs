//! tokio-postgres looks custom types up with named statements, which a pooler may not track.

use std::env;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use tower_db_retry::TokioPostgresDb;

async fn client(url: &str) -> Client {
    let (client, socket) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(socket);
    client
}

/// Takes the server session that was used last, and counts the driver's statements on it.
async fn hold_session(url: &str) -> (Client, usize) {
    let holder = client(url).await;
    let sql = "begin; select from pg_prepared_statements where name ~ '^s[0-9]+$'";
    let reply = holder.simple_query(sql).await.unwrap();
    (holder, reply.iter().filter(|message| matches!(message, SimpleQueryMessage::Row(_))).count())
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn each_look_up_may_reach_another_session() {
    let server = env::var("PGBOUNCER_URL").expect("scripts/test sets it");
    let (admin, name) = (client(&server).await, format!("types_{}", fastrand::u64(..)));
    admin.batch_execute(&format!("create database {name}")).await.unwrap();
    let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    let db = TokioPostgresDb::builder().max_connections(1).connect(&url).await.unwrap();

    let (runs, mut holders, mut left) = (AtomicU32::new(0), Vec::new(), Vec::new());
    for n in 0..4 {
        let schema = format!(
            "create type mood{n} as enum ('glad'); create domain age{n} as int;
             create type pair{n} as (mood mood{n}, age age{n});
             create table t{n} (mood mood{n}, pair pair{n})"
        );
        db.batch_execute(&schema).await.unwrap();
        let insert = format!("insert into t{n} values ('glad', ('glad', 1)) returning *");
        let row = if n % 2 == 0 {
            db.query_one(&insert, &[]).await
        } else {
            db.transaction(async |tx| {
                runs.fetch_add(1, SeqCst);
                // A statement that cannot be prepared must leave nothing behind either.
                tx.savepoint(async |tx| tx.query("select nonsense", &[]).await).await.unwrap_err();
                tx.query_one(&insert, &[]).await
            })
            .await
        };
        assert_eq!(row.unwrap().columns()[1].type_().name(), format!("pair{n}"));
        assert_eq!(db.execute(&format!("select from t{n}"), &[]).await.unwrap(), 1);
        let (holder, statements) = hold_session(&url).await;
        holders.push(holder);
        left.push(statements);
    }
    assert_eq!((runs.load(SeqCst), left), (2, vec![0; 4]));
    admin.batch_execute(&format!("drop database {name} with (force)")).await.unwrap();
}
