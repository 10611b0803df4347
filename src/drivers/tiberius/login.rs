//! One login, with the redirects that it is sent on.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tiberius::error::Error as TdsError;
use tiberius::{Client, Config, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncWriteCompatExt;

use super::Connection;
use crate::failure::{Classify, Code, Effect, Error, ErrorKind, Failure, Reason};

/// Azure's gateway sends a client to its node, which may send it on to a readable replica.
const MOST_REDIRECTS: usize = 5;

/// The system's own first probe comes after two hours, long after a gateway has dropped the flow.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));

pub(super) async fn log_in(config: &Config) -> Result<Connection, Error> {
    let mut config = config.clone();
    let mut socket = TcpStream::connect_named(&config).await.map_err(unreachable_server)?;
    let mut redirects = 0;
    loop {
        tune(&socket).map_err(|cause| unreachable_server(cause.into()))?;
        let (server, port) = match Client::connect(config.clone(), socket.compat_write()).await {
            Err(TdsError::Routing { host, port }) => (host, port),
            result => return result.map_err(failed_login),
        };
        redirects += 1;
        if redirects > MOST_REDIRECTS {
            return Err(Error::refused(ErrorKind::Database, "the login was redirected too often"));
        }
        let host = redirect(&mut config, &server, port);
        let connected = TcpStream::connect((host, port)).await;
        socket = connected.map_err(|cause| unreachable_server(cause.into()))?;
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&KEEPALIVE)
}

/// Points `config` at `server`, and gives the host to dial.
fn redirect<'a>(config: &mut Config, server: &'a str, port: u16) -> &'a str {
    config.host(server);
    config.port(port);
    // The first server's instance name means nothing to the next.
    config.instance_name("");
    // The login repeats a `host\instance` whole, but no certificate names one.
    let Some((host, _)) = server.split_once('\\') else { return server };
    config.hostname_in_certificate(host);
    host
}

/// A refusal, a failed name lookup, or a SQL Server Browser that does not answer.
fn unreachable_server(error: TdsError) -> Error {
    socket_fault(233, error)
}

fn failed_login(error: TdsError) -> Error {
    match error.classify() {
        Some(_) if matches!(error, TdsError::Io { .. }) => socket_fault(64, error),
        Some(failure) => Error::classified(failure.with_effect(Effect::NotSent), error),
        // TLS and protocol errors, which another login would only repeat.
        None => Error::classified(Failure::new(Reason::Other, Effect::NotSent), error),
    }
}

fn socket_fault(number: i32, error: TdsError) -> Error {
    let timed_out = matches!(error, TdsError::Io { kind: io::ErrorKind::TimedOut, .. });
    let code = Code::mssql(if timed_out { 10060 } else { number });
    Error::classified(Failure::from(code).with_effect(Effect::NotSent), error)
}
