//! The fault proxy, between scripted peers.

#![cfg(feature = "testing")]

mod mysql;
mod peers;
mod postgres;
mod silence;

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use futures::FutureExt;
use peers::{Link, MOMENT, Peer, Rig};
use postgres::{answer, log_in, query, round_trip, start};
use tokio::net::{TcpListener, TcpStream};
use tower_db_retry::testing::{Fault, Trigger};

#[tokio::test]
async fn cut_before_keeps_the_request_from_the_server() {
    let (rig, mut link) = start().await;
    let cut = rig.proxy.inject(Trigger::commit(), Fault::CutBefore);
    round_trip(&mut link, &query("BEGIN")).await;
    link.client.send(&query("COMMIT")).await;
    cut.fired().await;
    link.expect_cut().await;
    assert_eq!((rig.proxy.seen(Trigger::begin()), rig.proxy.seen(Trigger::commit())), (1, 0));
}

#[tokio::test]
async fn cut_during_does_not_wait_for_the_reply() {
    let (rig, mut link) = start().await;
    rig.proxy.inject(Trigger::commit(), Fault::CutDuring);
    link.request(&query("COMMIT")).await;
    link.expect_cut().await;
}

#[tokio::test]
async fn lose_reply_fires_once_the_server_has_answered() {
    let (rig, mut link) = start().await;
    let lost = rig.proxy.inject(Trigger::commit(), Fault::LoseReply);
    link.request(&query("COMMIT")).await;
    assert!(lost.fired().now_or_never().is_none());
    link.reply_in_vain(&answer()).await;
    lost.fired().await;
}

#[tokio::test]
async fn deliver_late_keeps_the_session_until_it_has_answered() {
    let (rig, mut link) = start().await;
    let late = rig.proxy.inject(Trigger::commit(), Fault::DeliverLate(MOMENT * 4));
    let sent = Instant::now();
    link.client.send(&query("COMMIT")).await;
    link.client.expect_closed().await;
    late.fired().await;

    link.server.expect(&query("COMMIT")).await;
    assert!(sent.elapsed() >= MOMENT * 4);
    link.server.expect_silence().await;
    assert!(late.finished().now_or_never().is_none());
    link.server.send(&answer().concat()).await;
    late.finished().await;
    link.expect_cut().await;
}

#[tokio::test]
async fn delay_reply_leaves_the_connection_usable() {
    let (rig, mut link) = start().await;
    rig.proxy.inject(Trigger::begin(), Fault::DelayReply(MOMENT));
    let sent = Instant::now();
    round_trip(&mut link, &query("BEGIN")).await;
    assert!(sent.elapsed() >= MOMENT);
    round_trip(&mut link, &query("COMMIT")).await;
}

#[tokio::test]
async fn stall_lasts_until_the_client_leaves() {
    let (rig, Link { mut client, mut server }) = start().await;
    let stall = rig.proxy.inject(Trigger::rollback(), Fault::Stall);
    client.send(&query("ROLLBACK")).await;
    stall.fired().await;
    tokio::join!(client.expect_silence(), server.expect_silence());
    drop(client);
    server.expect_closed().await;
    stall.finished().await;
}

#[tokio::test]
async fn faults_with_the_same_trigger_take_turns() {
    let rig = Rig::new("postgres").await;
    let cut = rig.proxy.inject(Trigger::connect().times(2), Fault::CutBefore);
    let stall = rig.proxy.inject(Trigger::connect(), Fault::Stall);
    rig.dial().await.expect_closed().await;
    rig.dial().await.expect_closed().await;
    rig.dial().await.expect_silence().await;
    log_in(&rig).await;
    assert_eq!((cut.count(), stall.count()), (2, 1));
    assert_eq!((rig.proxy.accepted(), rig.proxy.seen(Trigger::connect())), (4, 1));
}

#[tokio::test]
async fn a_seed_repeats_its_faults() {
    async fn counts_after_each_statement(seed: u64) -> Vec<u64> {
        let (rig, mut link) = start().await;
        rig.proxy.seed(seed);
        let harmless = Fault::DelayReply(Duration::ZERO);
        let delays = rig.proxy.inject(Trigger::statement().chance(0.25), harmless);
        let mut counts = Vec::new();
        for _ in 0..100 {
            round_trip(&mut link, &query("SELECT 1")).await;
            counts.push(delays.count());
        }
        counts
    }
    let counts = counts_after_each_statement(1).await;
    assert!((10..40).contains(&counts[99]));
    assert_eq!(counts, counts_after_each_statement(1).await);
    assert_ne!(counts, counts_after_each_statement(2).await);
}

#[tokio::test]
#[should_panic = "removed before it fired"]
async fn waiting_for_a_cleared_fault_does_not_hang() {
    let (rig, mut link) = start().await;
    let cut = rig.proxy.inject(Trigger::statement().always(), Fault::CutBefore);
    rig.proxy.clear();
    round_trip(&mut link, &query("SELECT 1")).await;
    cut.fired().await;
}

#[tokio::test]
async fn refusing_spares_open_connections_and_resumes_on_the_same_port() {
    let (rig, mut link) = start().await;
    for _ in 0..2 {
        rig.proxy.refuse();
        let error = TcpStream::connect(rig.address()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        round_trip(&mut link, &query("SELECT 1")).await;
        rig.proxy.resume().unwrap();
        log_in(&rig).await;
    }
}

#[tokio::test]
async fn switching_moves_only_new_connections() {
    let (rig, mut old) = start().await;
    let other = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = other.local_addr().unwrap();
    assert!(rig.proxy.switch_to(format!("mysql://{address}")).is_err());
    rig.proxy.switch_to(format!("postgres://{address}")).unwrap();
    let new = Link { client: rig.dial().await, server: Peer::accept(&other).await };
    round_trip(&mut old, &query("SELECT 1")).await;

    assert_eq!(rig.proxy.open_connections(), 2);
    rig.proxy.cut_all();
    assert_eq!(rig.proxy.open_connections(), 0);
    tokio::join!(old.expect_cut(), new.expect_cut());
}

#[tokio::test]
async fn dropping_the_proxy_ends_its_tasks() {
    let (rig, mut link) = start().await;
    let late = rig.proxy.inject(Trigger::commit(), Fault::DeliverLate(Duration::from_secs(3600)));
    link.client.send(&query("COMMIT")).await;
    late.fired().await;
    drop(rig);
    link.expect_cut().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn debug_shows_no_password_or_sql() {
    let (rig, mut link) = start().await;
    let trigger = Trigger::sql("hunter2");
    let stall = rig.proxy.inject(trigger.clone().skip(1), Fault::Stall);
    round_trip(&mut link, &query("SELECT 'hunter2'")).await;
    assert!(!format!("{:?} {trigger:?} {stall:?}", rig.proxy).contains("hunter2"));
}
