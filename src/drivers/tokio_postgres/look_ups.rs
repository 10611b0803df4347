//! Keeps the driver's look-ups of custom types working behind a pooler.
//!
//! The driver prepares up to three named statements for them, and expects each to stay on its
//! session for good. So we take them off the session after each use, and put them back under the
//! same names before the next: SQL's `PREPARE` shares its names with the protocol's.

use futures::future::join;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, SimpleQueryMessage};

const LIST_NEW: &str = "SELECT name, statement FROM pg_prepared_statements \
    WHERE NOT from_sql AND prepare_time >= transaction_timestamp() AND name ~ '^s[0-9]+$' \
    AND parameter_types::text = '{oid}' AND statement LIKE '%FROM pg_catalog.pg_%'";

/// The name and text of each statement that the driver believes to be prepared.
#[derive(Default)]
pub(super) struct LookUps(Vec<(String, String)>);

impl LookUps {
    /// Gives the types of the parameters of `sql`. A transaction must be open.
    pub async fn describe(&mut self, client: &Client, sql: &str) -> Result<Vec<Type>, Error> {
        let describe = async {
            let statement = client.prepare(sql).await?;
            let columns = statement.columns().iter().map(|column| column.type_());
            let has_custom_type =
                columns.chain(statement.params()).any(|kind| Type::from_oid(kind.oid()).is_none());
            Ok((statement.params().to_vec(), has_custom_type))
        };
        let (parameters, has_custom_type) = if self.0.is_empty() {
            describe.await?
        } else {
            // A rollback does not undo `PREPARE`. The savepoint lets us undo it after an error.
            let restore = format!("SAVEPOINT db_retry_types; {}{}", self.remove(), self.prepare());
            let (restored, described) = join(client.batch_execute(&restore), describe).await;
            let undo = "ROLLBACK TO db_retry_types; RELEASE db_retry_types";
            let removed = client.batch_execute(&format!("{undo}; {}", self.remove())).await;
            let described = restored.and(described)?;
            removed?;
            described
        };
        if has_custom_type {
            self.adopt_new(client).await?;
        }
        Ok(parameters)
    }

    async fn adopt_new(&mut self, client: &Client) -> Result<(), Error> {
        let known = self.0.len();
        for message in client.simple_query(LIST_NEW).await? {
            if let SimpleQueryMessage::Row(row) = message
                && let (Some(name), Some(text)) = (row.try_get(0)?, row.try_get(1)?)
            {
                self.0.push((name.into(), text.into()));
            }
        }
        if self.0.len() > known { client.batch_execute(&self.remove()).await } else { Ok(()) }
    }

    fn prepare(&self) -> String {
        self.0.iter().map(|(name, text)| format!("; PREPARE {name} (oid) AS {text}")).collect()
    }

    /// Any of them may be absent, or left over from a call that was dropped.
    fn remove(&self) -> String {
        let names: Vec<&str> = self.0.iter().map(|(name, _)| name.as_str()).collect();
        format!(
            "DO $$ DECLARE n text; BEGIN FOR n IN SELECT name FROM pg_prepared_statements \
             WHERE name IN ('{}') LOOP EXECUTE 'DEALLOCATE ' || n; END LOOP; END $$",
            names.join("', '")
        )
    }
}
