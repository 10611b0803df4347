//! Reads `tiberius::error::Error`.

use std::error::Error as StdError;
use std::io;

use tiberius::error::Error as TdsError;

use crate::failure::{Classify, Code, Effect, Error, Failure, Reason};

/// From this severity on, the server ends the session.
const FATAL: u8 = 20;

pub(super) fn classify(link: &(dyn StdError + 'static)) -> Option<Failure> {
    link.downcast_ref::<TdsError>()?.classify()
}

/// Socket faults get the numbers that Microsoft's drivers give them, because rules name those.
fn socket_fault(kind: io::ErrorKind) -> Option<Failure> {
    use io::ErrorKind::*;
    let fault = |number| Failure::from(Code::mssql(number));
    Some(match kind {
        // Not Winsock's 10061, which the built-in connect list lacks.
        ConnectionRefused | AddrNotAvailable => fault(233).with_effect(Effect::NotSent),
        NotConnected => fault(233),
        NetworkDown => fault(64),
        ConnectionAborted => fault(10053),
        // tiberius turns every failed read into `BrokenPipe`.
        ConnectionReset | BrokenPipe | UnexpectedEof => fault(10054),
        HostUnreachable | NetworkUnreachable => fault(10060),
        TimedOut => fault(-2),
        _ => return None,
    })
}

impl Classify for TdsError {
    fn classify(&self) -> Option<Failure> {
        match self {
            Self::Server(error) => {
                let failure = Failure::from(Code::mssql(error.code().cast_signed()));
                Some(match (error.class(), error.code()) {
                    // A replica did not confirm the commit. Trace flag 3923 makes this an error.
                    (_, 3303) => {
                        Failure { reason: Reason::Failover, effect: Effect::Unknown, ..failure }
                    }
                    (FATAL.., _) => failure.with_effect(Effect::Unknown),
                    // The server has ordinary errors of its own under these socket faults' numbers.
                    (16, 233 | 997 | 10053 | 10054) => {
                        Failure { reason: Reason::Other, effect: Effect::Undone, ..failure }
                    }
                    _ => failure,
                })
            }
            Self::Io { kind, .. } => socket_fault(*kind),
            Self::Tls(_) | Self::Routing { .. } => {
                Some(Failure::new(Reason::Other, Effect::NotSent))
            }
            _ => None,
        }
    }

    fn mark_unknown(&mut self) {
        // No variant can carry another error, so the last one survives only as text.
        if self.classify().is_some_and(|failure| failure.effect != Effect::Unknown) {
            let message = format!("an earlier attempt may have been applied; the last one: {self}");
            *self = Self::Io { kind: io::ErrorKind::BrokenPipe, message };
        }
    }
}

/// Lets `?` pass up a failed `Row::try_get` in a transaction's body.
impl From<TdsError> for Error {
    fn from(error: TdsError) -> Self {
        Self::driver(error)
    }
}
