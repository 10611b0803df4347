//! Splits a connection's bytes into requests and replies, and pairs them up.

mod mysql;
mod postgres;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;

use super::Protocol;
use super::statement::Sql;

const READ_SIZE: usize = 16 << 10;

impl Protocol {
    pub fn wire(self) -> Box<dyn Wire> {
        match self {
            Self::Postgres => Box::<postgres::Postgres>::default(),
            Self::MySql => Box::<mysql::MySql>::default(),
        }
    }

    /// Holds the part of the handshake that the server is not to hear.
    pub async fn open(self, client: &mut TcpStream, inbox: &mut Inbox) -> io::Result<()> {
        match self {
            Self::Postgres => postgres::decline_encryption(client, inbox).await,
            Self::MySql => Ok(()),
        }
    }
}

/// One connection's protocol state. Both methods return `None` until more bytes arrive.
pub(super) trait Wire: Send {
    fn next_request(&mut self, from_client: &mut Inbox) -> Option<Request>;
    fn next_reply(&mut self, from_server: &mut Inbox) -> Option<Reply>;
}

/// Rises with each request of a connection.
pub(super) type RequestId = u64;

/// What a client sends in one go.
pub(super) struct Request {
    pub id: RequestId,
    pub bytes: Vec<u8>,
    /// What it runs, if anything.
    pub sql: Option<Arc<Sql>>,
    pub awaits_reply: bool,
}

/// One message from the server.
pub(super) struct Reply {
    /// The request being answered, or 0 if the server speaks unasked.
    pub request: RequestId,
    pub bytes: Vec<u8>,
    /// The server has no more to say to that request until the client speaks.
    pub is_last: bool,
}

/// Bytes received and not yet taken.
#[derive(Default)]
pub(super) struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
}

impl Inbox {
    /// Reads more. The end of the stream is an error. Safe to cancel.
    pub async fn fill(&mut self, peer: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        self.bytes.drain(..self.taken);
        self.taken = 0;
        self.bytes.reserve(READ_SIZE);
        match peer.read_buf(&mut self.bytes).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    fn take(&mut self, length: usize) -> Option<Vec<u8>> {
        let bytes = self.unread().get(..length)?.to_vec();
        self.taken += length;
        Some(bytes)
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
