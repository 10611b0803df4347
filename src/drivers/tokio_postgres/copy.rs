//! The driver prepares a `COPY` by name, and closes that straight after it. The transaction holds
//! a pooler to one server session meanwhile.

use std::pin::pin;

use futures::{SinkExt, TryStreamExt};

use super::{TokioPostgres, TokioPostgresConnection};
use crate::drivers::copy::{CopyDriver, Input, Output};
use crate::failure::Error;

impl CopyDriver for TokioPostgres {
    async fn copy_in(
        connection: &mut TokioPostgresConnection,
        sql: &str,
        input: &Input,
    ) -> Result<u64, Error> {
        let result = async {
            // Dropping it fails the statement.
            let mut sink = pin!(connection.client.copy_in(sql).await?);
            while let Some(piece) = input.next().await? {
                sink.send(piece).await?;
            }
            Ok(sink.finish().await?)
        };
        let result = result.await;
        connection.explain(result).await
    }

    async fn copy_out(
        connection: &mut TokioPostgresConnection,
        sql: &str,
        output: &Output,
    ) -> Result<(), Error> {
        let result = async {
            let mut rows = pin!(connection.client.copy_out(sql).await?);
            while let Some(row) = rows.try_next().await? {
                output.give(row).await;
            }
            // The stream ends before the statement does, and a trigger can still fail that. One
            // more poll gives the error, or else calls the server's "done" an unexpected message.
            match rows.try_next().await {
                Err(error) if error.as_db_error().is_some() || error.is_closed() => {
                    Err(error.into())
                }
                _ => Ok(()),
            }
        };
        let result = result.await;
        connection.explain(result).await
    }
}
