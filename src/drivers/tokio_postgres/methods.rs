use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::TokioPostgres;
use super::query::{Batch, Query};
use crate::db::{Db, Tx};
use crate::failure::Error;

/// Both types have a `run`, and differ only in what it does around a statement.
macro_rules! query_methods {
    ($receiver:ty, in_body: $in_body:literal) => {
        /// The query methods of tokio-postgres's `Client`. Each reads its reply to the end.
        impl $receiver {
            /// Runs one statement, and returns its rows.
            pub async fn query(
                &self,
                sql: &str,
                params: &[&(dyn ToSql + Sync)],
            ) -> Result<Vec<Row>, Error> {
                let query = Query { sql, values: params, rows_kept: usize::MAX, in_body: $in_body };
                Ok(self.run(&query).await?.rows)
            }

            /// Runs one statement, and returns its only row.
            ///
            /// No row, or more than one, is an error. That does not undo a write, so then the
            /// error's outcome is [`Unknown`](crate::Outcome::Unknown).
            pub async fn query_one(
                &self,
                sql: &str,
                params: &[&(dyn ToSql + Sync)],
            ) -> Result<Row, Error> {
                let query = Query { sql, values: params, rows_kept: 2, in_body: $in_body };
                self.run(&query).await?.exactly_one()
            }

            /// [`query_one`](Self::query_one), but with `None` for no row.
            pub async fn query_opt(
                &self,
                sql: &str,
                params: &[&(dyn ToSql + Sync)],
            ) -> Result<Option<Row>, Error> {
                let query = Query { sql, values: params, rows_kept: 2, in_body: $in_body };
                self.run(&query).await?.at_most_one()
            }

            /// Runs one statement, and returns how many rows it changed.
            pub async fn execute(
                &self,
                sql: &str,
                params: &[&(dyn ToSql + Sync)],
            ) -> Result<u64, Error> {
                let query = Query { sql, values: params, rows_kept: 0, in_body: $in_body };
                Ok(self.run(&query).await?.rows_affected)
            }

            /// Runs plain text, which may hold several statements.
            pub async fn batch_execute(&self, sql: &str) -> Result<(), Error> {
                self.run(&Batch(sql)).await
            }
        }
    };
}

query_methods!(Db<TokioPostgres>, in_body: false);
query_methods!(Tx<TokioPostgres>, in_body: true);
