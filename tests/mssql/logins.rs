//! Logins that fail, and redirects.

use tiberius::{AuthMethod, Config, EncryptionLevel};
use tokio::net::{TcpSocket, UdpSocket};
use tower_db_retry::{ConnectRules, MsSqlDb};

use crate::server::{LoginFault, PASSWORD, Server};
use crate::support::*;

#[tokio::test]
async fn a_listed_error_costs_count_plus_one_logins() {
    for (code, count) in [(4060, 0), (4060, 3), (40613, 1), (40613, 4)] {
        let server = Server::start().await;
        let url = server.url(&format!("connectRetryCount={count};connectRetryInterval=1"));
        server.fail_logins(2 * count + 1, LoginFault::Error(code));
        assert_eq!(number(&not_applied(MsSqlDb::connect(&url).await)), Some(code as i32));
        assert_eq!(server.logins(), count + 1);
        MsSqlDb::connect(&url).await.unwrap();
        assert_eq!(server.logins(), 2 * (count + 1));
    }
}

#[tokio::test]
async fn statement_rules_do_not_multiply_logins() {
    let server = Server::start().await;
    let url = server.url("retryExec={4060:3};connectRetryCount=2;connectRetryInterval=1");
    server.fail_logins(20, LoginFault::Error(4060));
    not_applied(MsSqlDb::builder().connect_lazy(&url).unwrap().batch("select 1").await);
    assert_eq!(server.logins(), 3);
}

#[tokio::test]
async fn a_call_waits_out_a_failover_that_is_not_on_the_jdbc_list() {
    let server = Server::start().await;
    server.fail_logins(2, LoginFault::Error(983));
    let db = MsSqlDb::builder().connect_lazy(&server.url("")).unwrap();
    db.batch("insert into t values (1)").await.unwrap();
    assert_eq!((server.logins(), server.stored()), (3, vec![1]));
}

#[tokio::test]
async fn a_bad_password_is_tried_once() {
    let server = Server::start().await;
    let error = not_applied(MsSqlDb::connect(&server.url("pwd=wrong;connectRetryCount=5")).await);
    assert_eq!((number(&error), server.logins()), (Some(18456), 1));
}

#[tokio::test]
async fn a_login_that_is_cut_is_error_64() {
    let server = Server::start().await;
    server.fail_logins(2, LoginFault::Cut);
    let error = not_applied(MsSqlDb::connect(&server.url("")).await);
    assert_eq!((number(&error), server.logins()), (Some(64), 2));
}

#[tokio::test]
async fn a_refused_connection_is_on_the_built_in_list() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("Server=127.0.0.1,{};UID=app", not_listening.local_addr().unwrap().port());
    let error = not_applied(MsSqlDb::connect(&url).await);
    assert_eq!(number(&error), Some(233));
    assert!(ConnectRules::default().matches(&error.failure()));
}

#[tokio::test]
async fn a_redirect_is_followed_by_each_new_login() {
    for name in ["127.0.0.1", "127.0.0.1\\node"] {
        let (gateway, node) = (Server::start().await, Server::start().await);
        gateway.fail_logins(2, LoginFault::Redirect(name, node.port));
        node.fail_logins(1, LoginFault::Error(40613));
        let db = MsSqlDb::connect(&gateway.url("database=shop")).await.unwrap();
        db.batch("insert into t values (1)").await.unwrap();
        assert_eq!((gateway.logins(), gateway.received(""), node.stored()), (2, 0, vec![1]));
        let login = node.state().logins[1].clone();
        assert_eq!((&*login.server, &*login.database), (name, "shop"));
    }
}

#[tokio::test]
async fn a_loop_of_redirects_ends() {
    let server = Server::start().await;
    server.fail_logins(100, LoginFault::Redirect("127.0.0.1", server.port));
    let error = not_applied(MsSqlDb::connect(&server.url("")).await);
    assert!(error.to_string().contains("redirected too often"), "{error}");
    assert_eq!(server.logins(), 6);
}

#[tokio::test]
async fn a_config_finds_its_instance_through_the_browser() {
    let (server, browser) = (Server::start().await, UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let mut config = Config::new();
    config.host("127.0.0.1");
    config.port(browser.local_addr().unwrap().port());
    config.instance_name("SHOP");
    config.encryption(EncryptionLevel::NotSupported);
    config.authentication(AuthMethod::sql_server("app", PASSWORD));
    let answer = format!("\x05\x21\0InstanceName;SHOP;tcp;{};;", server.port);
    tokio::spawn(async move {
        let (_, client) = browser.recv_from(&mut [0; 64]).await.unwrap();
        browser.send_to(answer.as_bytes(), client).await.unwrap();
    });
    MsSqlDb::builder().connect_with(config).await.unwrap();
    assert_eq!(server.logins(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_socket_has_keepalive() {
    const KEEPALIVE_TIMER: &str = "02:";
    let (server, _db) = start("").await;
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let peer = format!(":{:04X}", server.port);
    let mut sockets = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    assert!(
        sockets.any(|fields| fields[2].ends_with(&peer) && fields[5].starts_with(KEEPALIVE_TIMER))
    );
}
