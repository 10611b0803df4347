//! `RetryLayer` over `DbService`.

use tiberius::Row;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_db_retry::{
    ConnectRetryLayer, Connector, DbService, Dialect, Error, ErrorKind, MsSql, Reply, Retry,
    RetryLayer, Statement, Stop,
};

use crate::server::{Fault, LoginFault, Procedure, Server, Visible};
use crate::support::*;

struct Client(Retry<DbService<MsSql>>);

impl Client {
    async fn start(service: fn(Connector<MsSql>) -> DbService<MsSql>) -> (Server, Self) {
        let server = Server::start().await;
        let service = service(Connector::new(&server.url("")).unwrap());
        let rules = "deadlock,lock_timeout,connection:2,0s".parse().unwrap();
        (server, Self(RetryLayer::new(rules).layer(service)))
    }

    async fn both() -> [(Server, Self); 2] {
        [Self::start(DbService::pool).await, Self::start(DbService::session).await]
    }

    async fn call(&self, statement: Statement) -> Result<Reply<Row>, Error> {
        self.0.clone().oneshot(statement).await
    }

    async fn send(&self, text: &'static str) -> Result<Reply<Row>, Error> {
        self.call(sql(text)).await
    }

    async fn insert(&self, n: i32) -> Result<Reply<Row>, Error> {
        self.call(sql("insert into t values (@P1)").bind(n)).await
    }
}

fn sql(text: &'static str) -> Statement {
    Statement::new(Dialect::MsSql, text)
}

#[tokio::test]
async fn bound_values_go_in_and_rows_or_a_count_come_back() {
    for (server, client) in Client::both().await {
        for (statement, rows, count) in [
            (sql("insert into t values (@P1)").bind(1), vec![], 1),
            (sql("insert into t values (@P2, @P1)").bind("one").bind("2"), vec![], 1),
            (sql("select n from t"), vec!["1", "2"], 0),
            (sql("delete from t where n = @P1").bind(9), vec![], 0),
            (sql("insert into t output inserted.n values (@P1)").bind(3), vec!["3"], 1),
            (sql("insert into t (output_id) values (@P1)").bind(4), vec![], 1),
            (sql("insert into t output inserted.n into log values (5)"), vec![], 1),
            (sql("insert into t values (6, 'no output')"), vec![], 1),
        ] {
            let reply = client.call(statement.clone()).await.unwrap();
            assert_eq!(
                (texts(&reply.rows), reply.rows_affected),
                (rows, count),
                "{}",
                statement.text()
            );
        }
        assert_eq!((server.stored(), server.logins()), (vec![1, 2, 3, 4, 5, 6], 1));
    }
}

#[tokio::test]
async fn a_conflict_is_sent_again_with_its_values_until_the_count_is_used() {
    for (server, client) in Client::both().await {
        server.fail("insert", 5, Fault::Error(1205));
        let error = not_applied(client.insert(7).await);
        assert_eq!((number(&error), error.attempts()), (Some(1205), 3));
        assert_eq!(error.stop(), Some(Stop::RetriesUsedUp));
        client.insert(7).await.unwrap();
        assert_eq!((server.received("insert into t values (7)"), server.stored()), (6, vec![7]));
    }
}

#[tokio::test]
async fn a_lost_reply_repeats_a_read_and_never_a_write() {
    for (server, client) in Client::both().await {
        server.fail("insert", 1, Fault::CutAfter);
        assert_eq!(unknown(client.insert(1).await).stop(), Some(Stop::MayBeApplied));
        server.fail("select n", 1, Fault::CutAfter);
        assert_eq!(texts(&client.send("select n from t").await.unwrap().rows), ["1"]);
        assert_eq!((server.received("select n"), server.stored()), (2, vec![1]));
    }
}

#[tokio::test]
async fn a_write_is_retried_after_a_failed_login_and_two_layers_do_not_multiply_logins() {
    let (server, client) = Client::start(DbService::pool).await;
    server.fail_logins(2, LoginFault::Cut);
    client.insert(1).await.unwrap();
    assert_eq!((server.logins(), server.stored()), (3, vec![1]));

    let server = Server::start().await;
    server.fail_logins(20, LoginFault::Cut);
    let connector = ServiceBuilder::new()
        .layer(ConnectRetryLayer::default())
        .service(Connector::<MsSql>::new(&server.url("")).unwrap());
    let client = Client(RetryLayer::default().layer(DbService::pool(connector)));
    assert_eq!(not_applied(client.insert(1).await).stop(), Some(Stop::GivenUpBelow));
    assert_eq!(server.logins(), 2);
}

#[tokio::test]
async fn a_pool_refuses_begin_and_goes_on_retrying_after_that_or_a_procedure() {
    let (server, client) = Client::start(DbService::pool).await;
    server.state().database.procedures.push(Procedure("p", "delete from t", Visible::Text));
    assert_eq!(not_applied(client.send("BEGIN TRAN").await).kind(), ErrorKind::Misuse);
    client.send("exec p").await.unwrap();
    server.fail("insert", 1, Fault::Error(1205));
    client.insert(1).await.unwrap();
    assert_eq!((server.received("begin"), server.stored()), (0, vec![1]));
}

#[tokio::test]
async fn a_session_stores_its_transaction_at_commit() {
    let (server, client) = Client::start(DbService::session).await;
    for (end, stored) in [("ROLLBACK", vec![]), ("COMMIT TRAN", vec![1])] {
        client.send("BEGIN TRAN").await.unwrap();
        assert_eq!(client.insert(1).await.unwrap().rows_affected, 1);
        assert_eq!(texts(&client.send("select n from t").await.unwrap().rows), ["1"]);
        assert_eq!(server.stored(), NO_ROWS);
        client.send(end).await.unwrap();
        assert_eq!(server.stored(), stored);
    }
    server.fail("insert", 1, Fault::Error(1205));
    client.insert(2).await.unwrap();
    assert_eq!((server.stored(), server.logins()), (vec![1, 2], 1));
}

/// After 1205 or a cut the server is in autocommit, so anything more would be stored alone.
#[tokio::test]
async fn nothing_is_retried_or_sent_between_a_failure_and_the_transactions_end() {
    for fault in [Fault::Error(1205), Fault::Error(1222), Fault::CutBefore] {
        for end in ["COMMIT", "ROLLBACK"] {
            let (server, client) = Client::start(DbService::session).await;
            client.send("BEGIN TRAN").await.unwrap();
            client.insert(1).await.unwrap();
            server.fail("insert", 1, fault);
            assert_eq!(client.insert(2).await.unwrap_err().stop(), Some(Stop::OpenTransaction));
            not_applied(client.insert(3).await);
            match client.send(end).await {
                result if end == "COMMIT" => drop(not_applied(result)),
                result => drop(result.unwrap()),
            }
            assert_eq!((server.received("insert"), server.received("commit")), (2, 0));

            server.fail("insert", 1, Fault::Error(1205));
            client.insert(4).await.unwrap();
            assert_eq!(server.stored(), [4], "{fault:?} {end}");
        }
    }
}

#[tokio::test]
async fn a_sessions_commit_is_sent_once() {
    for (fault, is_known, stored) in
        [(Fault::Error(41305), true, vec![]), (Fault::CutAfter, false, vec![1])]
    {
        let (server, client) = Client::start(DbService::session).await;
        client.send("BEGIN TRAN").await.unwrap();
        client.insert(1).await.unwrap();
        server.fail("commit", 1, fault);
        let result = client.send("COMMIT").await;
        let error = if is_known { not_applied(result) } else { unknown(result) };
        assert_eq!(error.kind() == ErrorKind::CommitUnknown, !is_known);
        assert_eq!((server.received("commit"), server.stored()), (1, stored));
    }
}

#[tokio::test]
async fn a_transaction_that_a_procedure_leaves_open_swallows_no_later_write() {
    for (server, client) in Client::both().await {
        assert_eq!(unknown(client.send("exec begins").await).kind(), ErrorKind::Misuse);
        client.insert(1).await.unwrap();
        assert_eq!(server.stored(), [1]);
    }
}
