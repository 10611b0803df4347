//! The query methods of `Db` and `Tx`. Each reads its reply to the end, where tiberius puts the error.

use futures::TryStreamExt;
use tiberius::{ExecuteResult, Row, ToSql};

use super::events::listen;
use super::{Connection, MsSql};
use crate::db::{Db, Tx};
use crate::dialect::Dialect;
use crate::failure::{Effect, Error, Reason};
use crate::request::{Request, Statement, Value};
use crate::service::{Operation, Preparation, Reply, StatementDriver};
use crate::sql::{self, Kind};

/// `RAISERROR` and `THROW` number their errors from here.
const FIRST_USER_ERROR: i32 = 50_000;

macro_rules! query_methods {
    ($target:ty, autocommit: $autocommit:literal) => {
        impl $target {
            /// Runs `sql` with `params` bound to `@P1`, `@P2` and so on, and gives all its rows.
            /// With several result sets, [`Row::result_index`] tells them apart.
            pub async fn query(&self, sql: &str, params: &[&dyn ToSql]) -> Result<Vec<Row>, Error> {
                self.run(&Query(Text { sql, autocommit: $autocommit }, Some(params))).await
            }

            /// Runs `sql` with `params` bound to `@P1`, `@P2` and so on, and counts the rows
            /// that it changed.
            pub async fn execute(
                &self,
                sql: &str,
                params: &[&dyn ToSql],
            ) -> Result<ExecuteResult, Error> {
                self.run(&Execute(Text { sql, autocommit: $autocommit }, params)).await
            }

            /// Sends `sql` as a plain batch, not through `sp_executesql`, and gives all its rows.
            ///
            /// SQL Server carries on with a batch after most errors, and only the first is
            /// reported. Statements after the one that failed may have run.
            pub async fn batch(&self, sql: &str) -> Result<Vec<Row>, Error> {
                self.run(&Query(Text { sql, autocommit: $autocommit }, None)).await
            }
        }
    };
}

query_methods!(Db<MsSql>, autocommit: true);
query_methods!(Tx<MsSql>, autocommit: false);

pub(super) async fn batch(connection: &mut Connection, sql: &str) -> tiberius::Result<Vec<Row>> {
    connection.simple_query(sql).await?.into_row_stream().try_collect().await
}

struct Text<'a> {
    sql: &'a str,
    autocommit: bool,
}

impl Text<'_> {
    /// A trigger can raise an error and leave the write that fired it to commit.
    fn failed(&self, error: tiberius::error::Error) -> Error {
        let is_from_trigger = matches!(&error, tiberius::error::Error::Server(error) if !error.procedure().is_empty());
        let error = Error::from(error);
        let undoes_all = matches!(error.failure().reason, Reason::Deadlock | Reason::Serialization);
        let number = error.failure().code.and_then(|code| code.number());
        let may_be_stored = self.autocommit
            && (number.is_some_and(|number| number >= FIRST_USER_ERROR)
                || (is_from_trigger && !undoes_all))
            && sql::analyze(self.sql, Dialect::MsSql).kind == Kind::Write;
        if may_be_stored { error.with_effect(Effect::Unknown) } else { error }
    }
}

/// With no parameter list, a plain batch.
struct Query<'a>(Text<'a>, Option<&'a [&'a dyn ToSql]>);

impl Operation<MsSql> for Query<'_> {
    type Output = Vec<Row>;

    fn sql(&self) -> &str {
        self.0.sql
    }

    async fn run(&self, connection: &mut Connection, _: bool) -> Result<Vec<Row>, Error> {
        Ok(self.rows_and_count(connection).await?.0)
    }
}

impl Query<'_> {
    async fn rows_and_count(
        &self,
        connection: &mut Connection,
    ) -> Result<(Vec<Row>, Option<u64>), Error> {
        let Self(text, params) = self;
        let request = listen(async {
            let Some(params) = params else { return batch(connection, text.sql).await };
            connection.query(text.sql, params).await?.into_row_stream().try_collect().await
        });
        let (rows, ending) = request.await;
        let rows = ending.confirm(rows.map_err(|error| text.failed(error)), connection).await?;
        Ok((rows, ending.last_count))
    }
}

struct Execute<'a>(Text<'a>, &'a [&'a dyn ToSql]);

impl Operation<MsSql> for Execute<'_> {
    type Output = ExecuteResult;

    fn sql(&self) -> &str {
        self.0.sql
    }

    async fn run(&self, connection: &mut Connection, _: bool) -> Result<ExecuteResult, Error> {
        let Self(text, params) = self;
        let (counts, ending) = listen(connection.execute(text.sql, params)).await;
        ending.confirm(counts.map_err(|error| text.failed(error)), connection).await
    }
}

impl StatementDriver for MsSql {
    type Row = Row;

    /// tiberius gives rows or a count, never both.
    async fn run_statement(
        connection: &mut Connection,
        statement: &Statement,
        _: Preparation,
    ) -> Result<Reply<Row>, Error> {
        let params: Vec<&dyn ToSql> = statement.values().iter().map(parameter).collect();
        let (text, summary) =
            (Text { sql: statement.text(), autocommit: true }, statement.summary());
        let changes_rows = summary.is_some_and(|summary| summary.changes_rows);
        if changes_rows && !may_have_output_clause(text.sql) {
            let counts = Execute(text, &params).run(connection, false).await?;
            return Ok(Reply { rows: Vec::new(), rows_affected: counts.total() });
        }
        // A transaction or a setting made through `sp_executesql` would end with it.
        let query = Query(text, (!params.is_empty()).then_some(&params));
        let (rows, count) = query.rows_and_count(connection).await?;
        // `OUTPUT .. INTO` gives no rows, and nor does the word in a string.
        let count = if rows.is_empty() { count.unwrap_or(0) } else { rows.len() as u64 };
        Ok(Reply { rows_affected: if changes_rows { count } else { 0 }, rows })
    }
}

fn may_have_output_clause(sql: &str) -> bool {
    let mut words = sql.split(|letter: char| !letter.is_ascii_alphabetic() && letter != '_');
    words.any(|word| word.eq_ignore_ascii_case("output"))
}

fn parameter(value: &Value) -> &dyn ToSql {
    match value {
        Value::Bool(value) => value,
        Value::Int(value) => value,
        Value::BigInt(value) => value,
        Value::Double(value) => value,
        Value::Text(value) => value,
        Value::Bytes(value) => value,
    }
}
