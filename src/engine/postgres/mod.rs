//! PostgreSQL, and the engines and poolers that speak its protocol.

mod ledger;
mod login;
mod sessions;
mod transactions;

use std::fmt::Write;

pub(super) use ledger::Ledger;
pub(super) use login::identify;

use super::{Engine, Server};

#[derive(Default)]
pub(super) struct Postgres {
    server: Server,
    flavour: Flavour,
    /// Behind a pooler, our own settings. They are made again in each transaction.
    local_settings: Vec<String>,
    /// Takes the session back to how our login left it.
    reset: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Flavour {
    #[default]
    Postgres,
    Cockroach,
    Yugabyte,
    /// It rejected our questions about itself.
    Other,
}

impl Engine for Postgres {
    fn server(&self) -> &Server {
        &self.server
    }
}

/// `text` as a string constant that reads the same under every encoding and setting.
fn literal(text: &str) -> String {
    let mut quoted = String::from("E'");
    for character in text.chars() {
        if character.is_ascii_alphanumeric() || " _-.,:/".contains(character) {
            quoted.push(character);
        } else {
            write!(quoted, "\\U{:08x}", u32::from(character)).ok();
        }
    }
    quoted + "'"
}

/// A time as a whole number, which no session's settings change.
fn micros(time: &str) -> String {
    format!("(extract(epoch FROM {time}) * 1000000)::bigint")
}
