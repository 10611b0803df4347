//! A [`Statement`] as a sqlx query.

use sqlx::AssertSqlSafe;

use super::query::Query;
use crate::dialect::Dialect;
use crate::failure::Error;
use crate::request::{Request, Statement, Value};
use crate::service::{Preparation, Reply, StatementDriver};
use crate::sql::Kind;

macro_rules! statement_driver {
    ($($feature:literal => $database:ident),+) => {$(
        #[cfg(feature = $feature)]
        impl StatementDriver for sqlx::$database {
            type Row = <Self as sqlx::Database>::Row;

            async fn run_statement(
                connection: &mut <Self as sqlx::Database>::Connection,
                statement: &Statement,
                preparation: Preparation,
            ) -> Result<Reply<<Self as sqlx::Database>::Row>, Error> {
                let sql = AssertSqlSafe(text(statement));
                let query = if is_prepared(statement) {
                    Query::<Self>::new(statement.values().iter().fold(sqlx::query(sql), |query, value| match value {
                        Value::Bool(value) => query.bind(value),
                        Value::Int(value) => query.bind(value),
                        Value::BigInt(value) => query.bind(value),
                        Value::Double(value) => query.bind(value),
                        Value::Text(value) => query.bind(value),
                        Value::Bytes(value) => query.bind(value),
                    }))
                } else {
                    Query::new(sql)
                };
                let (mut steps, mut reply) = (query.send(connection, preparation)?, Reply::default());
                while let Some(step) = steps.next().await? {
                    step.either(|result| reply.rows_affected += result.rows_affected(), |row| reply.rows.push(row));
                }
                Ok(reply)
            }
        }
    )+};
}

statement_driver!("sqlx-postgres" => Postgres, "sqlx-mysql" => MySql, "sqlx-sqlite" => Sqlite);

/// A batch cannot be prepared, nor on MySQL can BEGIN and the like.
fn is_prepared(statement: &Statement) -> bool {
    !statement.values().is_empty()
        || statement
            .summary()
            .is_some_and(|summary| summary.kind != Kind::Opaque && !summary.controls_transaction)
}

/// sqlx caches a PostgreSQL statement by its text alone, and would send a number to one that was
/// prepared for another type. So the types become part of the text.
fn text(statement: &Statement) -> String {
    let mut sql = statement.text().to_owned();
    if statement.dialect() == Dialect::Postgres && !statement.values().is_empty() {
        sql.push_str("\n--");
        sql.extend(statement.values().iter().flat_map(|value| [" ", value.type_name()]));
    }
    sql
}
