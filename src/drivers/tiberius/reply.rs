//! Proof that a request completed. tiberius calls any reply without an ERROR token a success, but a
//! killed session or a failover need not send one.

use super::Connection;
use super::events::quietly;
use crate::failure::{Code, Effect, Error, Failure, Reason};

const DONE_MORE: u16 = 0x1;
const DONE_ERROR: u16 = 0x2;
const DONE_COUNT: u16 = 0x10;
const DONE_ATTENTION: u16 = 0x20;
const DONE_SRVERROR: u16 = 0x100;

const SESSION_KILLED: i32 = 596;
const NOT_HARDENED: i32 = 3303;

/// What a reply's DONE and INFO tokens said.
#[derive(Clone, Copy, Default)]
pub(super) struct Ending {
    last_status: Option<u16>,
    all_statuses: u16,
    not_hardened: bool,
    /// A statement's own count comes after those of its triggers.
    pub last_count: Option<u64>,
}

impl Ending {
    pub fn after_done(self, status: u16, count: u64) -> Self {
        let last_count = (status & DONE_COUNT != 0).then_some(count).or(self.last_count);
        Self {
            last_status: Some(status),
            all_statuses: self.all_statuses | status,
            last_count,
            ..self
        }
    }

    pub fn after_info(self, message: &str) -> Self {
        Self { not_hardened: self.not_hardened || is_not_hardened(message), ..self }
    }

    /// Lets `result` stand only if the rest of the reply bears it out.
    pub async fn confirm<T>(
        self,
        result: Result<T, Error>,
        connection: &mut Connection,
    ) -> Result<T, Error> {
        match (result, self.doubt()) {
            // An ordinary error sets DONE_ERROR too, and leaves the session alive.
            (Err(mut error), Some(doubt))
                if error.failure().effect != Effect::Unknown
                    && (self.not_hardened || self.all_statuses & DONE_SRVERROR != 0) =>
            {
                Err(match error.take_source() {
                    Some(source) => doubt.with_source(source),
                    None => doubt,
                })
            }
            (Err(error), _) | (Ok(_), Some(error)) => Err(error),
            (Ok(output), None) if self.last_status.is_some() => Ok(output),
            // tracing's `max_level_*` features compile the events out. A killed session cannot answer.
            (Ok(output), None) => match quietly(answers(connection)).await {
                Ok(true) => Ok(output),
                Ok(false) => Err(cut_short()),
                Err(error) => Err(cut_short().with_source(error)),
            },
        }
    }

    fn doubt(self) -> Option<Error> {
        if self.not_hardened {
            return Some(unknown(
                NOT_HARDENED,
                Reason::Failover,
                "a replica did not confirm the commit",
            ));
        }
        let failed = self.all_statuses & (DONE_ERROR | DONE_ATTENTION | DONE_SRVERROR) != 0;
        (failed || self.last_status? & DONE_MORE != 0).then(cut_short)
    }
}

async fn answers(connection: &mut Connection) -> tiberius::Result<bool> {
    Ok(connection.simple_query("SELECT 1").await?.into_row().await?.is_some())
}

fn cut_short() -> Error {
    unknown(
        SESSION_KILLED,
        Reason::Connection,
        "the server ended its reply before the request had completed",
    )
}

fn unknown(number: i32, reason: Reason, message: &'static str) -> Error {
    let failure = Failure::from(Code::mssql(number)).with_effect(Effect::Unknown);
    Error::classified(failure, message).with_reason(reason)
}

/// tiberius gives a message without its number, and the words follow the login's language. So this
/// looks for the values in 3303: `(ID 0x00000000001ab3c4 0000:0012ab34) ... at LSN (42:504:3)`.
fn is_not_hardened(message: &str) -> bool {
    let is_id = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count() == 16;
    message.starts_with("Remote harden of transaction")
        || (message.contains("LSN") && message.split("0x").skip(1).any(is_id))
}
