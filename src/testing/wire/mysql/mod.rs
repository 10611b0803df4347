//! The protocol of MySQL and MariaDB: packets, the handshake and commands.

mod reply;

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::{Inbox, Protocol, Reply, Request, RequestId, Sql, Wire, bytes_at};
use reply::{Expect, Step};

const HEADER: usize = 4;
/// A packet with a payload this long continues in the next.
const FULL_PAYLOAD: usize = 0xff_ffff;
const GREETING_VERSION: u8 = 10;
/// MariaDB's name for the statement just prepared, whose id the client has not heard yet.
const LAST_PREPARED: u32 = u32::MAX;

mod capability {
    pub const DEPRECATE_EOF: u32 = 1 << 24;
    const COMPRESS: u32 = 1 << 5;
    const SSL: u32 = 1 << 11;
    const OPTIONAL_METADATA: u32 = 1 << 25;
    const ZSTD: u32 = 1 << 26;
    const QUERY_ATTRIBUTES: u32 = 1 << 27;
    /// These would hide packets from the proxy, or change their layout.
    pub const DECLINED: u32 = COMPRESS | SSL | OPTIONAL_METADATA | ZSTD | QUERY_ATTRIBUTES;
}

mod command {
    pub const QUIT: u8 = 0x01;
    pub const QUERY: u8 = 0x03;
    pub const FIELD_LIST: u8 = 0x04;
    pub const CHANGE_USER: u8 = 0x11;
    pub const PREPARE: u8 = 0x16;
    pub const EXECUTE: u8 = 0x17;
    pub const SEND_LONG_DATA: u8 = 0x18;
    pub const CLOSE: u8 = 0x19;
    pub const FETCH: u8 = 0x1c;
}

#[derive(Default)]
pub(super) struct MySql {
    last_id: RequestId,
    was_greeted: bool,
    /// The server's, and once the client has answered, those they share.
    capabilities: u32,
    is_uploading_file: bool,
    statements: HashMap<u32, Arc<Sql>>,
    unanswered: VecDeque<Unanswered>,
}

struct Unanswered {
    request: RequestId,
    expect: Expect,
    preparing: Option<Arc<Sql>>,
}

impl Wire for MySql {
    fn next_request(&mut self, from_client: &mut Inbox) -> Option<Request> {
        let mut bytes = take_packets(from_client)?;
        self.last_id += 1;
        let starts_exchange = bytes[HEADER - 1] == 0;
        let (mut sql, mut awaits_reply) = (None, true);
        if self.last_id == 1 {
            self.capabilities &= edit_login(&mut bytes[HEADER..]).unwrap_or(0);
            self.expect(Expect::LoginResult, None);
        } else if self.is_uploading_file {
            self.is_uploading_file = bytes.len() > HEADER;
            awaits_reply = !self.is_uploading_file;
        } else if starts_exchange {
            sql = self.follow_command(&payload(&bytes));
            awaits_reply = self.unanswered.back().is_some_and(|last| last.request == self.last_id);
        }
        Some(Request { id: self.last_id, bytes, sql, awaits_reply })
    }

    fn next_reply(&mut self, from_server: &mut Inbox) -> Option<Reply> {
        let mut bytes = take_packets(from_server)?;
        if !self.was_greeted {
            self.was_greeted = true;
            self.capabilities = edit_greeting(&mut bytes[HEADER..]).unwrap_or(0);
        }
        let Some(oldest) = self.unanswered.front_mut() else {
            return Some(Reply { request: 0, bytes, is_last: false });
        };
        let (request, packet) = (oldest.request, &bytes[HEADER..]);
        if let Some(sql) = oldest.preparing.take()
            && let Some([0, id @ ..]) = bytes_at::<5>(packet, 0)
        {
            self.statements.insert(u32::from_le_bytes(id), sql);
        }
        let sends_eof = self.capabilities & capability::DEPRECATE_EOF == 0;
        let step = oldest.expect.after(packet, sends_eof).unwrap_or(Step::Done);
        match step {
            Step::Then(next) => oldest.expect = next,
            Step::AsksForFile => self.is_uploading_file = true,
            Step::Done => drop(self.unanswered.pop_front()),
        }
        Some(Reply { request, bytes, is_last: !matches!(step, Step::Then(_)) })
    }
}

impl MySql {
    /// Notes what reply the command will get, and returns the SQL that it runs.
    fn follow_command(&mut self, payload: &[u8]) -> Option<Arc<Sql>> {
        let (&command, body) = payload.split_first()?;
        let parse = || Arc::new(Sql::new(body, Protocol::MySql));
        let statement_id = bytes_at(body, 0).map(u32::from_le_bytes);
        match command {
            command::QUERY => {
                self.expect(Expect::Result, None);
                return Some(parse());
            }
            command::EXECUTE => {
                self.expect(Expect::Result, None);
                return self.statements.get(&statement_id?).cloned();
            }
            command::PREPARE => {
                let sql = parse();
                self.statements.insert(LAST_PREPARED, sql.clone());
                self.expect(Expect::Prepared, Some(sql));
            }
            command::CLOSE => drop(self.statements.remove(&statement_id?)),
            command::QUIT | command::SEND_LONG_DATA => {}
            command::FETCH | command::FIELD_LIST => self.expect(Expect::Rows, None),
            command::CHANGE_USER => self.expect(Expect::LoginResult, None),
            _ => self.expect(Expect::OnePacket, None),
        }
        None
    }

    fn expect(&mut self, expect: Expect, preparing: Option<Arc<Sql>>) {
        self.unanswered.push_back(Unanswered { request: self.last_id, expect, preparing });
    }
}

/// Withdraws the declined capabilities and MariaDB's extended ones. Returns what is left.
fn edit_greeting(greeting: &mut [u8]) -> Option<u32> {
    if *greeting.first()? != GREETING_VERSION {
        return None;
    }
    // The version text is followed by a connection id, 8 bytes of nonce and a filler.
    let start = memchr::memchr(0, greeting)? + 14;
    let fields = greeting.get_mut(start..start + 18)?;
    let offered = u32::from_le_bytes([fields[0], fields[1], fields[5], fields[6]]);
    let kept = offered & !capability::DECLINED;
    [fields[0], fields[1], fields[5], fields[6]] = kept.to_le_bytes();
    fields[14..].fill(0);
    Some(kept)
}

/// The same for the client's answer: some clients claim capabilities that were not offered.
fn edit_login(login: &mut [u8]) -> Option<u32> {
    let kept = u32::from_le_bytes(bytes_at(login, 0)?) & !capability::DECLINED;
    login[..4].copy_from_slice(&kept.to_le_bytes());
    login.get_mut(28..32)?.fill(0);
    Some(kept)
}

/// One packet with those that continue it, headers included.
fn take_packets(inbox: &mut Inbox) -> Option<Vec<u8>> {
    let mut total = 0;
    loop {
        let [low, middle, high] = bytes_at(inbox.unread(), total)?;
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        total += HEADER + length;
        if length < FULL_PAYLOAD {
            return inbox.take(total);
        }
    }
}

fn payload(packets: &[u8]) -> Cow<'_, [u8]> {
    if packets.len() < HEADER + FULL_PAYLOAD {
        return Cow::Borrowed(&packets[HEADER..]);
    }
    let parts = packets.chunks(HEADER + FULL_PAYLOAD).map(|packet| &packet[HEADER..]);
    Cow::Owned(parts.collect::<Vec<_>>().concat())
}
