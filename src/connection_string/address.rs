//! The servers that a string names, in its URL or in `host`, `hostaddr` and `port`.

use std::net::{IpAddr, Ipv6Addr};

use super::names::Key;
use super::pair::{Pair, only};
use super::syntax::{Form, Parts, decode};

const BAD_HOST: &str = "expected `host` or `host:port`; is part of the password unescaped?";

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Address {
    /// A name, an IP address with no brackets, or a socket's path. Empty for the driver's default.
    pub host: String,
    pub hostaddr: Option<IpAddr>,
    pub port: Option<u16>,
}

impl Address {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

/// At least one address, in the order written.
pub(crate) fn addresses(parts: &Parts<'_>) -> Result<Vec<Address>, String> {
    let mut list = hosts(parts)?;
    if let Some(pair) = only(&parts.pairs, Key::HostAddr)?.filter(|pair| !pair.value.is_empty()) {
        let values: Vec<_> = pair.value.split(',').map(str::trim).collect();
        if list.len() == 1 && list[0].host.is_empty() {
            list = vec![list[0].clone(); values.len()];
        }
        if values.len() != list.len() {
            return Err(pair.expected("one address for each host"));
        }
        for (address, value) in list.iter_mut().zip(values).filter(|(_, value)| !value.is_empty()) {
            address.hostaddr = Some(value.parse().map_err(|_| pair.expected("IP addresses"))?);
        }
    }
    if let Some(pair) = only(&parts.pairs, Key::Port)? {
        set_ports(&mut list, pair)?;
    }
    Ok(list)
}

fn hosts(parts: &Parts<'_>) -> Result<Vec<Address>, String> {
    let in_url = match parts.form {
        Form::Url(url) => url.hosts.split(',').map(url_host).collect::<Result<_, _>>()?,
        _ => {
            only(&parts.pairs, Key::Host)?;
            vec![Address::default()]
        }
    };
    // SQLAlchemy repeats the parameter for each host.
    let pairs: Vec<_> = parts.pairs.iter().filter(|pair| pair.key == Some(Key::Host)).collect();
    let Some(first) = pairs.first() else { return Ok(in_url) };
    let mut list = Vec::new();
    for pair in &pairs {
        for text in pair.value.split(',') {
            list.push(host(text.trim()).ok_or_else(|| pair.expected("host names or paths"))?);
        }
    }
    // A URL needs a host before it can have a login, so people write a stand-in.
    let is_replaced = |old: &Address| {
        matches!(old.host.as_str(), "" | "localhost")
            || list.iter().all(|new| new.is_socket() || new.host == old.host)
    };
    match &in_url[..] {
        [old] if is_replaced(old) => {
            list.iter_mut().for_each(|new| new.port = new.port.or(old.port));
            Ok(list)
        }
        _ => Err(format!("{} conflicts with the URL's host", first.label())),
    }
}

fn url_host(text: &str) -> Result<Address, String> {
    let decoded = decode(text)?;
    if decoded.starts_with('/') {
        let (path, port) = text.split_once(':').unwrap_or((text, ""));
        let port = parse_port(port).ok_or(BAD_HOST)?;
        return Ok(Address { host: decode(path)?, hostaddr: None, port });
    }
    Ok(host(decoded.trim()).ok_or(BAD_HOST)?)
}

fn host(text: &str) -> Option<Address> {
    let is_ipv6 =
        |text: &str| text.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
    let (host, port) = if text.starts_with('/') || is_ipv6(text) {
        (text, "")
    } else if let Some(rest) = text.strip_prefix('[') {
        let (ip, rest) = rest.split_once(']').filter(|(ip, _)| is_ipv6(ip))?;
        (ip, if rest.is_empty() { rest } else { rest.strip_prefix(':')? })
    } else {
        let (name, port) = text.split_once(':').unwrap_or((text, ""));
        name.chars().all(|next| next.is_alphanumeric() || "-._".contains(next)).then_some(())?;
        (name, port)
    };
    Some(Address { host: host.to_owned(), hostaddr: None, port: parse_port(port)? })
}

/// `Some(None)` for no port.
fn parse_port(text: &str) -> Option<Option<u16>> {
    if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) }
}

fn set_ports(list: &mut [Address], pair: &Pair<'_>) -> Result<(), String> {
    let ports: Option<Vec<_>> = pair.value.split(',').map(|port| parse_port(port.trim())).collect();
    let ports = ports.ok_or_else(|| pair.expected("numbers up to 65535"))?;
    if ports.len() != 1 && ports.len() != list.len() {
        return Err(pair.expected("one port, or one for each host"));
    }
    for (address, port) in list.iter_mut().zip(ports.into_iter().cycle()) {
        if address.port.zip(port).is_some_and(|(old, new)| old != new) {
            return Err(format!("{} conflicts with the host's own port", pair.label()));
        }
        address.port = address.port.or(port);
    }
    Ok(())
}
