//! Turns connection strings into sqlx's options.
//!
//! sqlx's own parsers skip a parameter that they do not know, even a demand for TLS, and they log
//! or quote values. So they never see the user's text.

#[cfg(feature = "sqlx-mysql")]
mod mysql;
#[cfg(feature = "sqlx-postgres")]
mod postgres;
#[cfg(feature = "sqlx-sqlite")]
mod sqlite;

use crate::connection_string::address::Address;
use crate::connection_string::demands::Demands;
use crate::connection_string::names::{Key, TlsKey};

pub(super) trait FromUrl: Sized {
    fn read(text: &str) -> Result<Self, String>;
}

/// The one address, if the string asks for nothing that both of sqlx's server drivers lack.
fn sole_address<'d>(demands: &'d Demands<'_>) -> Result<&'d Address, String> {
    if let Some(pair) = demands.get(Key::Tls(TlsKey::ChannelBinding))?
        && !["disable", "prefer"].iter().any(|weak| pair.value.eq_ignore_ascii_case(weak))
    {
        return Err(pair.unsupported(
            "sqlx has no channel binding; to authenticate the server, \
             write `sslmode=verify-full` in its place",
        ));
    }
    if let Some(pair) = demands.get(Key::Target)?
        && !pair.value.eq_ignore_ascii_case("any")
    {
        return Err(pair.unsupported("sqlx's options cannot choose among servers"));
    }
    match &demands.addresses[..] {
        [address] => Ok(address),
        _ => Err("sqlx's options hold one host, and the string has several".into()),
    }
}
