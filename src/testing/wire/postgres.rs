//! PostgreSQL's protocol, version 3.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::{io, mem};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{Inbox, Protocol, Reply, Request, RequestId, Sql, Wire, bytes_at};

const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const HEADER: usize = 5;

mod client {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const FUNCTION_CALL: u8 = b'F';
    pub const PARSE: u8 = b'P';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}

mod server {
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_IN: u8 = b'G';
    pub const EMPTY_QUERY: u8 = b'I';
    pub const ERROR: u8 = b'E';
    pub const PORTAL_SUSPENDED: u8 = b's';
    pub const READY: u8 = b'Z';
}

pub(super) async fn decline_encryption(
    client: &mut TcpStream,
    inbox: &mut Inbox,
) -> io::Result<()> {
    loop {
        match bytes_at(inbox.unread(), 4).map(u32::from_be_bytes) {
            None => inbox.fill(client).await?,
            Some(SSL_REQUEST | GSS_REQUEST) => {
                inbox.take(8);
                client.write_all(b"N").await?;
            }
            // A client that opens with a TLS record would wait for ever for its answer.
            Some(_) if inbox.unread()[0] != 0 => return Err(io::ErrorKind::InvalidData.into()),
            Some(_) => return Ok(()),
        }
    }
}

#[derive(Default)]
pub(super) struct Postgres {
    last_id: RequestId,
    statements: HashMap<Vec<u8>, Arc<Sql>>,
    portals: HashMap<Vec<u8>, Arc<Sql>>,
    batch: Batch,
    unanswered: VecDeque<(RequestId, Ending)>,
}

/// The messages of a request that is not complete yet.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    sql: Option<Arc<Sql>>,
    executions: usize,
}

/// How the reply to a request ends.
#[derive(Clone, Copy)]
enum Ending {
    Ready,
    /// As `Ready`, except that the server ignores a Sync that it reads during `COPY FROM STDIN`.
    ReadyAfterSync,
    /// A batch that was only flushed gets no ReadyForQuery; this many results end it.
    Results(usize),
}

impl Wire for Postgres {
    fn next_request(&mut self, from_client: &mut Inbox) -> Option<Request> {
        if self.last_id == 0 {
            // The startup message alone has no tag.
            let length = u32::from_be_bytes(bytes_at(from_client.unread(), 0)?);
            self.batch.bytes = from_client.take(length as usize)?;
            return Some(self.finish_batch(Some(Ending::Ready), true));
        }
        loop {
            let message = take_message(from_client)?;
            self.batch.bytes.extend_from_slice(&message);
            self.follow_statements(message[0], &message[HEADER..]);
            let ending = match message[0] {
                client::PARSE | client::BIND | client::DESCRIBE => continue,
                client::EXECUTE | client::CLOSE => continue,
                client::QUERY | client::FUNCTION_CALL => Some(Ending::Ready),
                client::SYNC => Some(Ending::ReadyAfterSync),
                _ => (self.batch.executions > 0).then_some(Ending::Results(self.batch.executions)),
            };
            let is_one_way = matches!(message[0], client::COPY_DATA | client::TERMINATE);
            return Some(self.finish_batch(ending, !is_one_way));
        }
    }

    fn next_reply(&mut self, from_server: &mut Inbox) -> Option<Reply> {
        let bytes = take_message(from_server)?;
        let tag = bytes[0];
        if tag == server::READY {
            // After an error the server skips flushed batches without a word.
            let is_flushed = |(_, ending): &mut (_, _)| matches!(ending, Ending::Results(_));
            while self.unanswered.pop_front_if(is_flushed).is_some() {}
        }
        let Some((request, ending)) = self.unanswered.front_mut() else {
            return Some(Reply { request: 0, bytes, is_last: false });
        };
        let request = *request;
        let is_answered = match (tag, ending) {
            (server::READY, _) | (server::ERROR, Ending::Results(_)) => true,
            (server::COPY_IN, Ending::ReadyAfterSync) => true,
            (
                server::COMMAND_COMPLETE | server::EMPTY_QUERY | server::PORTAL_SUSPENDED,
                Ending::Results(left),
            ) => {
                *left -= 1;
                *left == 0
            }
            _ => false,
        };
        if is_answered {
            self.unanswered.pop_front();
        }
        Some(Reply { request, bytes, is_last: is_answered || tag == server::COPY_IN })
    }
}

impl Postgres {
    /// Follows SQL from Parse through Bind to Execute.
    fn follow_statements(&mut self, tag: u8, body: &[u8]) {
        let mut strings = body.split(|byte| *byte == 0);
        let mut next_string = || strings.next().unwrap_or_default();
        let parse = |text| Arc::new(Sql::new(text, Protocol::Postgres));
        match tag {
            client::QUERY => self.batch.run(parse(next_string())),
            client::PARSE => {
                self.statements.insert(next_string().to_vec(), parse(next_string()));
            }
            client::BIND => {
                let portal = next_string();
                match self.statements.get(next_string()) {
                    Some(sql) => self.portals.insert(portal.to_vec(), sql.clone()),
                    None => self.portals.remove(portal),
                };
            }
            client::EXECUTE => {
                self.batch.executions += 1;
                // Removed, because executing a portal again only fetches more of its rows.
                if let Some(sql) = self.portals.remove(next_string()) {
                    self.batch.run(sql);
                }
            }
            client::CLOSE => {
                match next_string() {
                    [b'S', name @ ..] => self.statements.remove(name),
                    [b'P', name @ ..] => self.portals.remove(name),
                    _ => None,
                };
            }
            _ => {}
        }
    }

    fn finish_batch(&mut self, ending: Option<Ending>, awaits_reply: bool) -> Request {
        self.last_id += 1;
        self.unanswered.extend(ending.map(|ending| (self.last_id, ending)));
        let Batch { bytes, sql, .. } = mem::take(&mut self.batch);
        Request { id: self.last_id, bytes, sql, awaits_reply }
    }
}

impl Batch {
    fn run(&mut self, sql: Arc<Sql>) {
        match &mut self.sql {
            Some(earlier) => Arc::make_mut(earlier).append(&sql),
            None => self.sql = Some(sql),
        }
    }
}

/// A tag, a length that counts itself, and a body.
fn take_message(inbox: &mut Inbox) -> Option<Vec<u8>> {
    let length = u32::from_be_bytes(bytes_at(inbox.unread(), 1)?) as usize;
    inbox.take(length.saturating_add(1).max(HEADER))
}
