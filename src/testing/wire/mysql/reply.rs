//! Finds where a MySQL reply ends. Nothing marks that, so each packet has to be followed.

use super::{FULL_PAYLOAD, bytes_at};

const OK: u8 = 0x00;
const FILE_REQUEST: u8 = 0xfb;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;

const MORE_RESULTS: u16 = 0x08;
const CURSOR_OPENED: u16 = 0x40;

/// What the server's next packet should be.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    OnePacket,
    LoginResult,
    Result,
    Columns(u64),
    EofAfterColumns,
    Rows,
    Prepared,
    /// The packets that describe a prepared statement's parameters and columns.
    Descriptions(u32),
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Then(Expect),
    /// `LOAD DATA LOCAL`: the result comes once the client has sent the file.
    AsksForFile,
    Done,
}

impl Expect {
    /// `sends_eof` is the older layout, with an EOF packet after each list.
    /// Returns `None` for a packet that is too short.
    pub fn after(self, packet: &[u8], sends_eof: bool) -> Option<Step> {
        Some(match (self, *packet.first()?) {
            (_, ERROR) | (Self::OnePacket, _) | (Self::LoginResult, OK) => Step::Done,
            (Self::LoginResult, _) => Step::Then(self),

            (Self::Result, OK) => end_of_result(ok_status(packet)?),
            (Self::Result, FILE_REQUEST) => Step::AsksForFile,
            (Self::Result, _) => Step::Then(Self::Columns(split_integer(packet)?.0)),
            (Self::Columns(left @ 2..), _) => Step::Then(Self::Columns(left - 1)),
            (Self::Columns(_), _) if sends_eof => Step::Then(Self::EofAfterColumns),
            (Self::EofAfterColumns, _) if eof_status(packet)? & CURSOR_OPENED != 0 => Step::Done,
            // A row can start with the EOF byte too, but only a row that fills its packet.
            (Self::Rows, EOF) if packet.len() < FULL_PAYLOAD => {
                end_of_result(if sends_eof { eof_status(packet)? } else { ok_status(packet)? })
            }
            (Self::Columns(_) | Self::EofAfterColumns | Self::Rows, _) => Step::Then(Self::Rows),

            (Self::Prepared, _) => {
                let list_length = |offset| {
                    let count = u16::from_le_bytes(bytes_at(packet, offset)?);
                    Some(u32::from(count) + u32::from(sends_eof && count > 0))
                };
                descriptions(list_length(5)? + list_length(7)?)
            }
            (Self::Descriptions(left), _) => descriptions(left - 1),
        })
    }
}

fn end_of_result(status: u16) -> Step {
    if status & MORE_RESULTS == 0 { Step::Done } else { Step::Then(Expect::Result) }
}

fn descriptions(left: u32) -> Step {
    if left == 0 { Step::Done } else { Step::Then(Expect::Descriptions(left)) }
}

fn ok_status(packet: &[u8]) -> Option<u16> {
    let (_affected_rows, rest) = split_integer(&packet[1..])?;
    let (_last_insert_id, rest) = split_integer(rest)?;
    bytes_at(rest, 0).map(u16::from_le_bytes)
}

fn eof_status(packet: &[u8]) -> Option<u16> {
    bytes_at(packet, 3).map(u16::from_le_bytes)
}

/// Splits off a length-encoded integer.
fn split_integer(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (&first, rest) = bytes.split_first()?;
    let width = match first {
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        _ => return Some((first.into(), rest)),
    };
    let (digits, rest) = rest.split_at_checked(width)?;
    Some((digits.iter().rfold(0, |value, digit| value << 8 | u64::from(*digit)), rest))
}
