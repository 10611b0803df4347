use std::error::Error as _;
use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Connection, Socket};

use super::statements::Statements;
use crate::failure::{Classify, Effect, Error, Failure, Reason};

/// One session of a [`TokioPostgresDb`](crate::TokioPostgresDb). It dereferences to the driver's
/// `Client`, and dropping it closes the socket. Notices and notifications are discarded.
pub struct TokioPostgresConnection {
    // First, so that it stops before the other fields queue their goodbyes.
    task: SocketTask,
    pub(super) client: Client,
    pub(super) statements: Statements,
}

/// Moves the bytes, and ends with the error that ended the session. Left alone, it would outlive
/// its client until every reply had come, and the server would keep the session's locks.
struct SocketTask(Option<JoinHandle<Option<tokio_postgres::Error>>>);

impl TokioPostgresConnection {
    pub(super) fn new<T>(client: Client, mut socket: Connection<Socket, T>, cached: usize) -> Self
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        // Awaiting `socket` itself would log each notice, and a notice can hold row values.
        let task = tokio::spawn(async move {
            loop {
                if let Err(error) = poll_fn(|cx| socket.poll_message(cx)).await? {
                    return Some(error);
                }
            }
        });
        Self { task: SocketTask(Some(task)), client, statements: Statements::new(cached) }
    }

    /// A client hears only that its connection closed. This puts the cause in that error's place.
    pub(super) async fn explain<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        let Err(error) = result else { return result };
        let reported = error.source().and_then(|source| source.downcast_ref());
        if !(reported.is_some_and(tokio_postgres::Error::is_closed) && self.client.is_closed()) {
            return Err(error);
        }
        let Some(cause) = self.task.end().await else { return Err(error) };
        let failure = cause.classify().unwrap_or(Failure::new(Reason::Connection, Effect::Unknown));
        Err(Error::classified(failure.with_effect(Effect::Unknown), cause))
    }

    pub(super) async fn close(self) {
        let Self { mut task, client, statements } = self;
        drop((client, statements));
        task.end().await;
    }
}

impl SocketTask {
    async fn end(&mut self) -> Option<tokio_postgres::Error> {
        let ended = self.0.as_mut()?.await;
        self.0 = None;
        ended.ok()?
    }
}

impl Drop for SocketTask {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

impl Deref for TokioPostgresConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for TokioPostgresConnection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl fmt::Debug for TokioPostgresConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioPostgresConnection").finish_non_exhaustive()
    }
}
