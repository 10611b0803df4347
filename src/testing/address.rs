//! Finds the server in a database URL, and points the URL elsewhere.

use std::io;
use std::net::SocketAddr;

use super::Protocol;

/// Drivers let these override the URL's host, which would take the client around the proxy.
const ADDRESS_PARAMETERS: [&str; 4] = ["host", "hostaddr", "port", "socket"];

/// Where the proxy sends new connections. Holds no credentials.
#[derive(Clone, Debug)]
pub(super) struct Upstream {
    pub protocol: Protocol,
    pub host: String,
    pub port: u16,
}

pub(super) struct DatabaseUrl<'a> {
    pub upstream: Upstream,
    before_host: &'a str,
    after_port: &'a str,
}

impl<'a> DatabaseUrl<'a> {
    pub fn parse(url: &'a str) -> io::Result<Self> {
        let (protocol, default_port, rest) = match url.split_once("://") {
            Some(("postgres" | "postgresql", rest)) => (Protocol::Postgres, 5432, rest),
            Some(("mysql" | "mariadb", rest)) => (Protocol::MySql, 3306, rest),
            _ => return Err(invalid("the URL must start with postgres:// or mysql://")),
        };
        let (authority, after_port) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let address = authority.rsplit_once('@').map_or(authority, |(_, address)| address);
        let before_host = &url[..url.len() - after_port.len() - address.len()];

        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => {
                (host, port.parse().map_err(|_| invalid("the URL's port is not valid"))?)
            }
            _ => (address, default_port),
        };
        if host.is_empty() || host.contains(['%', ',']) || overrides_address(after_port) {
            return Err(invalid("the URL must name one TCP server, as host:port before its path"));
        }
        let host = host.trim_matches(['[', ']']).to_owned();
        Ok(Self { upstream: Upstream { protocol, host, port }, before_host, after_port })
    }

    pub fn with_address(&self, address: SocketAddr) -> String {
        format!("{}{address}{}", self.before_host, self.after_port)
    }
}

fn overrides_address(path_and_query: &str) -> bool {
    let query = path_and_query.split_once('?').map_or("", |(_, query)| query);
    let mut parameters = query.split('&').filter_map(|parameter| parameter.split_once('='));
    parameters.any(|(name, _)| ADDRESS_PARAMETERS.contains(&name))
}

/// The message is static because the URL may hold a password.
pub(super) fn invalid(message: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_address_changes() {
        for (url, host, port, proxied) in [
            ("postgres://u:p@ss@db/app?a=b", "db", 5432, "postgres://u:p@ss@127.0.0.1:9/app?a=b"),
            ("postgresql://[::1]:6000", "::1", 6000, "postgresql://127.0.0.1:9"),
            ("mysql://u@[::1]?a=b@c", "::1", 3306, "mysql://u@127.0.0.1:9?a=b@c"),
        ] {
            let url = DatabaseUrl::parse(url).unwrap();
            assert_eq!((url.upstream.host.as_str(), url.upstream.port), (host, port));
            assert_eq!(url.with_address(([127, 0, 0, 1], 9).into()), proxied);
        }
    }

    #[test]
    fn a_url_that_cannot_be_proxied_is_refused_without_repeating_it() {
        for url in [
            "sqlite://hunter2.db",
            "postgres://u:hunter2@/app",
            "postgres://u:hunter2@%2Ftmp/app",
            "postgres://u:hunter2@db/app?port=1",
            "mysql://u:hunter2@db:99999",
        ] {
            let error = DatabaseUrl::parse(url).err().expect(url);
            assert!(!format!("{error:?}").contains("hunter2"));
        }
    }
}
