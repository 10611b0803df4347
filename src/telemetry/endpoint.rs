/// Where a pool connects to, with nothing of its login.
#[derive(Clone, Debug, Default)]
pub(crate) struct Endpoint {
    /// The first host's, as is the port.
    pub(super) address: Option<String>,
    pub(super) port: Option<u16>,
    pub(super) database: Option<String>,
    /// Every host, with its port.
    hosts: String,
    role: Option<&'static str>,
}

impl Endpoint {
    /// `role` is what the pool asks of a host. It may be all that tells two pools apart.
    pub fn new(
        hosts: impl IntoIterator<Item = (String, Option<u16>)>,
        database: Option<String>,
        role: Option<&'static str>,
    ) -> Self {
        let hosts: Vec<_> = hosts.into_iter().filter(|(host, _)| is_plain(host)).collect();
        let written = hosts.iter().map(|(host, port)| match port {
            Some(port) if host.contains(':') && !host.starts_with('[') => {
                format!("[{host}]:{port}")
            }
            Some(port) => format!("{host}:{port}"),
            None => host.clone(),
        });
        Self {
            address: hosts.first().map(|(host, _)| host.clone()),
            port: hosts.first().and_then(|(_, port)| *port),
            database: database.filter(|name| is_plain(name)),
            hosts: written.collect::<Vec<_>>().join(","),
            role,
        }
    }

    /// The convention's `host:port/database`, less what is not known.
    pub(super) fn pool_name(&self) -> Option<String> {
        let name = match (self.hosts.as_str(), &self.database) {
            ("", database) => database.clone()?,
            (hosts, None) => hosts.to_owned(),
            (hosts, Some(database)) => format!("{hosts}/{database}"),
        };
        Some(self.role.map(|role| format!("{name} ({role})")).unwrap_or(name))
    }

    /// What follows the operation in a span's name.
    pub(super) fn target(&self) -> Option<&str> {
        self.database.as_deref().or(Some(self.hosts.as_str()).filter(|hosts| !hosts.is_empty()))
    }
}

/// A slip in a connection string can leave `&password=..` or `user:password@` inside a name.
fn is_plain(name: &str) -> bool {
    !(name.is_empty() || name.contains('=') || (name.contains(':') && name.contains('@')))
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn a_default_name_has_what_is_known_and_no_login() {
        let db = ("db", Some(5432));
        for (hosts, database, role, name) in [
            (&[db][..], Some("shop"), None, Some("db:5432/shop")),
            (&[db], Some("shop@replica"), None, Some("db:5432/shop@replica")),
            (&[("::1", Some(1))], None, None, Some("[::1]:1")),
            (&[db, ("b", None)], Some("shop"), Some("standby"), Some("db:5432,b/shop (standby)")),
            (&[], Some("data/shop.db"), None, Some("data/shop.db")),
            (&[db], Some("shop&password=x"), None, Some("db:5432")),
            (&[("app:x@db", None)], Some("app:x@db"), None, None),
        ] {
            let hosts = hosts.iter().map(|&(host, port)| (host.to_owned(), port));
            let endpoint = Endpoint::new(hosts, database.map(str::to_owned), role);
            assert_eq!(endpoint.pool_name().as_deref(), name);
        }
    }
}
