//! What one connection remembers of the statements that it has prepared.

use std::sync::Arc;

use hashlink::LruCache;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::look_ups::LookUps;
use crate::failure::{Effect, Error};

/// How many statements' parameter types to remember when the server keeps none.
const UNNAMED_CAPACITY: usize = 256;

#[derive(Clone)]
pub(super) enum Prepared {
    /// The server closes it when the last clone is dropped.
    Named(Statement),
    /// Only the parameters' types. The text is sent each time.
    Unnamed(Arc<[Type]>),
}

impl Prepared {
    pub fn parameter_types(&self) -> &[Type] {
        match self {
            Self::Named(statement) => statement.params(),
            Self::Unnamed(types) => types,
        }
    }
}

pub(super) struct Statements {
    recent: LruCache<Box<str>, Prepared>,
    pub are_named: bool,
    /// Only behind a pooler that does not track prepared statements.
    look_ups: Option<LookUps>,
}

impl Statements {
    pub fn new(capacity: usize) -> Self {
        let are_named = capacity > 0;
        let capacity = if are_named { capacity } else { UNNAMED_CAPACITY };
        Self { recent: LruCache::new(capacity), are_named, look_ups: None }
    }

    pub fn stop_naming(&mut self) {
        if self.look_ups.is_none() {
            *self = Self { look_ups: Some(LookUps::default()), ..Self::new(0) };
        }
    }

    pub fn get(&mut self, sql: &str) -> Option<Prepared> {
        self.recent.get(sql).cloned()
    }

    pub fn forget(&mut self, sql: &str) {
        self.recent.remove(sql);
    }

    pub async fn prepare(
        &mut self,
        client: &Client,
        sql: &str,
        surely_in_transaction: bool,
    ) -> Result<Prepared, Error> {
        let prepared = if self.are_named {
            Prepared::Named(client.prepare(sql).await?)
        } else if surely_in_transaction || is_in_transaction(client).await? {
            self.describe(client, sql).await?
        } else {
            // The driver can only describe a named statement. A transaction holds a pooler to one
            // server session until that is closed again.
            client.batch_execute("BEGIN").await?;
            let described = self.describe(client, sql).await;
            match (described, client.batch_execute("ROLLBACK").await) {
                (described, Ok(())) => described?,
                // The effect keeps a session that may be in a transaction out of the pool.
                (described, Err(error)) => {
                    let error = described.err().unwrap_or_else(|| error.into());
                    return Err(error.with_effect(Effect::Unknown));
                }
            }
        };
        self.recent.insert(sql.into(), prepared.clone());
        Ok(prepared)
    }

    async fn describe(&mut self, client: &Client, sql: &str) -> Result<Prepared, Error> {
        Ok(Prepared::Unnamed(match &mut self.look_ups {
            Some(look_ups) => look_ups.describe(client, sql).await?.into(),
            None => client.prepare(sql).await?.params().into(),
        }))
    }
}

/// `Db` repeats a read inside a transaction of its own, which our ROLLBACK must not end.
async fn is_in_transaction(client: &Client) -> Result<bool, Error> {
    let sql = "SELECT 1 WHERE transaction_timestamp() <> statement_timestamp()";
    let reply = client.simple_query(sql).await?;
    Ok(reply.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))))
}
