//! The statements that `Db` sends on its own behalf, in each dialect.

use super::driver::TextRows;
use super::pool::Lease;
use super::{Driver, Isolation, TxOptions};
use crate::Dialect::{MsSql, MySql, Postgres, Sqlite};
use crate::{Code, Effect, Error, Failure, Reason};

/// The first value of the first row.
pub(super) fn first_value(rows: &TextRows) -> Option<&str> {
    rows.first()?.first()?.as_deref()
}

/// Whether `SHOW WARNINGS` says that a table without transactions kept its changes.
fn warns_of_kept_changes(warnings: &TextRows) -> bool {
    warnings.iter().any(|row| row.get(1).and_then(Option::as_deref) == Some("1196"))
}

/// Whether a `READ ONLY` transaction, or a read-only server, turned a write away.
pub(super) fn refuses_write(failure: Failure) -> bool {
    failure.code.is_some_and(|code| code.sqlstate() == Some("25006") || code == Code::sqlite(8))
}

impl<D: Driver> Lease<D> {
    /// Sets up a new connection.
    pub async fn prepare_session(&mut self) -> Result<(), Error> {
        match D::DIALECT {
            // The server's default may be off, and then a lone write would never commit.
            MySql => self.batch("SET autocommit = 1").await.map(drop),
            // A dropped call closes its socket. Without this, a backend that waits for a lock
            // would not notice, and such backends would pile up beyond the pool's size.
            Postgres => {
                let watch_socket = "SELECT set_config('client_connection_check_interval', '250', false) \
                                    WHERE current_setting('client_connection_check_interval', true) = '0'";
                match self.batch(watch_socket).await {
                    Err(error) if self.broken || self.retired => Err(error),
                    _ => Ok(()),
                }
            }
            Sqlite | MsSql => Ok(()),
        }
    }

    /// Begins a transaction, and runs `first` in the same round trip.
    pub async fn begin(
        &mut self,
        options: &TxOptions,
        first: Option<&str>,
    ) -> Result<TextRows, Error> {
        let level = options.isolation.map(|isolation| match isolation {
            Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            Isolation::Snapshot if D::DIALECT == MsSql => "ISOLATION LEVEL SNAPSHOT",
            Isolation::RepeatableRead | Isolation::Snapshot => "ISOLATION LEVEL REPEATABLE READ",
            Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        });
        let access = if options.read_only { " READ ONLY" } else { "" };
        let mut sql = match (D::DIALECT, level) {
            (Postgres, Some(level)) => format!("BEGIN {level}{access}"),
            (Postgres, None) => format!("BEGIN{access}"),
            (MySql, Some(level)) => format!("SET TRANSACTION {level}; START TRANSACTION{access}"),
            (MySql, None) => format!("START TRANSACTION{access}"),
            (Sqlite, _) if options.read_only => {
                // Known before it is set, in case the call is dropped in between.
                if first_value(&self.batch("PRAGMA query_only").await?) == Some("0") {
                    self.restore = "; PRAGMA query_only = OFF";
                }
                "PRAGMA query_only = ON; BEGIN".into()
            }
            (Sqlite, _) if options.immediate => "BEGIN IMMEDIATE".into(),
            (Sqlite, _) => "BEGIN".into(),
            // The level outlasts the transaction, so read the one to go back to.
            (MsSql, Some(level)) => format!(
                "SELECT CAST(transaction_isolation_level AS varchar(1)) FROM sys.dm_exec_sessions \
                 WHERE session_id = @@SPID; SET TRANSACTION {level}; BEGIN TRANSACTION"
            ),
            (MsSql, None) => "BEGIN TRANSACTION".into(),
        };
        if let Some(first) = first {
            sql = [&sql, "; ", first].concat();
        }
        self.in_transaction = true;
        let rows = self.batch(&sql).await.inspect_err(|_| self.retired = true)?;
        self.restore = match (D::DIALECT, first_value(&rows)) {
            (MsSql, Some("1")) => "; SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
            (MsSql, Some("3")) => "; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            (MsSql, Some("4")) => "; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
            (MsSql, Some("5")) => "; SET TRANSACTION ISOLATION LEVEL SNAPSHOT",
            (MsSql, _) if level.is_some() => "; SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            _ => self.restore,
        };
        Ok(rows)
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        // MySQL's `completion_type` can make a bare COMMIT begin the next transaction, or hang up.
        let sql = if D::DIALECT == MySql { "COMMIT AND NO CHAIN NO RELEASE" } else { "COMMIT" };
        self.end(sql).await.map(drop)
    }

    /// Says whether changes stayed in a table without transactions. If the ROLLBACK fails the
    /// connection is closed, which rolls back too.
    pub async fn rollback(&mut self) -> bool {
        let sql = match D::DIALECT {
            Postgres | Sqlite => "ROLLBACK",
            MySql => "ROLLBACK AND NO CHAIN NO RELEASE; SHOW WARNINGS",
            MsSql => "IF @@TRANCOUNT > 0 ROLLBACK",
        };
        let kept = self.in_transaction
            && !self.broken
            && self.end(sql).await.is_ok_and(|rows| warns_of_kept_changes(&rows));
        // MariaDB would repeat the warning to the next borrower.
        self.retired |= kept;
        kept
    }

    async fn end(&mut self, sql: &str) -> Result<TextRows, Error> {
        let rows = match self.restore {
            "" => self.batch(sql).await,
            restore => self.batch(&format!("{sql}{restore}")).await,
        }?;
        self.in_transaction = false;
        Ok(rows)
    }

    /// Whether the statement that has just failed may have left rows in a table without transactions.
    pub async fn kept_changes(&mut self) -> bool {
        if D::DIALECT != MySql {
            return false;
        }
        let kept =
            self.batch("SHOW WARNINGS").await.map_or(true, |rows| warns_of_kept_changes(&rows));
        self.retired |= kept;
        kept
    }

    /// Whether a statement in autocommit may have stored something, though it met `failure`.
    pub async fn stored_despite(&mut self, failure: Failure) -> bool {
        const SQLITE_CONSTRAINT: i32 = 19;
        match (D::DIALECT, failure.code.and_then(|code| code.number())) {
            // A cancel can be noticed just after the commit.
            (Postgres | MySql, _) if failure.reason == Reason::Timeout => true,
            (Sqlite, Some(code)) if code & 0xff == SQLITE_CONSTRAINT => {
                self.sqlite_fail_kept_rows(code).await.unwrap_or(true)
            }
            _ => self.kept_changes().await,
        }
    }

    /// A table's or a trigger's `FAIL` keeps what was written before the fault. `changes()` leaves
    /// out a trigger's rows, so for those the schema must show that no `FAIL` was at work.
    async fn sqlite_fail_kept_rows(&mut self, code: i32) -> Result<bool, Error> {
        const RAISED_BY_TRIGGER: i32 = 1811;
        let schemas = self.batch("SELECT changes(), name FROM pragma_database_list").await?;
        if first_value(&schemas) != Some("0") {
            return Ok(true);
        }
        let clauses = match code {
            RAISED_BY_TRIGGER => &["raise(fail"][..],
            _ => &["conflictfail", "insertorfail", "updateorfail"],
        };
        let catalogs: Vec<String> = (schemas.iter().filter_map(|row| row.get(1)?.as_deref()))
            .map(|name| format!("SELECT * FROM \"{}\".sqlite_master", name.replace('"', "\"\"")))
            .collect();
        let catalog = catalogs.join(" UNION ALL ");
        let sql = format!(
            "WITH catalog AS ({catalog}) SELECT sql FROM catalog WHERE sql LIKE '%fail%' \
             AND EXISTS (SELECT 1 FROM catalog WHERE type = 'trigger')"
        );
        Ok(self.batch(&sql).await?.iter().flatten().flatten().any(|definition| {
            let definition = definition.to_lowercase().replace(char::is_whitespace, "");
            clauses.iter().any(|clause| definition.contains(clause))
        }))
    }

    pub async fn savepoint(&mut self, depth: u32) -> Result<(), Error> {
        let verb = if D::DIALECT == MsSql { "SAVE TRANSACTION" } else { "SAVEPOINT" };
        self.batch(&format!("{verb} db_retry_{depth}")).await.map(drop)
    }

    pub async fn release(&mut self, depth: u32) -> Result<(), Error> {
        match D::DIALECT {
            MsSql => Ok(()),
            _ => self.batch(&format!("RELEASE SAVEPOINT db_retry_{depth}")).await.map(drop),
        }
    }

    /// Says whether changes stayed in a table without transactions.
    pub async fn rollback_to(&mut self, depth: u32) -> Result<bool, Error> {
        let undo = format!("ROLLBACK TO SAVEPOINT db_retry_{depth}");
        let release = format!("RELEASE SAVEPOINT db_retry_{depth}");
        let sql = match D::DIALECT {
            Postgres | Sqlite => format!("{undo}; {release}"),
            MySql => format!("{undo}; SHOW WARNINGS; {release}"),
            MsSql => format!("ROLLBACK TRANSACTION db_retry_{depth}"),
        };
        Ok(warns_of_kept_changes(&self.batch(&sql).await?))
    }

    /// Marks the transaction before opaque SQL, which could end it and begin another.
    pub async fn mark_transaction(&mut self) -> Result<TextRows, Error> {
        self.batch(match D::DIALECT {
            MsSql => "SELECT CAST(CURRENT_TRANSACTION_ID() AS varchar(20)), CAST(@@TRANCOUNT AS varchar(10))",
            _ => "SAVEPOINT db_retry_0",
        })
        .await
    }

    /// Whether the marked transaction is still the open one.
    pub async fn transaction_survived(&mut self, mark: &TextRows, statement_failed: bool) -> bool {
        match D::DIALECT {
            _ if self.broken => false,
            MsSql => self.mark_transaction().await.is_ok_and(|now| now == *mark),
            // An aborted PostgreSQL transaction accepts nothing but a rollback.
            _ if statement_failed => self.rollback_to(0).await.is_ok_and(|kept| !kept),
            _ => self.release(0).await.is_ok(),
        }
    }

    /// Whether the session is outside a transaction and commits each statement by itself.
    pub async fn is_in_autocommit(&mut self) -> Result<bool, Error> {
        let answer = self
            .batch(match D::DIALECT {
                Postgres => "SELECT (transaction_timestamp() = statement_timestamp())::int",
                // A savepoint outlives its statement only in a transaction, or with autocommit off.
                MySql => "SAVEPOINT db_retry_0; RELEASE SAVEPOINT db_retry_0",
                Sqlite => "BEGIN; ROLLBACK; SELECT 1",
                MsSql => {
                    "SELECT CASE WHEN @@TRANCOUNT = 0 AND @@OPTIONS & 2 = 0 THEN '1' ELSE '0' END"
                }
            })
            .await;
        match answer {
            Ok(rows) => Ok(first_value(&rows) == Some("1")),
            Err(error) if self.broken => Err(error),
            Err(error) => Ok(D::DIALECT == MySql
                && error.failure().code.and_then(|code| code.number()) == Some(1305)),
        }
    }

    /// The codes of a read-only server have other causes too, which a new connection would not
    /// cure. Outside a transaction, asks the server which it is.
    pub async fn confirm_failover(&mut self, failure: Failure) -> Reason {
        let is_read_only = match D::DIALECT {
            _ if failure.reason != Reason::Failover || failure.effect != Effect::Undone => {
                return failure.reason;
            }
            Postgres => {
                "SELECT (pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool)::int"
            }
            MySql if failure.code.and_then(|code| code.number()) == Some(1290) => {
                // An Aurora reader sets only the second.
                "SELECT IF(CONCAT(@@read_only) IN ('0', 'OFF') AND NOT @@innodb_read_only, '0', '1')"
            }
            _ => return failure.reason,
        };
        match self.batch(is_read_only).await {
            Ok(rows) if first_value(&rows) == Some("0") => Reason::Other,
            _ => Reason::Failover,
        }
    }
}
