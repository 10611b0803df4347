//! Turns connection strings into tokio-postgres's options.

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::options::TokioPostgresOptions;
use crate::connection_string::address::Address;
use crate::connection_string::demands::Demands;
use crate::connection_string::names::{self, Key, TlsKey};
use crate::connection_string::syntax::{Form, Plus};
use crate::connection_string::tls::Mode;

const CONNECTORS_JOB: &str = "with tokio-postgres, certificates are up to the connector given to \
    `TokioPostgresOptions::tls`; set them there, and write `sslmode=require`";

pub(super) fn read(text: &str) -> Result<TokioPostgresOptions, String> {
    let demands = Demands::of_postgres(text, Plus::Itself)?;
    demands.refuse(Key::TimeZone, "write `options[TimeZone]` in its place")?;
    let mut config = passed_through(&demands)?;
    set_tls(&mut config, &demands)?;
    set_addresses(&mut config, &demands.addresses)?;
    if let Some(user) = &demands.user {
        config.user(user);
    }
    if let Some(password) = &demands.password {
        config.password(password);
    }
    if let Some(database) = &demands.database {
        config.dbname(database);
    }
    if let Some(pair) = demands.get(Key::ApplicationName)? {
        config.application_name(&pair.value);
    }
    if !demands.options.is_empty() {
        config.options(&demands.options);
    }
    let options = TokioPostgresOptions::from(config);
    Ok(match demands.statement_cache_capacity()? {
        Some(statements) => options.statement_cache_capacity(statements),
        None => options,
    })
}

/// The settings whose values the driver reads itself.
fn passed_through(demands: &Demands<'_>) -> Result<Config, String> {
    let mut pairs = Vec::new();
    let mut add = |name: &str, value: &str, label: String| {
        let pair = Form::Keywords.pair(name, &value.to_lowercase());
        pair.parse::<Config>()
            .map_err(|_| format!("{label} has a value that is not understood"))?;
        pairs.push(pair);
        Ok::<_, String>(())
    };
    for (key, name) in [
        (Key::Target, "target_session_attrs"),
        (Key::LoadBalance, "load_balance_hosts"),
        (Key::ConnectTimeout, "connect_timeout"),
        (Key::Tls(TlsKey::Negotiation), "sslnegotiation"),
        (Key::Tls(TlsKey::ChannelBinding), "channel_binding"),
    ] {
        if let Some(pair) = demands.get(key)? {
            add(name, &pair.value, pair.label())?;
        }
    }
    for pair in &demands.pairs {
        if let Some(name) = names::tcp_setting(&pair.name) {
            add(name, &pair.value, pair.label())?;
        }
    }
    pairs.join(" ").parse().map_err(|_| "tokio-postgres cannot use these settings".into())
}

fn set_tls(config: &mut Config, demands: &Demands<'_>) -> Result<(), String> {
    for key in [TlsKey::RootCert, TlsKey::Cert, TlsKey::Key] {
        demands.refuse(Key::Tls(key), CONNECTORS_JOB)?;
    }
    if let Some(label) = &demands.tls.verification {
        return Err(format!("{label} cannot be honoured: {CONNECTORS_JOB}"));
    }
    config.ssl_mode(match demands.tls.mode {
        Some(Mode::Disable) => SslMode::Disable,
        None | Some(Mode::Allow | Mode::Prefer) => SslMode::Prefer,
        Some(Mode::Require | Mode::VerifyCa | Mode::VerifyFull) => SslMode::Require,
    });
    Ok(())
}

/// The driver pairs its three lists by position, so none may have a gap.
fn set_addresses(config: &mut Config, addresses: &[Address]) -> Result<(), String> {
    let has_names = addresses.iter().any(|address| !address.host.is_empty());
    let has_ips = addresses.iter().any(|address| address.hostaddr.is_some());
    for Address { host, hostaddr, port } in addresses {
        if has_names {
            config.host(if host.is_empty() { "localhost" } else { host });
        }
        if has_ips {
            config.hostaddr(
                hostaddr.ok_or("the parameter `hostaddr` needs an address for each host")?,
            );
        }
        config.port(port.unwrap_or(5432));
    }
    Ok(())
}
