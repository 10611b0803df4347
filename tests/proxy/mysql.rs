//! Reading MySQL's protocol.

use tower_db_retry::testing::{Fault, Trigger};

use crate::peers::{Link, Rig};

const PROTOCOL_41: u32 = 1 << 9;
const COMPRESS_AND_SSL: u32 = 1 << 5 | 1 << 11;
const DEPRECATE_EOF: u32 = 1 << 24;
const MORE_RESULTS: u8 = 8;

fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..3], &[sequence], payload].concat()
}

fn ok(status: u8) -> Vec<u8> {
    packet(1, &[0, 0, 0, status, 0, 0, 0])
}

fn greeting(capabilities: u32) -> Vec<u8> {
    let [a, b, c, d] = capabilities.to_le_bytes();
    packet(0, &[&b"\x0a8.0\0"[..], &[1; 13], &[a, b, 45, 2, 0, c, d, 21], &[0; 10]].concat())
}

fn login(capabilities: u32) -> Vec<u8> {
    packet(1, &[&capabilities.to_le_bytes()[..], &[0; 28], b"app\0"].concat())
}

/// Both peers want TLS and compression, and each must hear that the other has neither.
async fn start(capabilities: u32) -> (Rig, Link) {
    let rig = Rig::new("mysql").await;
    let mut link = rig.link().await;
    link.server.send(&greeting(capabilities | COMPRESS_AND_SSL)).await;
    link.client.expect(&greeting(capabilities)).await;
    link.client.send(&login(capabilities | COMPRESS_AND_SSL)).await;
    link.server.expect(&login(capabilities)).await;
    link.reply(&packet(2, b"\x01\x03")).await;
    link.reply(&ok(0)).await;
    (rig, link)
}

#[tokio::test]
async fn a_prepared_statement_is_recognised_when_it_is_executed() {
    let (rig, mut link) = start(PROTOCOL_41 | DEPRECATE_EOF).await;
    let lost = rig.proxy.inject(Trigger::sql("insert"), Fault::LoseReply);
    link.request(&packet(0, b"\x16INSERT INTO t VALUES (?)")).await;
    link.reply(&packet(1, &[0, 7, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0])).await;
    link.reply(&packet(2, b"\x03def")).await;
    // Closing another statement gets no reply.
    link.request(&packet(0, &[0x19, 6, 0, 0, 0])).await;
    assert_eq!(lost.count(), 0);

    link.request(&packet(0, &[0x17, 7, 0, 0, 0, 0, 1, 0, 0, 0])).await;
    link.reply_in_vain(&[ok(0)]).await;
    assert_eq!(lost.count(), 1);
}

#[tokio::test]
async fn a_reply_ends_with_its_last_result_in_either_layout() {
    let old_end = |status| vec![0xfe, 0, 0, status, 0];
    let new_end = |status| vec![0xfe, 0, 0, status, 0, 0, 0];
    let (count, column, empty_text) = (vec![1], b"\x03def".to_vec(), vec![0]);
    for (capabilities, after_columns, end) in [
        (PROTOCOL_41, vec![old_end(0)], old_end(MORE_RESULTS)),
        (PROTOCOL_41 | DEPRECATE_EOF, vec![], new_end(MORE_RESULTS)),
    ] {
        let (rig, mut link) = start(capabilities).await;
        rig.proxy.inject(Trigger::commit(), Fault::LoseReply);
        link.request(&packet(0, b"\x03DO 1; SELECT ''; COMMIT")).await;

        let rows =
            [vec![count.clone(), column.clone()], after_columns, vec![empty_text.clone(), end]];
        let rows = rows.concat().iter().flat_map(|payload| packet(1, payload)).collect();
        link.reply_in_vain(&[ok(MORE_RESULTS), rows, ok(0)]).await;
    }
}

#[tokio::test]
async fn a_statement_longer_than_a_packet_is_one_request() {
    let (rig, mut link) = start(PROTOCOL_41).await;
    rig.proxy.inject(Trigger::commit(), Fault::LoseReply);
    let text = format!("\x03/*{}*/ COMMIT", "x".repeat(0xff_ffff - 9));
    let (first, second) = text.as_bytes().split_at(0xff_ffff);
    link.request(&[packet(0, first), packet(1, second)].concat()).await;
    link.reply_in_vain(&[ok(0)]).await;

    assert_eq!(rig.proxy.seen(Trigger::commit()), 1);
    let by_text = std::panic::AssertUnwindSafe(|| rig.proxy.seen(Trigger::sql("commit")));
    assert!(std::panic::catch_unwind(by_text).is_err(), "the text is too long to have been kept");
}

#[tokio::test]
async fn a_round_trip_is_a_wait_for_the_server() {
    let (rig, mut link) = start(PROTOCOL_41 | DEPRECATE_EOF).await;
    assert_eq!(rig.proxy.round_trips(), 1, "the login");
    link.request(&packet(0, b"\x16DO 1")).await;
    link.reply(&packet(1, &[0, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])).await;
    link.request(&packet(0, &[0x0e])).await;
    link.reply(&ok(0)).await;
    assert_eq!(rig.proxy.round_trips(), 3, "preparing and a ping");
    link.request(&packet(0, &[0x19, 7, 0, 0, 0])).await;
    assert_eq!(rig.proxy.round_trips(), 3, "closing a statement");

    link.request(&[packet(0, b"\x03DO 1"), packet(0, b"\x03COMMIT")].concat()).await;
    link.reply(&ok(0)).await;
    link.reply(&ok(0)).await;
    link.request(&packet(0, &[0x01])).await;
    assert_eq!(rig.proxy.round_trips(), 4, "a pipeline and a goodbye");
}
