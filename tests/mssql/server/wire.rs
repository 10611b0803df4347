//! As much of TDS as the tests need.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Stands for NULL among values that are text.
pub const NULL: &str = "null";
pub const BATCH: u8 = 1;
pub const REPLY: u8 = 4;
pub const PRELOGIN: u8 = 0x12;
pub const ENCRYPTION_ON: u8 = 1;
pub const NO_ENCRYPTION: u8 = 2;
pub const DONE_MORE: u16 = 0x1;
pub const DONE_ERROR: u16 = 0x2;
pub const DONE_COUNT: u16 = 0x10;
pub const DONE_SRVERROR: u16 = 0x100;

/// A message's type and payload, or `None` once the client has gone.
pub async fn read(socket: &mut TcpStream) -> Option<(u8, Vec<u8>)> {
    let mut payload = Vec::new();
    loop {
        let mut header = [0; 8];
        socket.read_exact(&mut header).await.ok()?;
        let start = payload.len();
        payload.resize(start + usize::from(u16::from_be_bytes([header[2], header[3]])) - 8, 0);
        socket.read_exact(&mut payload[start..]).await.ok()?;
        if header[1] & 1 == 1 {
            return Some((header[0], payload));
        }
    }
}

pub async fn write(socket: &mut TcpStream, kind: u8, payload: &[u8]) -> Option<()> {
    let [high, low] = u16::try_from(payload.len() + 8).unwrap().to_be_bytes();
    socket.write_all(&[&[kind, 1, high, low, 0, 0, 1, 0], payload].concat()).await.ok()
}

pub fn prelogin(encryption: u8) -> [u8; 7] {
    [1, 0, 6, 0, 1, 0xff, encryption]
}

fn number_at(bytes: &[u8], at: usize) -> usize {
    u16::from_le_bytes([bytes[at], bytes[at + 1]]).into()
}

fn decode(bytes: &[u8]) -> String {
    let units: Vec<_> = bytes.chunks(2).map(|pair| number_at(pair, 0) as u16).collect();
    String::from_utf16(&units).unwrap()
}

fn encode(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn short(number: usize) -> [u8; 2] {
    u16::try_from(number).unwrap().to_le_bytes()
}

#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: String,
    pub application: String,
    pub server: String,
    pub database: String,
    pub read_only: bool,
}

impl Login {
    pub fn parse(payload: &[u8]) -> Self {
        let field = |at| &payload[number_at(payload, at)..][..2 * number_at(payload, at + 2)];
        let password: Vec<u8> = field(44).iter().map(|byte| (byte ^ 0xa5).rotate_left(4)).collect();
        Self {
            user: decode(field(40)),
            password: decode(&password),
            application: decode(field(48)),
            server: decode(field(52)),
            database: decode(field(68)),
            read_only: payload[26] & 0x20 != 0,
        }
    }
}

/// A batch's text, or that of a call to `sp_executesql` with its values written in.
pub fn sql(kind: u8, payload: &[u8]) -> String {
    let body = &payload[number_at(payload, 0)..];
    if kind == BATCH {
        return decode(body);
    }
    let (mut rest, mut values) = (&body[6..], Vec::new());
    while let [name_length, ..] = rest {
        let typed = &rest[2 + 2 * usize::from(*name_length)..];
        let value;
        (value, rest) = match typed {
            [0xe7, ..] => {
                let (text, rest) = typed[10..].split_at(number_at(typed, 8));
                (decode(text), rest)
            }
            [0x26, 4, 4, a, b, c, d, rest @ ..] => {
                (i32::from_le_bytes([*a, *b, *c, *d]).to_string(), rest)
            }
            _ => panic!("only short strings and i32 can be bound"),
        };
        values.push(value);
    }
    let bound = values[2..].iter().zip(1..);
    bound.fold(values[0].clone(), |sql, (value, n)| sql.replace(&format!("@P{n}"), value))
}

/// A reply's tokens.
#[derive(Default)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    fn token(&mut self, kind: u8, parts: &[&[u8]]) {
        let body = parts.concat();
        self.0.extend([&[kind][..], &short(body.len()), &body].concat());
    }

    pub fn error(&mut self, number: u32, severity: u8, message: &str) {
        self.error_in("", number, severity, message);
    }

    pub fn error_in(&mut self, procedure: &str, number: u32, severity: u8, message: &str) {
        self.message(0xaa, procedure, number, severity, message);
    }

    pub fn info(&mut self, number: u32, message: &str) {
        self.message(0xab, "", number, 10, message);
    }

    fn message(&mut self, kind: u8, procedure: &str, number: u32, severity: u8, message: &str) {
        let (text, name) = (encode(message), encode(procedure));
        let origin = [&[0, procedure.len() as u8], &name[..], &[0; 4]].concat();
        let length = short(text.len() / 2);
        self.token(kind, &[&number.to_le_bytes(), &[1, severity], &length, &text, &origin]);
    }

    pub fn login_accepted(&mut self) {
        self.token(0xad, &[&[1, 0x74, 0, 0, 4, 0, 16, 0, 0, 0]]);
    }

    pub fn redirect(&mut self, host: &str, port: u16) {
        let host = encode(host);
        let (size, length) = (short(host.len() + 5), short(host.len() / 2));
        self.token(0xe3, &[&[20], &size, &[0], &port.to_le_bytes(), &length, &host, &[0, 0]]);
    }

    /// A result set of `nvarchar` columns.
    pub fn rows(&mut self, columns: usize, rows: &[Vec<String>]) {
        self.0.push(0x81);
        self.0.extend(short(columns));
        for _ in 0..columns {
            self.0.extend([0, 0, 0, 0, 1, 0, 0xe7, 0x40, 0x1f, 9, 4, 0xd0, 0, 0x34, 0]);
        }
        for row in rows {
            self.0.push(0xd1);
            for value in row {
                let text = encode(value);
                self.0.extend(match &**value {
                    NULL => vec![0xff, 0xff],
                    _ => [&short(text.len())[..], &text].concat(),
                });
            }
        }
    }

    pub fn one_int(&mut self, value: i32) {
        self.0.extend([0x81, 1, 0, 0, 0, 0, 0, 0, 0, 0x38, 0, 0xd1]);
        self.0.extend(value.to_le_bytes());
    }

    pub fn done(&mut self, status: u16, rows_changed: u64) {
        self.0.push(0xfd);
        self.0.extend(status.to_le_bytes());
        self.0.extend([0, 0]);
        self.0.extend(rows_changed.to_le_bytes());
    }
}
