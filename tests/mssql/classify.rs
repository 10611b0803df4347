//! tiberius's errors without a `Db`.

use std::io::{self, ErrorKind::*};
use std::sync::Arc;

use tiberius::error::Error as TdsError;
use tokio::sync::Mutex;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_db_retry::Effect::{NotSent, Unknown};
use tower_db_retry::{Classify, Code, Dialect, Driver, MsSql, RetryLayer, Statement};

use crate::server::{Fault, Server};

#[test]
fn socket_faults_have_the_numbers_that_rules_name() {
    for (kind, expected) in [
        (ConnectionRefused, Some((233, NotSent))),
        (NetworkDown, Some((64, Unknown))),
        (ConnectionAborted, Some((10053, Unknown))),
        (ConnectionReset, Some((10054, Unknown))),
        (HostUnreachable, Some((10060, Unknown))),
        (TimedOut, Some((-2, Unknown))),
        (InvalidData, None),
    ] {
        let error = TdsError::from(io::Error::from(kind));
        let expected = expected.map(|(number, effect)| (Some(Code::mssql(number)), effect));
        assert_eq!(error.classify().map(|failure| (failure.code, failure.effect)), expected);
        assert_eq!(BoxError::from(io::Error::other(error.clone())).classify(), error.classify());
    }
}

#[test]
fn a_refusal_does_not_hide_an_earlier_doubt() {
    let mut error = TdsError::from(io::Error::from(ConnectionRefused));
    error.mark_unknown();
    assert_eq!(error.classify().unwrap().effect, Unknown);
}

#[tokio::test]
async fn the_layer_retries_over_a_client_of_the_users_own() {
    let server = Server::start().await;
    let client = MsSql::connect(&MsSql::options(&server.url("")).unwrap()).await.unwrap();
    let client = Arc::new(Mutex::new(client));
    let service = service_fn(move |statement: Statement| {
        let client = client.clone();
        async move { client.lock().await.execute(statement.text(), &[]).await }
    });
    server.fail("insert", 2, Fault::Error(1205));
    let service = RetryLayer::new("1205:2,0+0".parse().unwrap()).layer(service);
    service.oneshot(Statement::new(Dialect::MsSql, "insert into t values (1)")).await.unwrap();
    assert_eq!((server.received("insert"), server.stored()), (3, vec![1]));
}

#[tokio::test]
async fn a_servers_own_error_is_not_taken_for_the_socket_fault_with_its_number() {
    let server = Server::start().await;
    let db = tower_db_retry::MsSqlDb::connect(&server.url("")).await.unwrap();
    server.fail("insert", 1, Fault::Error(233));
    let error = crate::support::not_applied(db.batch("insert into t values (1)").await);
    assert_eq!((error.failure().reason, error.attempts()), (tower_db_retry::Reason::Other, 1));
}
