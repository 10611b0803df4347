use std::convert::Infallible;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, Stream};
use tower::BoxError;

use super::{input, output};
use crate::db::Tx;

macro_rules! copy_methods {
    ($driver:ty, $error:ty, $example_head:literal) => {
        /// PostgreSQL's `COPY`. Each call is one statement of the body, under the same guards as any
        /// other: if it fails or is dropped half-way, the transaction commits nothing.
        impl Tx<$driver> {
            /// Runs a `COPY ... FROM STDIN` on `data`, and returns how many rows it stored.
            ///
            /// ```no_run
            #[doc = $example_head]
            /// let csv = "1,apple\n2,pear\n";
            /// let stored = db
            ///     .transaction(async |tx| tx.copy_in("copy fruit from stdin (format csv)", csv).await)
            ///     .await?;
            /// assert_eq!(stored, 2);
            /// # Ok(()) }
            /// ```
            pub async fn copy_in(
                &mut self,
                sql: &str,
                data: impl AsRef<[u8]> + Send,
            ) -> Result<u64, $error> {
                self.copy_in_stream(sql, stream::iter([Ok::<_, Infallible>(data)])).await
            }

            /// [`copy_in`](Self::copy_in), for data that is too large to hold. The chunks need not
            /// end where rows do, and are read only as fast as the server takes them.
            ///
            /// **Make the stream inside the body**, so that a rerun reads it from its start.
            ///
            /// An error from the stream fails the statement, and is the `source()` of our
            /// [`Error`](crate::Error). A row that the server rejects is reported when the stream
            /// has ended.
            ///
            /// The stream may pause for any time without being taken for a silent server. Its
            /// pauses do count towards a `query_timeout` and a `deadline`.
            ///
            /// ```no_run
            #[doc = $example_head]
            /// db.transaction(async |tx| {
            ///     let lines = (0..10_000_000).map(|n| std::io::Result::Ok(format!("{n}\n")));
            ///     tx.copy_in_stream("copy numbers from stdin", futures::stream::iter(lines)).await
            /// })
            /// .await?;
            /// # Ok(()) }
            /// ```
            pub fn copy_in_stream<'a, B, E>(
                &'a mut self,
                sql: &'a str,
                data: impl Stream<Item = Result<B, E>> + Send + 'a,
            ) -> BoxFuture<'a, Result<u64, $error>>
            where
                B: AsRef<[u8]> + Send + 'a,
                E: Into<BoxError> + 'a,
            {
                Box::pin(async move { input::run(self, sql, data).await.map_err(Into::into) })
            }

            /// Runs a `COPY ... TO STDOUT`, and gives its data a row at a time. Nothing is sent
            /// until the stream is polled, and the server sends only as fast as you read.
            ///
            /// Read the stream to its end, or the transaction rolls back. A rerun starts again at
            /// the first row, so **create or empty the destination inside the body**.
            ///
            /// ```no_run
            #[doc = $example_head]
            /// use futures::TryStreamExt;
            ///
            /// let csv = db
            ///     .transaction(async |tx| {
            ///         let mut csv = Vec::new();
            ///         let mut rows = tx.copy_out("copy fruit to stdout (format csv)");
            ///         while let Some(row) = rows.try_next().await? {
            ///             csv.extend_from_slice(&row);
            ///         }
            ///         Ok::<_, Error>(csv)
            ///     })
            ///     .await?;
            /// # Ok(()) }
            /// ```
            pub fn copy_out<'a>(
                &'a mut self,
                sql: &'a str,
            ) -> BoxStream<'a, Result<Bytes, $error>> {
                output::run(self, sql)
            }
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
copy_methods!(
    sqlx::Postgres,
    sqlx::Error,
    "# use sqlx::Error; async fn example(db: tower_db_retry::PgDb) -> Result<(), Error> {"
);
#[cfg(feature = "tokio-postgres")]
copy_methods!(
    crate::TokioPostgres,
    crate::Error,
    "# use tower_db_retry::Error; async fn example(db: tower_db_retry::TokioPostgresDb) -> Result<(), Error> {"
);
