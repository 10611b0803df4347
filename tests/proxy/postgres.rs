//! Reading PostgreSQL's protocol.

use tower_db_retry::testing::{Fault, Trigger};

use crate::peers::{Link, Rig};

const STARTUP: &[u8] = b"\0\0\0\x09\0\x03\0\0\0";

fn message(tag: u8, body: &str) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &format!("{sql}\0"))
}

pub fn answer() -> [Vec<u8>; 2] {
    [message(b'C', "OK\0"), message(b'Z', "I")]
}

fn prepare(name: &str, sql: &str) -> Vec<u8> {
    [message(b'P', &format!("{name}\0{sql}\0\0\0")), message(b'S', "")].concat()
}

fn execute(name: &str, ending: u8) -> Vec<u8> {
    let bind = message(b'B', &format!("\0{name}\0\0\0\0\0\0\0"));
    [bind, message(b'E', "\0\0\0\0\0"), message(ending, "")].concat()
}

pub async fn log_in(rig: &Rig) -> Link {
    let mut link = rig.link().await;
    link.request(STARTUP).await;
    link.reply(&message(b'Z', "I")).await;
    link
}

pub async fn start() -> (Rig, Link) {
    let rig = Rig::new("postgres").await;
    let link = log_in(&rig).await;
    (rig, link)
}

pub async fn round_trip(link: &mut Link, request: &[u8]) {
    link.request(request).await;
    link.reply(&answer().concat()).await;
}

#[tokio::test]
async fn tls_is_declined_without_asking_the_server() {
    let rig = Rig::new("postgres").await;
    let mut link = rig.link().await;
    link.client.send(b"\0\0\0\x08\x04\xd2\x16\x2f").await;
    link.client.expect(b"N").await;
    link.request(STARTUP).await;
}

#[tokio::test]
async fn a_prepared_statement_is_recognised_when_it_is_executed() {
    let (rig, mut link) = start().await;
    let lost = rig.proxy.inject(Trigger::sql("insert INTO t").skip(1), Fault::LoseReply);
    round_trip(&mut link, &prepare("a", "INSERT into t VALUES (1)")).await;
    round_trip(&mut link, &prepare("b", "SELECT 1")).await;
    round_trip(&mut link, &execute("a", b'S')).await;
    round_trip(&mut link, &execute("b", b'S')).await;
    assert_eq!(lost.count(), 0);

    link.request(&execute("a", b'S')).await;
    link.reply_in_vain(&answer()).await;
    assert_eq!(rig.proxy.seen(Trigger::sql("insert")), 2);
    assert_eq!(rig.proxy.seen(Trigger::statement()), 3);
}

#[tokio::test]
async fn a_flushed_execution_is_answered_without_ready_for_query() {
    let (rig, mut link) = start().await;
    rig.proxy.inject(Trigger::statement(), Fault::LoseReply);
    round_trip(&mut link, &prepare("a", "SELECT 1")).await;
    link.request(&execute("a", b'H')).await;
    link.reply_in_vain(&[message(b'2', ""), message(b'C', "SELECT 1\0")]).await;
}

#[tokio::test]
async fn a_sync_ignored_during_copy_is_not_waited_for() {
    let (rig, mut link) = start().await;
    rig.proxy.inject(Trigger::commit(), Fault::LoseReply);
    round_trip(&mut link, &prepare("a", "COPY t FROM STDIN")).await;
    link.request(&execute("a", b'S')).await;
    link.reply(&message(b'G', "\0\0\0")).await;
    let data = [message(b'd', "1\n"), message(b'c', ""), message(b'S', "")];
    round_trip(&mut link, &data.concat()).await;

    link.request(&query("COMMIT")).await;
    link.reply_in_vain(&answer()).await;
}

#[tokio::test]
async fn replies_to_earlier_pipelined_requests_are_not_lost() {
    let (rig, mut link) = start().await;
    rig.proxy.inject(Trigger::begin(), Fault::LoseReply);
    link.request(&[query("ROLLBACK"), query("BEGIN")].concat()).await;
    link.server.send(&answer().concat().repeat(2)).await;
    link.client.expect(&answer().concat()).await;
    link.expect_cut().await;
}

#[tokio::test]
async fn a_request_may_arrive_a_byte_at_a_time() {
    let (rig, mut link) = start().await;
    rig.proxy.inject(Trigger::commit(), Fault::CutBefore);
    for byte in query("COMMIT") {
        link.client.send(&[byte]).await;
        tokio::task::yield_now().await;
    }
    link.expect_cut().await;
}

#[tokio::test]
async fn a_large_reply_passes_while_the_server_is_not_reading() {
    let (_rig, Link { mut client, mut server }) = start().await;
    let text = "x".repeat(8 << 20);
    let (request, row) = (message(b'd', &text), message(b'D', &text));
    tokio::join!(
        async {
            client.send(&request).await;
            client.expect(&row).await;
        },
        async {
            server.send(&row).await;
            server.expect(&request).await;
        },
    );
}

#[tokio::test]
async fn a_round_trip_is_a_wait_for_the_server() {
    let (rig, mut link) = start().await;
    assert_eq!(rig.proxy.round_trips(), 1, "the login");
    round_trip(&mut link, &prepare("a", "SELECT 1")).await;
    round_trip(&mut link, &message(b'S', "")).await;
    assert_eq!(rig.proxy.round_trips(), 3, "preparing and a ping");

    link.request(&[query("BEGIN"), execute("a", b'S')].concat()).await;
    link.request(&query("COMMIT")).await;
    for _ in 0..3 {
        link.reply(&answer().concat()).await;
    }
    assert_eq!(rig.proxy.round_trips(), 4, "a pipeline");
    link.request(&message(b'X', "")).await;
    assert_eq!(rig.proxy.round_trips(), 4, "a goodbye");

    let mut other = log_in(&rig).await;
    other.request(&query("SELECT 1")).await;
    assert_eq!(rig.proxy.round_trips(), 6, "another client, not answered yet");
}
