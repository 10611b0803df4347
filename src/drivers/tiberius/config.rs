//! Makes tiberius's `Config` from a connection string. Its own parser refuses passwords outside
//! ASCII, and skips the security settings that it does not know.

use std::collections::HashMap;

use tiberius::{AuthMethod, Config, EncryptionLevel};
use tower::BoxError;

use super::address::{Address, parse_port};
use super::keys::Key;
use crate::rules::Settings;
use crate::rules::spelling::fold;

pub(super) fn parse(text: &str) -> Result<Config, BoxError> {
    let properties = Properties::read(text)?;
    let mut config = Config::new();
    let host = properties.set_address(&mut config)?;
    properties.set_encryption(&mut config, host)?;
    config.authentication(properties.authentication()?);
    if let Some(database) = properties.get(Key::Database) {
        config.database(database);
    }
    if let Some(application) = properties.get(Key::Application) {
        config.application_name(application);
    }
    if let Some(workstation) = properties.get(Key::Workstation) {
        config.client_name(workstation);
    }
    config.readonly(match properties.get(Key::Intent).map(fold).as_deref() {
        None | Some("readwrite") => false,
        Some("readonly") => true,
        Some(_) => return Err("`applicationIntent` must be ReadWrite or ReadOnly".into()),
    });
    config.multi_subnet_failover(properties.flag(Key::MultiSubnet)?);
    // tiberius's defaults would cut a longer `loginTimeout` or `queryTimeout` short.
    config.handshake_timeout(None);
    config.command_timeout(None);
    Ok(config)
}

/// The last value of each key, under any of its names.
struct Properties(HashMap<Key, String>);

impl Properties {
    fn read(text: &str) -> Result<Self, BoxError> {
        let mut values = HashMap::new();
        for (name, value) in Settings::connection_properties(text)? {
            if let Some(key) = Key::recognize(&name, &value)? {
                values.insert(key, value);
            }
        }
        Ok(Self(values))
    }

    fn get(&self, key: Key) -> Option<&str> {
        self.0.get(&key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn flag(&self, key: Key) -> Result<bool, BoxError> {
        match self.get(key).map(fold).as_deref() {
            None | Some("false" | "no") => Ok(false),
            Some("true" | "yes") => Ok(true),
            Some(_) => Err(format!("`{}` must be true or false", key.name()).into()),
        }
    }

    /// Gives the host.
    fn set_address(&self, config: &mut Config) -> Result<&str, BoxError> {
        let address = Address::parse(self.get(Key::Server).ok_or("`server` is missing")?)?;
        config.host(address.host);
        let port = self.get(Key::Port).map(parse_port).transpose()?.or(address.port);
        match (port, self.get(Key::Instance).or(address.instance)) {
            // Given both, tiberius would look for SQL Server Browser on that port.
            (Some(port), _) => config.port(port),
            (None, Some(instance)) => config.instance_name(instance),
            (None, None) => {}
        }
        Ok(address.host)
    }

    fn set_encryption(&self, config: &mut Config, host: &str) -> Result<(), BoxError> {
        let level = match self.get(Key::Encrypt).map(fold).as_deref() {
            None | Some("true" | "yes" | "mandatory") => EncryptionLevel::Required,
            Some("strict") => EncryptionLevel::Strict,
            Some("false" | "no" | "optional") => EncryptionLevel::Off,
            Some("dangerplaintext") => EncryptionLevel::NotSupported,
            Some(_) => {
                return Err("`encrypt` must be true, false, strict or DANGER_PLAINTEXT".into());
            }
        };
        config.encryption(level);

        // As in Microsoft's drivers, `strict` always checks the certificate.
        let trusts_any = self.flag(Key::TrustCertificate)? && level != EncryptionLevel::Strict;
        match (trusts_any, self.get(Key::CertificateAuthority)) {
            (true, Some(_)) => {
                return Err(
                    "set `trustServerCertificate` or `trustServerCertificateCA`, not both".into()
                );
            }
            (true, None) => config.trust_cert(),
            (false, Some(path)) => config.trust_cert_ca(path),
            (false, None) => {}
        }

        let Some(name) = self.get(Key::HostInCertificate) else { return Ok(()) };
        match name.strip_prefix('*') {
            None => config.hostname_in_certificate(name),
            // Azure's portal writes `*.database.windows.net`. Checking the host itself covers that.
            Some(domain) if host.to_lowercase().ends_with(&domain.to_lowercase()) => {}
            Some(_) => {
                return Err(
                    "a wildcard in `hostNameInCertificate` must cover the server's name".into()
                );
            }
        }
        Ok(())
    }

    fn authentication(&self) -> Result<AuthMethod, BoxError> {
        match (self.get(Key::User), self.get(Key::Password), self.get(Key::AccessToken)) {
            (Some(user), password, None) => {
                Ok(AuthMethod::sql_server(user, password.unwrap_or_default()))
            }
            (None, None, Some(token)) => Ok(AuthMethod::aad_token(token)),
            _ => Err("give either `user` and `password`, or `accessToken`".into()),
        }
    }
}
