//! Connections that pass nothing and stay open.

use futures::FutureExt;
use tower_db_retry::testing::{Fault, Trigger};

use crate::peers::{Link, Rig};
use crate::postgres::{answer, log_in, query, round_trip, start};

/// Nothing passes, not even the client's close, until the proxy cuts.
async fn expect_silent_until_cut(rig: &Rig, Link { mut client, mut server }: Link) {
    client.send(&query("SELECT 1")).await;
    server.send(&answer().concat()).await;
    tokio::join!(client.expect_silence(), server.expect_silence());
    drop(client);
    server.expect_silence().await;
    rig.proxy.cut_all();
    server.expect_closed().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silence_all_spares_new_connections() {
    let (rig, mut old) = start().await;
    old.request(&query("COMMIT")).await;
    rig.proxy.silence_all();
    let mut new = log_in(&rig).await;
    round_trip(&mut new, &query("SELECT 1")).await;
    assert_eq!(rig.proxy.open_connections(), 2);
    expect_silent_until_cut(&rig, old).await;
}

#[tokio::test]
async fn silence_all_hides_the_close_of_the_server() {
    let (rig, Link { mut client, server }) = start().await;
    rig.proxy.silence_all();
    drop(server);
    client.expect_silence().await;
    drop(rig);
    client.expect_closed().await;
}

#[tokio::test]
async fn silence_keeps_the_request_from_the_server_and_spares_other_connections() {
    let (rig, mut link) = start().await;
    let mut other = log_in(&rig).await;
    let silence = rig.proxy.inject(Trigger::commit(), Fault::Silence);
    link.client.send(&query("COMMIT")).await;
    silence.fired().await;
    round_trip(&mut other, &query("SELECT 1")).await;
    assert!(silence.finished().now_or_never().is_none());
    expect_silent_until_cut(&rig, link).await;
    silence.finished().await;
    assert_eq!(rig.proxy.seen(Trigger::commit()), 0);
}

#[tokio::test]
async fn silence_reply_forwards_the_request_first() {
    let (rig, mut link) = start().await;
    let silence = rig.proxy.inject(Trigger::commit(), Fault::SilenceReply);
    link.request(&query("COMMIT")).await;
    silence.fired().await;
    expect_silent_until_cut(&rig, link).await;
    assert_eq!(rig.proxy.seen(Trigger::commit()), 1);
}

#[tokio::test]
async fn a_silenced_connect_never_reaches_the_server() {
    let rig = Rig::new("mysql").await;
    for fault in [Fault::Silence, Fault::SilenceReply] {
        rig.proxy.inject(Trigger::connect(), fault);
        rig.dial().await.expect_silence().await;
    }
    assert_eq!((rig.proxy.open_connections(), rig.proxy.seen(Trigger::connect())), (2, 0));
}
