//! Adds up what a string's parameters say about TLS.

use super::names::{Key, TlsKey};
use super::pair::{Pair, flag, only};
use crate::rules::spelling::fold;

/// libpq's modes, from the weakest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(crate) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What one parameter says.
#[derive(Clone, Copy, Default)]
struct Claim {
    least: Option<Mode>,
    most: Option<Mode>,
    /// What it means where no other parameter is more exact.
    usual: Option<Mode>,
}

impl Claim {
    fn at_least(mode: Mode) -> Self {
        Self { least: Some(mode), ..Self::default() }
    }

    fn at_most(mode: Mode) -> Self {
        Self { most: Some(mode), ..Self::default() }
    }

    fn exactly(mode: Mode) -> Self {
        Self { least: Some(mode), most: Some(mode), usual: None }
    }

    fn preferring(mode: Mode) -> Self {
        Self { usual: Some(mode), ..Self::default() }
    }

    fn verifying_by_default() -> Self {
        Self { usual: Some(Mode::VerifyFull), ..Self::at_least(Mode::Require) }
    }
}

#[derive(Default)]
pub(crate) struct Tls {
    /// `None` leaves the driver's default, which may come from the environment.
    pub mode: Option<Mode>,
    /// The label of a parameter that insists on checking the server's certificate.
    pub verification: Option<String>,
    pub root_cert: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl Tls {
    pub fn read(pairs: &[Pair<'_>]) -> Result<Self, String> {
        let file = |key| {
            let pair = only(pairs, Key::Tls(key))?.filter(|pair| !pair.value.is_empty());
            Ok::<_, String>(pair.map(|pair| pair.value.clone()))
        };
        let (mut root_cert, mut cert) = (file(TlsKey::RootCert)?, file(TlsKey::Cert)?);
        let key = file(TlsKey::Key)?;
        // With no key it cannot be the client's certificate. To Prisma it is the server's.
        let cert_is_root =
            key.is_none() && root_cert.is_none() && std::env::var_os("PGSSLKEY").is_none();
        if cert_is_root {
            root_cert = cert.take();
        }

        let mut claims = Vec::new();
        for pair in pairs {
            match pair.key {
                Some(Key::Tls(TlsKey::Cert)) if cert_is_root => {
                    claims.push((claim(TlsKey::RootCert, pair)?, pair));
                }
                Some(Key::Tls(key)) => claims.push((claim(key, pair)?, pair)),
                _ => {}
            }
        }
        let bounds = |bound: fn(&Claim) -> Option<Mode>| {
            claims.iter().filter_map(move |(claim, pair)| Some((bound(claim)?, *pair)))
        };
        let least = bounds(|claim| claim.least).max_by_key(|(mode, _)| *mode);
        let most = bounds(|claim| claim.most).min_by_key(|(mode, _)| *mode);
        if let Some(((least, strong), (most, weak))) = least.zip(most)
            && least > most
        {
            return Err(strong.conflicts_with(weak));
        }
        let verification = least.filter(|(mode, _)| *mode > Mode::Require);

        // `ssl=true&sslmode=require` means `require` to pgJDBC.
        let is_stated = claims
            .iter()
            .any(|(claim, pair)| pair.key == Some(Key::Tls(TlsKey::Mode)) && claim.least.is_some());
        let usual = bounds(|claim| claim.usual)
            .map(|(mode, _)| mode)
            .filter(|mode| !is_stated || *mode < Mode::VerifyFull)
            .max()
            .map(|usual| most.map_or(usual, |(most, _)| usual.min(most)));
        Ok(Self {
            mode: least.map(|(mode, _)| mode).max(usual),
            verification: verification.map(|(_, pair)| pair.label()),
            root_cert: root_cert.filter(|path| path != "system"),
            cert,
            key,
        })
    }
}

fn claim(key: TlsKey, pair: &Pair<'_>) -> Result<Claim, String> {
    use Mode::{Disable, Require, VerifyCa, VerifyFull};
    let nothing = Claim::default();
    let either = |yes, no| pair.flag().map(|flag| if flag { yes } else { no });
    let value = fold(&pair.value);
    let value = value.as_str();
    match key {
        TlsKey::Mode => mode(value).ok_or_else(|| {
            pair.expected("`disable`, `prefer`, `require`, `verify-ca` or `verify-full`")
        }),
        TlsKey::Switch => switch(value).ok_or_else(|| pair.expected("`true`, `false` or a mode")),
        TlsKey::Use => either(Claim::at_least(Require), Claim::exactly(Disable)),
        TlsKey::Require => either(Claim::at_least(Require), nothing),
        TlsKey::Disabled => either(Claim::exactly(Disable), nothing),
        TlsKey::VerifyCa => either(Claim::at_least(VerifyCa), Claim::at_most(Require)),
        TlsKey::VerifyHost => either(Claim::at_least(VerifyFull), Claim::at_most(VerifyCa)),
        TlsKey::RejectUnauthorized => either(Claim::at_least(VerifyFull), Claim::at_most(Require)),
        TlsKey::Trust => either(Claim::at_most(Require), nothing),
        TlsKey::Accept => match value {
            "strict" => Ok(Claim::at_least(VerifyFull)),
            "acceptinvalidcerts" => Ok(Claim::exactly(Require)),
            _ => Err(pair.expected("`strict` or `accept_invalid_certs`")),
        },
        TlsKey::Factory => match value {
            "org.postgresql.ssl.nonvalidatingfactory" => Ok(Claim::at_most(Require)),
            "org.postgresql.ssl.defaultjavasslfactory" => Ok(Claim::at_least(VerifyCa)),
            _ => Err(pair.unsupported("it names Java code")),
        },
        TlsKey::RootCert | TlsKey::Cert | TlsKey::Key | TlsKey::ServerName if value.is_empty() => {
            Ok(nothing)
        }
        TlsKey::RootCert if pair.value == "system" => Ok(Claim::at_least(VerifyFull)),
        // libpq checks the certificate once it has a root. sqlx would not, under `require`.
        TlsKey::RootCert => Ok(Claim::at_least(VerifyCa)),
        TlsKey::Cert | TlsKey::Key | TlsKey::ServerName => Ok(Claim::at_least(Require)),
        TlsKey::Negotiation => match value {
            "direct" => Ok(Claim::at_least(Require)),
            "postgres" => Ok(nothing),
            _ => Err(pair.expected("`postgres` or `direct`")),
        },
        TlsKey::ChannelBinding | TlsKey::Gss => match value {
            "disable" | "prefer" => Ok(nothing),
            "require" if key == TlsKey::Gss => Err(pair.unsupported("the driver has no GSSAPI")),
            "require" => Ok(Claim::at_least(Require)),
            _ => Err(pair.expected("`disable`, `prefer` or `require`")),
        },
    }
}

fn mode(value: &str) -> Option<Claim> {
    Some(match value {
        "disable" | "disabled" | "none" => Claim::exactly(Mode::Disable),
        "allow" => Claim::preferring(Mode::Allow),
        "prefer" | "preferred" => Claim::preferring(Mode::Prefer),
        "require" | "required" => Claim::at_least(Mode::Require),
        "noverify" | "skipverify" | "trust" => Claim::exactly(Mode::Require),
        "verifyca" => Claim::at_least(Mode::VerifyCa),
        "verifyfull" | "verifyidentity" => Claim::at_least(Mode::VerifyFull),
        _ => return None,
    })
}

fn switch(value: &str) -> Option<Claim> {
    match (flag(value), value.replace('"', "").as_str()) {
        (Some(true), _) => Some(Claim::verifying_by_default()),
        (Some(false), _) => Some(Claim::exactly(Mode::Disable)),
        (_, "{rejectunauthorized:true}") => Some(Claim::at_least(Mode::VerifyFull)),
        (_, "{rejectunauthorized:false}") => Some(Claim::exactly(Mode::Require)),
        _ => mode(value),
    }
}
