//! The names of connection properties.
//!
//! An unquoted `;` makes the rest of a password look like a name, so errors use only our spellings.

use crate::rules::spelling::{fold, is_near_miss};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Server,
    Port,
    Instance,
    Database,
    User,
    Password,
    AccessToken,
    Encrypt,
    TrustCertificate,
    CertificateAuthority,
    HostInCertificate,
    Application,
    Workstation,
    Intent,
    MultiSubnet,
}

const HONOURED: &[(Key, &[&str])] = &[
    (Key::Server, &["server", "serverName", "Data Source", "address", "addr", "Network Address"]),
    (Key::Port, &["portNumber", "port"]),
    (Key::Instance, &["instanceName"]),
    (Key::Database, &["database", "databaseName", "Initial Catalog"]),
    (Key::User, &["user", "userName", "User ID", "uid"]),
    (Key::Password, &["password", "pwd"]),
    (Key::AccessToken, &["accessToken"]),
    (Key::Encrypt, &["encrypt"]),
    (Key::TrustCertificate, &["trustServerCertificate"]),
    (Key::CertificateAuthority, &["trustServerCertificateCA"]),
    (Key::HostInCertificate, &["hostNameInCertificate"]),
    (Key::Application, &["applicationName", "app"]),
    (Key::Workstation, &["workstationID", "wsid"]),
    (Key::Intent, &["applicationIntent"]),
    (Key::MultiSubnet, &["multiSubnetFailover"]),
];

/// To skip one of these would change who logs in, what is trusted or where the data goes.
/// Each is the start of a name, with the values that ask for nothing.
const REFUSED: &[(&str, &[&str])] = &[
    ("integratedSecurity", &["false", "no"]),
    ("Trusted_Connection", &["false", "no"]),
    ("authentication", &["sqlpassword", "notspecified", "nativeauthentication"]),
    ("accessTokenCallback", &[]),
    ("AADSecurePrincipal", &[]),
    ("msiClientId", &[]),
    ("gssCredential", &[]),
    ("serverSpn", &[]),
    ("serverCertificate", &[]),
    ("clientCertificate", &[]),
    ("clientKey", &[]),
    ("trustStore", &[]),
    ("trustManager", &[]),
    ("socketFactory", &[]),
    ("sslProtocol", &["tls"]),
    ("fips", &["false"]),
    ("columnEncryptionSetting", &["disabled"]),
    ("keyStore", &[]),
    ("keyVault", &[]),
    ("enclaveAttestation", &[]),
    ("attestationProtocol", &["notspecified"]),
    ("failoverPartner", &[]),
    ("AttachDBFilename", &[]),
];

impl Key {
    /// `None` for a property that is safe to skip, such as a pool's size.
    pub fn recognize(name: &str, value: &str) -> Result<Option<Self>, String> {
        let (name, value) = (fold(name), fold(value));
        let honoured =
            || HONOURED.iter().flat_map(|(key, names)| names.iter().map(move |name| (*key, *name)));
        if let Some((key, _)) = honoured().find(|(_, known)| fold(known) == name) {
            return Ok(Some(key));
        }
        if let Some((known, idle)) =
            REFUSED.iter().find(|(known, _)| name.starts_with(&fold(known)))
        {
            let asks_nothing = value.is_empty() || idle.contains(&value.as_str());
            return if asks_nothing {
                Ok(None)
            } else {
                Err(format!("`{known}` is not supported"))
            };
        }
        let mut names = honoured().map(|(_, known)| known).chain(REFUSED.iter().map(|key| key.0));
        match names.find(|known| resembles(&name, &fold(known))) {
            Some(meant) => Err(format!("a property's name is unknown; did you mean `{meant}`?")),
            None => Ok(None),
        }
    }

    pub fn name(self) -> &'static str {
        HONOURED.iter().find(|(key, _)| *key == self).map_or("", |(_, names)| names[0])
    }
}

fn resembles(typed: &str, known: &str) -> bool {
    // `encryption` and `encrypted` are too far from `encrypt` for the distance alone.
    (known == "encrypt" && typed.starts_with(known)) || is_near_miss(typed, known)
}
