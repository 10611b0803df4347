//! The user's statements, in a form that can run again.

use std::pin::pin;

use futures::TryStreamExt;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::parameters::{AsText, Encoded, encode};
use super::statements::Prepared;
use super::{TokioPostgres, TokioPostgresConnection};
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::request::{Request, Statement};
use crate::service::{self, Operation, Preparation, StatementDriver};
use crate::sql::Kind;

pub(super) struct Query<'a> {
    pub sql: &'a str,
    pub values: &'a [&'a (dyn ToSql + Sync)],
    /// The rows after this many are read and dropped.
    pub rows_kept: usize,
    pub in_body: bool,
}

#[derive(Default)]
pub(super) struct Reply {
    pub rows: Vec<Row>,
    pub rows_affected: u64,
    plain_read: bool,
}

impl Operation<TokioPostgres> for Query<'_> {
    type Output = Reply;

    fn sql(&self) -> &str {
        self.sql
    }

    async fn run(
        &self,
        connection: &mut TokioPostgresConnection,
        plain_read: bool,
    ) -> Result<Reply, Error> {
        // The driver would refuse it too, but with an error that leaves the effect in doubt.
        if self.values.len() > u16::MAX.into() {
            let message = "a statement can have at most 65,535 parameters";
            return Err(Error::refused(ErrorKind::Misuse, message));
        }
        let result = async {
            let (prepared, values) = self.bind(connection).await?;
            self.send(&connection.client, &prepared, &values).await
        };
        let result = result.await;
        // Class 42 is how the server objects to parameter types from before a change of schema.
        if result.as_ref().is_err_and(|error| has_sqlstate(error, "42")) {
            connection.statements.forget(self.sql);
        }
        Ok(Reply { plain_read, ..connection.explain(result).await? })
    }

    async fn run_prepared_as(
        &self,
        connection: &mut TokioPostgresConnection,
        plain_read: bool,
        preparation: Preparation,
    ) -> Result<Reply, Error> {
        if !preparation.allows_names() {
            connection.statements.stop_naming();
        }
        let in_body = self.in_body || preparation == Preparation::Unnamed;
        Query { in_body, ..*self }.run(connection, plain_read).await
    }
}

impl StatementDriver for TokioPostgres {
    type Row = Row;

    async fn run_statement(
        connection: &mut TokioPostgresConnection,
        statement: &Statement,
        preparation: Preparation,
    ) -> Result<service::Reply<Row>, Error> {
        let sql = statement.text();
        let is_text = statement
            .summary()
            .is_some_and(|summary| summary.controls_transaction || summary.kind == Kind::Opaque);
        if is_text && statement.values().is_empty() {
            return Batch(sql).run(connection, false).await.map(|()| service::Reply::default());
        }
        let values: Vec<AsText<'_>> = statement.values().iter().map(AsText).collect();
        let values: Vec<&(dyn ToSql + Sync)> = values.iter().map(|value| value as _).collect();
        let query = Query { sql, values: &values, rows_kept: usize::MAX, in_body: false };
        let Reply { rows, rows_affected, .. } =
            query.run_prepared_as(connection, false, preparation).await?;
        Ok(service::Reply { rows, rows_affected })
    }
}

impl Query<'_> {
    async fn bind(
        &self,
        connection: &mut TokioPostgresConnection,
    ) -> Result<(Prepared, Vec<Encoded>), Error> {
        let TokioPostgresConnection { client, statements, .. } = connection;
        let has_no_types =
            || self.values.is_empty() && self.rows_kept == 0 && !self.sql.contains('$');
        if !statements.are_named && has_no_types() {
            return Ok((Prepared::Unnamed([].into()), Vec::new()));
        }
        // Values that do not fit a remembered statement may fit the schema as it is now.
        if let Some(prepared) = statements.get(self.sql)
            && let Ok(values) = encode(self.values, prepared.parameter_types())
        {
            return Ok((prepared, values));
        }
        let prepared = Box::pin(statements.prepare(client, self.sql, self.in_body)).await?;
        let values = encode(self.values, prepared.parameter_types())?;
        Ok((prepared, values))
    }

    async fn send(
        &self,
        client: &Client,
        prepared: &Prepared,
        values: &[Encoded],
    ) -> Result<Reply, Error> {
        let mut reply = Reply::default();
        let rows = match prepared {
            Prepared::Named(statement) => client.query_raw(statement, values).await?,
            Prepared::Unnamed(types) => {
                let typed: Vec<(&(dyn ToSql + Sync), _)> =
                    values.iter().map(|value| value as _).zip(types.iter().cloned()).collect();
                if self.rows_kept == 0 {
                    reply.rows_affected = Box::pin(client.execute_typed(self.sql, &typed)).await?;
                    return Ok(reply);
                }
                Box::pin(client.query_typed_raw(self.sql, typed)).await.map_err(doubt_lookup)?
            }
        };
        let mut rows = pin!(rows);
        while let Some(row) = rows.try_next().await? {
            if reply.rows.len() < self.rows_kept {
                reply.rows.push(row);
            }
        }
        reply.rows_affected = rows.rows_affected().unwrap_or_default();
        Ok(reply)
    }
}

/// If a column's type is new to it, the driver looks that up with a named statement, after ours has
/// run. An error about a name, or one that would be retried, may be the look-up's.
fn doubt_lookup(error: tokio_postgres::Error) -> Error {
    let error = Error::from(error);
    let is_about_a_name = has_sqlstate(&error, "26000") || has_sqlstate(&error, "42P05");
    if is_about_a_name || error.failure().reason != Reason::Other {
        error.with_effect(Effect::Unknown)
    } else {
        error
    }
}

fn has_sqlstate(error: &Error, prefix: &str) -> bool {
    let code = error.failure().code;
    code.is_some_and(|code| code.sqlstate().is_some_and(|state| state.starts_with(prefix)))
}

impl Reply {
    pub fn at_most_one(mut self) -> Result<Option<Row>, Error> {
        match self.rows.len() {
            0 | 1 => Ok(self.rows.pop()),
            _ => Err(self.wrong_count("the query returned more than one row")),
        }
    }

    pub fn exactly_one(self) -> Result<Row, Error> {
        if self.rows.is_empty() {
            return Err(self.wrong_count("the query returned no row"));
        }
        Ok(self.at_most_one()?.expect("there is a row"))
    }

    /// The statement itself succeeded, so whatever it wrote stands.
    fn wrong_count(&self, message: &'static str) -> Error {
        let effect = if self.plain_read { Effect::Undone } else { Effect::Unknown };
        Error::new(ErrorKind::Database, Failure::new(Reason::Other, effect), message).into_final()
    }
}

/// Plain text, which may hold several statements.
pub(super) struct Batch<'a>(pub &'a str);

impl Operation<TokioPostgres> for Batch<'_> {
    type Output = ();

    fn sql(&self) -> &str {
        self.0
    }

    async fn run(&self, connection: &mut TokioPostgresConnection, _: bool) -> Result<(), Error> {
        let result = connection.batch_execute(self.0).await.map_err(Error::from);
        connection.explain(result).await
    }
}
