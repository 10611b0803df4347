//! Connection strings: each demand is honoured, or refused by its name.

use std::sync::{Arc, Mutex};

use sqlx::{AssertSqlSafe, MySql, Postgres, Sqlite};
use tower_db_retry::{Driver, MySqlDb, PgDb, SqliteDb, TokioPostgres, TokioPostgresDb};

const PG: &str = "postgres://u:p@h/d";
const MY: &str = "mysql://u:p@h/d";

#[track_caller]
fn read<D: Driver>(text: &str) -> D::Options {
    D::options(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[track_caller]
fn refusal<D: Driver>(text: &str) -> String {
    let Err(error) = D::options(text) else { panic!("{text} was accepted") };
    format!("{error} {error:?}")
}

#[track_caller]
fn refusals(query: &str) -> [String; 3] {
    [
        refusal::<Postgres>(&format!("{PG}?{query}")),
        refusal::<TokioPostgres>(&format!("{PG}?{query}")),
        refusal::<MySql>(&format!("{MY}?{query}")),
    ]
}

/// Each query, and the mode that it means in sqlx's words for PostgreSQL.
const TLS_DEMANDS: &[(&str, &str)] = &[
    ("sslmode=require", "Require"),
    ("ssl-mode=REQUIRED", "Require"),
    ("SSL_MODE=verify_ca", "VerifyCa"),
    ("sslMode=VERIFY_IDENTITY", "VerifyFull"),
    ("ssl%6Dode=verify-full", "VerifyFull"),
    ("sslmode=no-verify", "Require"),
    ("sslaccept=strict", "VerifyFull"),
    ("sslaccept=accept_invalid_certs", "Require"),
    ("sslmode=require&sslaccept=strict", "VerifyFull"),
    ("sslaccept=strict&sslmode=prefer", "VerifyFull"),
    ("tls=true", "VerifyFull"),
    ("tls=skip-verify", "Require"),
    ("ssl=true", "VerifyFull"),
    ("ssl=1", "VerifyFull"),
    ("ssl=require", "Require"),
    ("ssl=true&sslmode=require", "Require"),
    ("ssl=true&sslmode=prefer", "VerifyFull"),
    ("ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", "Require"),
    (r#"ssl={"rejectUnauthorized":true}"#, "VerifyFull"),
    (r#"ssl={"rejectUnauthorized": false}"#, "Require"),
    ("useSSL=true", "Require"),
    ("requiressl=1", "Require"),
    ("useSSL=true&verifyServerCertificate=true", "VerifyCa"),
    ("ssl_verify_cert=true&ssl_verify_identity=true", "VerifyFull"),
    ("encrypt=true&trustServerCertificate=true", "Require"),
    ("sslrootcert=system", "VerifyFull"),
    ("sslmode=require&sslrootcert=ca.pem", "VerifyCa"),
    ("ssl_ca=ca.pem", "VerifyCa"),
    ("sslcert=ca.pem", "VerifyCa"),
    ("sslcert=me.pem&sslkey=me.key", "Require"),
    ("application_name=a#b&sslmode=require", "Require"),
];

#[test]
fn each_spelling_of_tls_sets_the_mode() {
    let optional = [
        ("sslmode=disable", "Disable"),
        ("useSSL=false&verifyServerCertificate=false", "Disable"),
        ("tls=false", "Disable"),
        ("ssl_disabled=True", "Disable"),
        ("tls=preferred", "Prefer"),
        ("sslmode=prefer&channel_binding=prefer&gssencmode=disable&sslrootcert=", "Prefer"),
    ];
    for (query, mode) in TLS_DEMANDS.iter().chain(&optional) {
        let postgres = read::<Postgres>(&format!("{PG}?{query}")).get_ssl_mode();
        assert_eq!(format!("{postgres:?}"), *mode, "{query}");
        let mysql = format!("{:?}", read::<MySql>(&format!("{MY}?{query}")).get_ssl_mode());
        assert!(mysql.starts_with(&mode.replace("Full", "Identity")), "{query}: {mysql}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (query, name) in [
        ("sslmode=requre", "sslmode"),
        ("sslmode=", "sslmode"),
        ("sslmode", "sslmode"),
        ("tls=custom", "tls"),
        (r#"ssl={"ca":"x"}"#, "ssl"),
        ("sslaccept=maybe", "sslaccept"),
        ("sslmode=disable&ssl=true", "sslmode"),
        ("sslmode=require&sslmode=disable", "sslmode"),
        ("sslmode=verify-full&sslaccept=accept_invalid_certs", "sslaccept"),
        ("sslpassword=x", "sslpassword"),
        ("sslidentity=me.p12", "sslidentity"),
        ("sslcrl=x", "sslcrl"),
        ("enabledTLSProtocols=TLSv1.3", "enabledTLSProtocols"),
        ("trustCertificateKeyStoreUrl=x", "trustCertificateKeyStoreUrl"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("service=prod", "service"),
        ("readOnly=true", "readOnly"),
        ("sessionVariables=a", "sessionVariables"),
        ("slmode=require", "slmode"),
        ("shema=shop", "shema"),
        ("conection_limit=3", "conection_limit"),
        ("default_schema=shop", "default_schema"),
        ("schema=", "schema"),
        ("schema=a%00b", "schema"),
        ("schema=a&currentSchema=b", "currentSchema"),
        ("dbname=other", "dbname"),
        ("host=other", "host"),
        ("port=x", "port"),
        ("targetServerType=primary", "targetServerType"),
        ("pgbouncer=true?sslmode=require", "pgbouncer"),
        ("parseTime=true;tls=true", "parseTime"),
    ] {
        for error in refusals(query) {
            assert!(error.contains(&format!("`{name}`")), "{query}: {error}");
        }
    }
}

#[test]
fn a_driver_refuses_what_only_another_can_do() {
    let neon = format!("{PG}?sslmode=require&channel_binding=require");
    assert!(refusal::<Postgres>(&neon).contains("`channel_binding`"));
    let _ = read::<TokioPostgres>(&neon);
    let hosts = "postgres://a:1,b/d?target_session_attrs=read-write";
    refusal::<Postgres>(hosts);
    let _ = read::<TokioPostgres>(hosts);
    for name in ["sslaccept=strict", "sslmode=verify-full", "sslrootcert=ca.pem"] {
        let error = refusal::<TokioPostgres>(&format!("{PG}?{name}"));
        assert!(error.contains(name.split('=').next().unwrap()), "{error}");
    }
    assert!(refusal::<MySql>(&format!("{MY}?options=-c%20a")).contains("`options`"));
    assert!(refusal::<Postgres>(&format!("{PG}?socket=/s")).contains("`socket`"));
}

#[test]
fn a_schema_becomes_the_search_path() {
    for (query, options) in [
        ("schema=shop", r#"-c search_path="shop""#),
        ("schema=a%20b\"c", r#"-c search_path="a\ b""c""#),
        ("schema=a%09-c%5C", "-c search_path=\"a\\\t-c\\\\\""),
        ("currentSchema=a,public", "-c search_path=a,public"),
        ("options=-c%20a%3D1&search_path=b", "-c a=1 -c search_path=b"),
        ("options[a_b]=1+2&statement_timeout=5s", r"-c a_b=1\ 2 -c statement_timeout=5s"),
    ] {
        assert_eq!(read::<Postgres>(&format!("{PG}?{query}")).get_options(), Some(options));
    }
    for other in ["options=-csearch_path%3Db", "options[search_path]=b", "options=x%5C"] {
        refusal::<Postgres>(&format!("{PG}?schema=a&{other}"));
    }
    assert_eq!(read::<MySql>("mysql://h?schema=shop").get_database(), Some("shop"));
}

#[test]
fn the_address_and_login_are_read_in_each_form() {
    for text in [
        "postgres://u%40x:p@h:1/d",
        "\u{feff} postgresql://u@x:p@h:1/d\r\n",
        "POSTGRESQL+asyncpg://u%40x:a/b?c#d@h:1/d",
        "jdbc:postgresql://h:1/d?user=u@x&password=p",
        "postgres://?host=h&port=1&database=d&username=u@x",
        "host=h port = 1 dbname='d' user=u@x password='a \\' b'\n",
    ] {
        let o = read::<Postgres>(text);
        let found = (o.get_host(), o.get_port(), o.get_database(), o.get_username());
        assert_eq!(found, ("h", 1, Some("d"), "u@x"), "{text}");
        assert_eq!(TokioPostgres::address(&read::<TokioPostgres>(text)).unwrap(), "h");
    }
    for text in ["mysql2://u:p@h:1/d@replica\n", "jdbc:mariadb://h:1/d%40replica?user=u"] {
        let o = read::<MySql>(text);
        let found = (o.get_host(), o.get_port(), o.get_database(), o.get_username());
        assert_eq!(found, ("h", 1, Some("d@replica"), "u"), "{text}");
    }
    for text in ["postgres://localhost/d?host=/run/a:b", "postgres://%2Frun%2Fa%3Ab/d"] {
        assert_eq!(read::<Postgres>(text).get_socket().unwrap().to_str(), Some("/run/a:b"));
    }
    let socket = read::<MySql>("mysql+pymysql://u@/d?unix_socket=/s");
    assert_eq!(socket.get_socket().unwrap().to_str(), Some("/s"));
    assert_eq!(read::<Postgres>("postgres://[::1]:2").get_port(), 2);
    for text in ["", MY, "postgres+ssl://h", "Host=h;SSL Mode=Require", "postgres://u:1/2@h"] {
        refusal::<Postgres>(text);
    }
}

#[test]
fn no_error_repeats_what_could_be_a_password() {
    for query in [
        "sslmode=hunter2",
        "port=hunter2",
        "password=a&hunter2=b",
        "password=a&sslhunter2=b",
        "password=a&hunter2",
        "sslpassword:hunter2",
        "sslpasswordhunter2",
        "statement-cache-capacity=hunter2",
    ] {
        for error in refusals(query) {
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
    for text in ["postgres://u:1?sslhunter2=x@h/d", "postgres://u:hunter2", "password='hunter2"] {
        assert!(!refusal::<Postgres>(text).contains("hunter2"));
        assert!(!refusal::<TokioPostgres>(text).contains("hunter2"));
    }
    assert!(!refusal::<Sqlite>("sqlite:a?mode=hunter2").contains("hunter2"));
}

const EXTRAS: &str = "connection_limit=3&pool_timeout=9&pgbouncer=true&parseTime=true&loc=hunter2\
    &connect_timeout=5&application_name=app&supa=hunter2&allowPublicKeyRetrieval=true&sslsni=1\
    &charset=utf8mb4&keepalives=1&target_session_attrs=any&statement_cache_size=9&colour=hunter2";

#[test]
fn harmless_extras_pass_and_their_values_are_not_logged() {
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let log = Arc::new(Mutex::new(Vec::new()));
    let shared = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || Log(shared.clone())).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    assert_eq!(read::<Postgres>(&format!("{PG}?{EXTRAS}")).get_application_name(), Some("app"));
    let _ = read::<TokioPostgres>(&format!("{PG}?{EXTRAS}"));
    read::<MySql>(&format!("{MY}?{EXTRAS}"));
    let log = String::from_utf8(log.lock().unwrap().clone()).unwrap();
    assert!(log.contains("colour") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn sqlite_takes_pragmas_and_refuses_the_rest() {
    let files = tempfile::tempdir().unwrap();
    let path = files.path().join("a.db");
    let query = "Mode=RWC&connection_limit=1&_journal_mode=WAL&_pragma=foreign_keys(0)";
    let url = format!("\u{feff}sqlite:{}?{query}\n", path.display());
    let db = SqliteDb::connect(&url).await.unwrap();
    let sql = "select * from pragma_journal_mode, pragma_foreign_keys";
    let found: (String, bool) = sqlx::query_as(sql).fetch_one(&db).await.unwrap();
    assert_eq!((found, path.exists()), (("wal".into(), false), true));
    for query in
        ["key=x", "password=x", "schema=a", "ssl=true", "mode=ro&mode=rw", "_pragma=key(x)"]
    {
        let error = refusal::<Sqlite>(&format!("sqlite:a.db?{query}"));
        assert!(error.contains(query.split('=').next().unwrap()), "{error}");
    }
    refusal::<Sqlite>(PG);
}

fn server(variable: &str, query: &str) -> String {
    let url = std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"));
    format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' })
}

async fn logs_in<D: Driver>(url: &str) -> bool {
    let Ok(options) = D::options(url) else { return false };
    D::connect(&options).await.is_ok()
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_demand_for_tls_never_connects_in_plaintext() {
    let demands = TLS_DEMANDS.iter().map(|(query, _)| *query);
    for query in demands.chain(["channel_binding=require", "sslnegotiation=direct"]) {
        assert!(!logs_in::<Postgres>(&server("POSTGRES_URL", query)).await, "{query}");
        assert!(!logs_in::<TokioPostgres>(&server("POSTGRES_URL", query)).await, "{query}");
        assert!(!logs_in::<MySql>(&server("MYSQL_URL", query)).await, "{query}");
    }
    // The servers are there, so it was the demands that failed.
    PgDb::connect(&server("POSTGRES_URL", EXTRAS)).await.unwrap();
    TokioPostgresDb::connect(&server("POSTGRES_URL", EXTRAS)).await.unwrap();
    MySqlDb::connect(&server("MYSQL_URL", EXTRAS)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn rows_go_to_the_named_schema() {
    let id = fastrand::u32(..);
    let admin = TokioPostgresDb::connect(&server("POSTGRES_URL", "")).await.unwrap();
    for (name, quoted) in [("shop", "shop"), ("A%20b%22c,%5C%09'%26", "A b\"\"c,\\\t'&")] {
        let (schema, table) = (format!("\"{quoted}{id}\""), format!("urls_{id}"));
        let run = async |sql: String| admin.execute(&sql, &[]).await.unwrap();
        run(format!("create schema {schema}")).await;
        run(format!("create table {schema}.{table} (n int)")).await;
        run(format!("create table public.{table} (n int)")).await;

        let url = server("POSTGRES_URL", &format!("schema={name}{id}"));
        let insert = format!("insert into {table} values (1)");
        let db = PgDb::connect(&url).await.unwrap();
        sqlx::query(AssertSqlSafe(insert.clone())).execute(&db).await.unwrap();
        TokioPostgresDb::connect(&url).await.unwrap().execute(&insert, &[]).await.unwrap();

        let in_schema = run(format!("delete from {schema}.{table}")).await;
        let in_public = run(format!("delete from public.{table}")).await;
        run(format!("drop schema {schema} cascade")).await;
        run(format!("drop table public.{table}")).await;
        assert_eq!((in_schema, in_public), (2, 0));
    }
}
