use futures::TryStreamExt;
use sqlx::{Connection, PgConnection, Postgres};

use crate::drivers::copy::{CopyDriver, Input, Output};
use crate::failure::Error;

impl CopyDriver for Postgres {
    async fn copy_in(
        connection: &mut PgConnection,
        sql: &str,
        input: &Input,
    ) -> Result<u64, Error> {
        let mut copy = connection.copy_in_raw(sql).await?;
        loop {
            match input.next().await {
                Ok(Some(piece)) => _ = copy.send(piece).await?,
                Ok(None) => return Ok(copy.finish().await?),
                Err(error) => {
                    copy.abort("the client's data failed").await.ok();
                    return Err(error);
                }
            }
        }
    }

    async fn copy_out(
        connection: &mut PgConnection,
        sql: &str,
        output: &Output,
    ) -> Result<(), Error> {
        let mut rows = connection.copy_out_raw(sql).await?;
        while let Some(row) = rows.try_next().await? {
            output.give(row).await;
        }
        Ok(())
    }

    /// After an error before the first row or after the last, sqlx leaves a `ReadyForQuery` unread
    /// and uncounted. Preparing a statement fails on that message, and so consumes it.
    async fn catch_up(connection: &mut PgConnection) {
        let never_cached = sqlx::query("SELECT 'after a failed COPY'").persistent(false);
        never_cached.execute(&mut *connection).await.ok();
        connection.ping().await.ok();
    }
}
