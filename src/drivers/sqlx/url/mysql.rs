use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::{FromUrl, sole_address};
use crate::connection_string::demands::Demands;
use crate::connection_string::names::{Key, TlsKey};
use crate::connection_string::pair::Pair;
use crate::connection_string::tls::Mode;

impl FromUrl for MySqlConnectOptions {
    fn read(text: &str) -> Result<Self, String> {
        let demands = Demands::of_mysql(text)?;
        let address = sole_address(&demands)?;
        let tls = &demands.tls;
        let value = |key| {
            let value = demands.get(key)?.map(|pair| pair.value.as_str());
            Ok::<_, String>(value.filter(|value| !value.is_empty()))
        };
        let host = Some(address.host.as_str()).filter(|host| !host.is_empty());
        let socket = value(Key::Socket)?.or(host.filter(|_| address.is_socket()));
        // Go takes a list of character sets to try.
        let charset = value(Key::Charset)?.and_then(|list| list.split(',').next());
        let cleartext = demands.get(Key::CleartextPasswords)?.map(Pair::flag).transpose()?;

        let mut options = Self::new();
        options = set(options, host.filter(|_| !address.is_socket()), Self::host);
        options = set(options, address.port, Self::port);
        options = set(options, socket, Self::socket);
        options = set(options, demands.user.as_deref(), Self::username);
        options = set(options, demands.password.as_deref(), Self::password);
        options = set(options, demands.database.as_deref(), Self::database);
        options = set(options, tls.mode.map(ssl_mode), Self::ssl_mode);
        options = set(options, tls.root_cert.as_ref(), Self::ssl_ca);
        options = set(options, tls.cert.as_ref(), Self::ssl_client_cert);
        options = set(options, tls.key.as_ref(), Self::ssl_client_key);
        options = set(options, value(Key::Tls(TlsKey::ServerName))?, Self::tls_sni_servername);
        options = set(options, cleartext, Self::enable_cleartext_plugin);
        options = set(options, charset, Self::charset);
        options = set(options, value(Key::Collation)?, Self::collation);
        options = set(options, value(Key::TimeZone)?.map(time_zone), Self::timezone);
        Ok(set(options, demands.statement_cache_capacity()?, Self::statement_cache_capacity))
    }
}

fn set<O, T>(options: O, value: Option<T>, setter: impl FnOnce(O, T) -> O) -> O {
    match value {
        Some(value) => setter(options, value),
        None => options,
    }
}

fn ssl_mode(mode: Mode) -> MySqlSslMode {
    match mode {
        Mode::Disable => MySqlSslMode::Disabled,
        Mode::Allow | Mode::Prefer => MySqlSslMode::Preferred,
        Mode::Require => MySqlSslMode::Required,
        Mode::VerifyCa => MySqlSslMode::VerifyCa,
        Mode::VerifyFull => MySqlSslMode::VerifyIdentity,
    }
}

/// Go quotes the zone, node calls UTC `Z`, and a query turns the `+` of an offset into a space.
fn time_zone(value: &str) -> String {
    match value.trim_matches('\'') {
        "Z" | "UTC" | "utc" => "+00:00".to_owned(),
        zone => zone.replace(' ', "+"),
    }
}
