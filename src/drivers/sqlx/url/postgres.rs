use sqlx::postgres::PgConnectOptions;

use super::{FromUrl, sole_address};
use crate::connection_string::demands::Demands;
use crate::connection_string::names::Key;
use crate::connection_string::syntax::{Form, Plus};
use crate::connection_string::tls::Mode;

impl FromUrl for PgConnectOptions {
    /// Goes through a URL, since only sqlx's parser takes raw `options` and then reads `.pgpass`.
    fn read(text: &str) -> Result<Self, String> {
        let demands = Demands::of_postgres(text, Plus::Space)?;
        let address = sole_address(&demands)?;
        let filled = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let hostaddr = address.hostaddr.map(|ip| ip.to_string());
        let application_name = demands.get(Key::ApplicationName)?.map(|pair| pair.value.clone());
        let cache = demands.statement_cache_capacity()?;
        let Demands { user, password, database, tls, options, .. } = &demands;
        let values = [
            ("host", filled(&address.host).or(hostaddr.clone())),
            ("hostaddr", hostaddr),
            ("port", address.port.map(|port| port.to_string())),
            ("user", user.clone()),
            ("password", password.clone()),
            ("dbname", database.clone()),
            ("sslmode", tls.mode.map(|mode| mode_name(mode).to_owned())),
            ("sslrootcert", tls.root_cert.clone()),
            ("sslcert", tls.cert.clone()),
            ("sslkey", tls.key.clone()),
            ("options", filled(options)),
            ("application_name", application_name),
            ("statement-cache-capacity", cache.map(|count| count.to_string())),
        ];
        let form = Form::Opaque("postgres://");
        let pairs: Vec<_> =
            values.into_iter().filter_map(|(name, value)| Some(form.pair(name, &value?))).collect();
        form.join(&pairs).parse().map_err(|_| "sqlx cannot use these settings".into())
    }
}

fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Disable => "disable",
        Mode::Allow => "allow",
        Mode::Prefer => "prefer",
        Mode::Require => "require",
        Mode::VerifyCa => "verify-ca",
        Mode::VerifyFull => "verify-full",
    }
}
