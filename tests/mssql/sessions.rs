//! Nothing that one caller leaves on a session reaches the next.

use tower_db_retry::{Error, ErrorKind, MsSql, MsSqlDb, Tx, TxOptions};

use crate::server::{Fault, Procedure, Visible};
use crate::support::*;

const SETS_TENANT: &str = "EXEC sys.SP_SET_SESSION_CONTEXT N'tenant', 7";

async fn tenant(db: &MsSqlDb) -> Option<String> {
    let rows = db.batch("select session_context(N'tenant')").await.unwrap();
    rows[0].get::<&str, _>(0).map(str::to_owned)
}

#[tokio::test]
async fn a_setting_lasts_for_its_own_call() {
    let (server, db) = start("").await;
    for value in ["O'Neil; \u{1f980}", ""] {
        assert_eq!(tenant(&db.with_setting("tenant", value)).await.as_deref(), Some(value));
        assert_eq!(tenant(&db).await, None);
    }
    server.fail("insert", 1, Fault::Abort(245));
    not_applied(db.with_setting("tenant", 7).batch("insert into t values (1)").await);
    assert_eq!((tenant(&db).await, server.logins()), (None, 1));
}

#[tokio::test]
async fn a_setting_that_the_server_would_cut_short_is_refused() {
    let (_server, db) = start("").await;
    let longest = "a".repeat(4000);
    assert_eq!(tenant(&db.with_setting("tenant", &longest)).await.as_ref(), Some(&longest));
    let result = db.with_setting("tenant", longest + "b").batch("select 1").await;
    assert_eq!(not_applied(result).kind(), ErrorKind::Misuse);
}

#[tokio::test]
async fn a_procedure_costs_its_connection_unless_none_can_change_a_session() {
    use Visible::*;
    for (procedures, logins) in [
        (vec![Procedure("p", "delete from t", Text)], 1),
        (vec![Procedure("p", SETS_TENANT, Text)], 2),
        (vec![Procedure("p", SETS_TENANT, Name)], 2),
        (vec![Procedure("p", "exec q", Text), Procedure("q", SETS_TENANT, Text)], 2),
        (vec![Procedure("p", "exec q", Text), Procedure("q", SETS_TENANT, Nothing)], 2),
    ] {
        let (server, db) = start("maxPoolSize=1").await;
        server.state().database.procedures = procedures;
        db.batch("exec p").await.unwrap();
        assert_eq!((tenant(&db).await, server.logins()), (None, logins));
    }
}

/// A repeated key fails the batch that has just set the level.
#[tokio::test]
async fn the_isolation_level_of_a_replayed_call_does_not_reach_the_next_borrower() {
    let (server, db) = with_ledger().await;
    for is_repeat in [false, true] {
        let body = async |_: &mut Tx<MsSql>| Ok::<_, Error>(1);
        let call = db.idempotent_with(TxOptions::serializable(), "order-1", &0, body);
        assert_eq!(call.await.unwrap().replayed, is_repeat);
        let level = "select transaction_isolation_level from sys.dm_exec_sessions";
        assert_eq!(texts(&db.query(level, &[]).await.unwrap()), ["2"]);
    }
    assert_eq!(server.logins(), 1);
}
