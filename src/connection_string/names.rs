//! The names of parameters, and what each one means.

use crate::rules::spelling::{fold, is_near_miss};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Key {
    Host,
    HostAddr,
    Port,
    Socket,
    Database,
    User,
    Password,
    Target,
    LoadBalance,
    /// One schema's name.
    Schema,
    /// A list of schemas, in PostgreSQL's syntax.
    SearchPath,
    Options,
    /// One of the server's own settings.
    Setting,
    ReadOnly,
    ApplicationName,
    Charset,
    Collation,
    TimeZone,
    StatementCache,
    CleartextPasswords,
    Tls(TlsKey),
    MaxConnections,
    AcquireTimeout,
    ConnectTimeout,
    /// libpq's TCP settings.
    Tcp,
    /// Tunes some other client, and asks nothing of the server.
    Harmless,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TlsKey {
    Mode,
    /// A flag or a mode. `true` verifies the server, as in pgJDBC, Go and node.
    Switch,
    /// A flag. `true` only encrypts.
    Use,
    Require,
    Disabled,
    Accept,
    VerifyCa,
    VerifyHost,
    RejectUnauthorized,
    Trust,
    Factory,
    RootCert,
    Cert,
    Key,
    ServerName,
    Negotiation,
    ChannelBinding,
    Gss,
}

/// Names as [`fold`] leaves them.
const NAMES: &[(Key, &str)] = &[
    (Key::Host, "host"),
    (Key::HostAddr, "hostaddr"),
    (Key::Port, "port"),
    (Key::Socket, "socket unixsocket socketpath localsocket"),
    (Key::Database, "dbname database db"),
    (Key::User, "user username"),
    (Key::Password, "password"),
    (Key::Target, "targetsessionattrs targetservertype"),
    (Key::LoadBalance, "loadbalancehosts"),
    (Key::Schema, "schema"),
    (Key::SearchPath, "searchpath currentschema schemasearchpath"),
    (Key::Options, "options"),
    (Key::ReadOnly, "readonly"),
    (Key::ApplicationName, "applicationname"),
    (Key::Charset, "charset"),
    (Key::Collation, "collation connectioncollation"),
    (Key::TimeZone, "timezone"),
    (Key::StatementCache, "statementcachecapacity statementcachesize"),
    (Key::CleartextPasswords, "allowcleartextpasswords enablecleartextplugin"),
    (Key::Tls(TlsKey::Mode), "sslmode tlsmode"),
    (Key::Tls(TlsKey::Switch), "ssl tls encrypt"),
    (Key::Tls(TlsKey::Use), "usessl"),
    (Key::Tls(TlsKey::Require), "requiressl"),
    (Key::Tls(TlsKey::Disabled), "ssldisabled"),
    (Key::Tls(TlsKey::Accept), "sslaccept"),
    (Key::Tls(TlsKey::VerifyCa), "verifyservercertificate sslverifycert verifyca"),
    (Key::Tls(TlsKey::VerifyHost), "sslverifyidentity sslcheckhostname verifyidentity"),
    (
        Key::Tls(TlsKey::RejectUnauthorized),
        "rejectunauthorized ssl[rejectunauthorized] sslverify sslverifyservercert",
    ),
    (Key::Tls(TlsKey::Trust), "trustservercertificate"),
    (Key::Tls(TlsKey::Factory), "sslfactory"),
    (Key::Tls(TlsKey::RootCert), "sslrootcert sslca serversslcert"),
    (Key::Tls(TlsKey::Cert), "sslcert"),
    (Key::Tls(TlsKey::Key), "sslkey"),
    (Key::Tls(TlsKey::ServerName), "tlssniservername"),
    (Key::Tls(TlsKey::Negotiation), "sslnegotiation"),
    (Key::Tls(TlsKey::ChannelBinding), "channelbinding"),
    (Key::Tls(TlsKey::Gss), "gssencmode"),
    (
        Key::MaxConnections,
        "connectionlimit poolmaxconns pool poolsize maxconnections maxpoolsize maximumpoolsize",
    ),
    (Key::AcquireTimeout, "pooltimeout checkouttimeout"),
    (Key::ConnectTimeout, "connecttimeout connectiontimeoutmillis"),
    (
        Key::Harmless,
        "pgbouncer supa sockettimeout timeout readtimeout writetimeout tcpkeepalive \
         keepalivescount poolminconns minpoolsize minconnections maxidleconnectionlifetime \
         maxconnectionlifetime poolmaxconnlifetime poolmaxconnidletime poolhealthcheckperiod \
         idletimeout reconnect autoreconnect parsetime loc servertimezone encoding \
         clientencoding characterencoding useunicode zerodatetimebehavior interpolateparams \
         multistatements multiplestatements allowmultiqueries allowpublickeyretrieval \
         allownativepasswords preparedstatements preparethreshold useserverprepstmts \
         cacheprepstmts rewritebatchedstatements rewritebatchedinserts defaultqueryexecmode \
         fallbackapplicationname hostrecheckseconds sslsni sslcompression uselibpqcompat",
    ),
];

/// Server settings that pgx and others take as parameters of their own.
const SETTINGS: &[&str] = &[
    "role",
    "statement_timeout",
    "lock_timeout",
    "idle_in_transaction_session_timeout",
    "default_transaction_read_only",
    "default_transaction_isolation",
    "synchronous_commit",
    "row_security",
];

const TCP: &[&str] = &[
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "tcp_user_timeout",
];

/// Parts of the names that ask for security, or say where the data goes.
const WEIGHTY: &str = "ssl tls cert crypt secur verif trust cipher auth krb gss kerberos sasl scram \
    pass pwd secret token credential keystore keyfile publickey fingerprint require binding ssh \
    proxy schema searchpath database dbname catalog tenant host server socket service cloudsql \
    target replica readonly role session isolation init sqlmode options";

fn every_name() -> impl Iterator<Item = (Key, &'static str)> {
    NAMES.iter().flat_map(|&(key, names)| names.split(' ').map(move |name| (key, name)))
}

fn among(names: &[&'static str], name: &str) -> Option<&'static str> {
    let name = fold(name);
    names.iter().copied().find(|known| fold(known) == name)
}

pub(crate) fn key(name: &str) -> Option<Key> {
    let folded = fold(name);
    let listed = every_name().find(|(_, known)| *known == folded).map(|(key, _)| key);
    listed.or(setting(name).map(|_| Key::Setting)).or(tcp_setting(name).map(|_| Key::Tcp))
}

/// The server's name for a [`Key::Setting`], which may be in sqlx's form, `options[name]`.
pub(crate) fn setting(name: &str) -> Option<&str> {
    let in_brackets = name.strip_prefix("options[").and_then(|rest| rest.strip_suffix(']'));
    in_brackets.or(among(SETTINGS, name))
}

/// tokio-postgres's name for a [`Key::Tcp`].
pub(crate) fn tcp_setting(name: &str) -> Option<&'static str> {
    among(TCP, name)
}

/// The word that makes an unknown name too risky to ignore.
pub(crate) fn resemblance(name: &str) -> Option<&'static str> {
    let name = fold(name);
    every_name()
        .find(|(key, known)| *key != Key::Harmless && is_near_miss(&name, known))
        .map(|(_, known)| known)
        .or_else(|| SETTINGS.iter().copied().find(|known| is_near_miss(&name, &fold(known))))
        .or_else(|| WEIGHTY.split(' ').find(|word| name.contains(word)))
}
