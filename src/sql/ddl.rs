//! Schema changes and administration on PostgreSQL, MySQL and SQLite.

use super::Kind;
use super::lexer::Token::{self, *};
use super::script::Script;
use crate::dialect::Dialect::{MySql, Postgres, Sqlite};

impl Script<'_> {
    /// The rest of a statement whose `verb` is `CREATE`, `ALTER` or `DROP`.
    pub fn definition(&mut self, verb: Token) -> Kind {
        let lexer = &mut self.lexer;
        let replaces = lexer.eat(Or) && lexer.eat(Replace);
        if (lexer.token == Local || lexer.spells("global"))
            && matches!(lexer.peek(), Temporary | Temp)
        {
            lexer.advance();
        }
        let temporary = lexer.eat(Temporary) || lexer.eat(Temp);
        if lexer.eat(Definer) {
            lexer
                .seek(|lexer| matches!(lexer.token, Procedure | Function | Trigger | Event | View));
        }
        lexer.eat(Aggregate);
        let (dialect, object) = (lexer.dialect, lexer.token);
        self.summary.commits_implicitly |=
            dialect == MySql && !(temporary && matches!(object, Table | Tables));
        if verb == Create {
            self.expressions.stores_in_session = temporary || self.names_temporary_object();
        } else {
            self.summary.changes_session |= temporary;
        }
        if (dialect, verb) == (Postgres, Create)
            && (self.lexer.spells("index") || self.lexer.spells("unique"))
        {
            return self.postgres_index();
        }

        let atomic = match (dialect, verb, object) {
            (Postgres, Create, Function | Procedure)
            | (Sqlite, Create, Trigger)
            | (MySql, Create, Procedure | Function | Trigger)
            | (MySql, Create | Alter, Event) => self.skip_routine(),
            (Postgres, _, Database | Tablespace | Subscription | System) => false,
            (Postgres, ..) => !self.step_to(|lexer| lexer.token == Concurrently),
            (MySql, Drop, Database | Schema) => false,
            // MariaDB drops the old one first, and does not bring it back.
            (MySql, Create, Table | Database | Schema) => !replaces,
            (MySql, Drop, _) | (MySql, _, User | Role) => !self.lists_several(),
            _ => true,
        };
        if atomic { Kind::Write } else { Kind::Opaque }
    }

    /// Building an index computes its expressions for the rows that the table already has.
    fn postgres_index(&mut self) -> Kind {
        let mut kind = Kind::Write;
        while !self.lexer.at_statement_end() {
            if self.lexer.token == Concurrently {
                kind = Kind::Opaque;
            }
            self.expressions.runs = self.lexer.depth > 1;
            self.step();
        }
        kind
    }

    /// The rest of SQLite's `EXPLAIN CREATE`, which creates nothing.
    pub fn skip_explained_definition(&mut self) {
        self.definition(Create);
        self.expressions.stores_in_session = false;
    }

    fn lists_several(&mut self) -> bool {
        self.lexer.seek(|lexer| lexer.token == Comma && lexer.depth == 0)
    }

    /// Skips a routine or trigger with its body, which does not run now. False if it has no end.
    fn skip_routine(&mut self) -> bool {
        let lexer = &mut self.lexer;
        let mut blocks = 0_usize;
        while lexer.token != EndOfText && (blocks > 0 || lexer.token != Semicolon) {
            // An `END` anywhere else belongs to a `CASE`, or is a column.
            let may_end_block = matches!(lexer.previous, Semicolon | Begin | Atomic);
            lexer.advance_inline();
            match (lexer.previous, lexer.token) {
                (Begin, next) if lexer.depth == 0 => match lexer.dialect {
                    MySql => {
                        blocks += usize::from(next.is_word() && !matches!(next, From | As | Into))
                    }
                    Postgres if next != Atomic => {}
                    _ => blocks = 1,
                },
                (End, If | Case | Loop | While | Repeat | For) => {}
                (End, _) if may_end_block => blocks = blocks.saturating_sub(1),
                _ => {}
            }
        }
        // A column named `begin` may have hidden the statements after the body.
        self.summary.tx.may_open |= blocks > 0 && lexer.dialect == MySql;
        blocks == 0
    }

    /// Whether MySQL's `ANALYZE` is followed by tables, as opposed to a statement to run.
    pub fn at_table_list(&self) -> bool {
        matches!(self.lexer.token, Table | Tables | Local)
            || self.lexer.spells("no_write_to_binlog")
    }

    /// The rest of any other MySQL statement.
    #[inline]
    pub fn mysql_administration(&mut self, first: Token) -> Kind {
        self.note_mysql_administration(first);
        let atomic = match first {
            Truncate | Lock | Unlock | Load | Prepare | Deallocate | Checksum => true,
            Rename => !self.lists_several(),
            Grant | Revoke => {
                self.lexer.seek(|lexer| matches!(lexer.token, To | From)) && !self.lists_several()
            }
            _ => false,
        };
        if atomic { Kind::Write } else { Kind::Opaque }
    }

    /// Records what the MySQL statement that starts with `first` does beside its work.
    #[inline]
    pub fn note_mysql_administration(&mut self, first: Token) {
        self.summary.commits_implicitly |= match first {
            Truncate | Rename | Grant | Revoke | Lock | Unlock | Flush | Reset | Analyze
            | Optimize | Repair | Check | Cache | Install | Uninstall | Start | Stop | Change
            | Backup => true,
            Load => self.lexer.spells("index"),
            _ => false,
        };
        self.summary.changes_session |= matches!(first, Handler | Deallocate);
        let sets_session = match first {
            Lock | Backup | Prepare => true,
            Handler => self.step_to(|lexer| lexer.token == Open && lexer.depth == 0),
            // `WITH READ LOCK` and `FOR EXPORT` hold their locks until `UNLOCK TABLES`.
            Flush => self.lexer.seek(|lexer| matches!(lexer.token, Lock | For)),
            _ => false,
        };
        if sets_session {
            self.sets_session();
        }
    }
}
