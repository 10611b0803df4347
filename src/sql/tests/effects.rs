use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};
use crate::sql::{TxEffect, analyze, transaction_effect};

const NOTHING: TxEffect = TxEffect {
    begins: false,
    left_open: 0,
    ends_outer: 0,
    savepoints: 0,
    autocommit: None,
    may_open: false,
};
const BALANCED: TxEffect = TxEffect { begins: true, ..NOTHING };
const OPENS: TxEffect = TxEffect { left_open: 1, ..BALANCED };
const ENDS: TxEffect = TxEffect { ends_outer: 1, ..NOTHING };
const CHAINS: TxEffect = TxEffect { ends_outer: 1, ..OPENS };
const MAY_OPEN: TxEffect = TxEffect { may_open: true, ..NOTHING };
const MANUAL: TxEffect = TxEffect { autocommit: Some(false), ..NOTHING };
const AUTOMATIC: TxEffect = TxEffect { autocommit: Some(true), ..NOTHING };

#[track_caller]
fn check(dialect: Dialect, expected: TxEffect, texts: &[&str]) {
    for sql in texts {
        assert_eq!(analyze(sql, dialect).tx, expected, "{sql}");
        assert_eq!(transaction_effect(sql, dialect), expected, "{sql}");
    }
}

#[test]
fn postgres_transactions_do_not_nest() {
    check(Postgres, OPENS, &["begin; begin", "begin; commit and chain", "begin; rollback to s"]);
    check(Postgres, BALANCED, &["begin; begin; commit", "begin; prepare transaction 'x'"]);
    check(Postgres, ENDS, &["abort", "commit; commit", "commit and no chain"]);
    check(Postgres, CHAINS, &["commit and chain", "rollback work and chain", "end; begin"]);
    check(
        Postgres,
        NOTHING,
        &["commit prepared 'x'", "savepoint s", "call p()", "prepare transaction as select 1"],
    );
}

#[test]
fn hidden_mysql_statements_may_open_a_transaction() {
    check(
        MySql,
        MAY_OPEN,
        &[
            "call p()",
            "execute s",
            "execute immediate 'begin'",
            "begin not atomic call p(); end",
            "if @a then call p(); end if",
            "set statement max_statement_time = 1 for call p()",
            "create procedure p() begin select begin b from t; end; do 1",
            r"select 'c:\'; call p() -- '",
        ],
    );
    check(MySql, NOTHING, &["begin not atomic select 1; end", "if @a then commit; end if", "do 1"]);
    check(MySql, ENDS, &["do -1; commit"]);
    check(MySql, NOTHING, &["if @a then commit and no chain; select a, chain from t; end if"]);
    check(
        MySql,
        OPENS,
        &["l: loop start transaction; leave l; end loop", "if @a then commit and chain; end if"],
    );
}

#[test]
fn autocommit_is_off_unless_plainly_on() {
    check(
        MySql,
        MANUAL,
        &[
            "set autocommit = @saved",
            "set autocommit = 1 - 1",
            "set autocommit = default",
            "set local `autocommit` := false",
            "set @@autocommit = 0",
            "set @@local . autocommit = 0",
            "set @@global.wait_timeout = 1, autocommit = 0",
            "set global wait_timeout = 1, session autocommit = 0",
            "if @a then set autocommit = 0; end if",
            "begin not atomic declare exit handler for sqlexception set autocommit = 0; do 1; end",
        ],
    );
    check(MySql, AUTOMATIC, &["set autocommit=1", "set session autocommit = 'ON', @a = 0"]);
    check(
        MySql,
        NOTHING,
        &[
            "set global autocommit = 0",
            "set @autocommit = 0",
            "set @a = @@autocommit",
            "/*!99999 set autocommit = 1 */",
        ],
    );
    check(
        MySql,
        TxEffect { begins: true, ..AUTOMATIC },
        &["set autocommit = 0; do 1; set autocommit = 1"],
    );
    check(MsSql, MANUAL, &["set ansi_defaults on", "set nocount, implicit_transactions on"]);
    check(MsSql, AUTOMATIC, &["set implicit_transactions off"]);
    check(MsSql, NOTHING, &["if @a = 1 set implicit_transactions off"]);
}

#[test]
fn sql_server_does_not_commit_when_autocommit_returns() {
    let sql = "set implicit_transactions on delete t set implicit_transactions off";
    check(MsSql, TxEffect { autocommit: Some(true), ..OPENS }, &[sql]);
}

#[test]
fn sqlite_savepoints_count_since_the_last_commit() {
    check(
        Sqlite,
        TxEffect { savepoints: 2, ..BALANCED },
        &["savepoint a; savepoint b; rollback to b"],
    );
    check(Sqlite, TxEffect { savepoints: -1, ..NOTHING }, &["release savepoint a"]);
    check(Sqlite, BALANCED, &["savepoint a; release a", "begin; savepoint a; commit"]);
    check(
        Sqlite,
        NOTHING,
        &["rollback transaction t to a", "insert or rollback into t values (1)"],
    );
}

#[test]
fn tsql_transactions_nest() {
    check(MsSql, OPENS, &["begin tran begin tran commit", "begin distributed transaction"]);
    check(MsSql, BALANCED, &["begin tran begin tran rollback", "begin tran t commit tran t"]);
    check(MsSql, TxEffect { ends_outer: 2, ..NOTHING }, &["commit commit"]);
}

#[test]
fn a_conditional_tsql_ending_is_not_sure() {
    check(
        MsSql,
        NOTHING,
        &[
            "if @a = 1 commit",
            "if @a = 1 print 'x' else rollback",
            "if @a = 1 begin print 'x' commit end",
            "if @a = 1 begin begin print 'x' end commit end",
            "if @a = 1 return commit",
            "if @a = 1 if @@trancount > 0 rollback",
            "if @@trancount > 0 and @a = 1 commit",
            "if @@trancount > 1 commit",
            "begin try commit end try begin catch end catch",
            "begin try select 1 end try begin catch rollback end catch",
            "rollback tran s",
            "rollback transaction @s",
            "rollback tran throw",
            "alter database d set single_user with rollback immediate",
        ],
    );
    check(
        MsSql,
        ENDS,
        &[
            "if @@trancount > 0 rollback",
            "IF (@@TRANCOUNT>0) COMMIT TRAN",
            "if @@trancount > 0 begin rollback end",
            "rollback tran",
            "rollback tran; select 1",
            "if @a = 1 begin dialog @h from service a to service 'b'; commit",
            "if @a = 1 print 'x' commit",
            "if @a = 1 begin select case when 1 = 1 then 1 else 2 end end rollback tran select 1",
        ],
    );
}

#[test]
fn tsql_blocks_that_end_their_own_transaction_are_balanced() {
    let attempt = "begin try begin tran delete t commit end try begin catch";
    for handler in ["if @@trancount > 0 rollback", "if xact_state() <> 0 rollback; throw"] {
        check(MsSql, BALANCED, &[&format!("{attempt} {handler} end catch")]);
    }
    check(MsSql, OPENS, &[&format!("{attempt} print 'x' end catch")]);
    let nested =
        |work: &str| format!("begin try begin tran {work} end try begin catch rollback end catch");
    check(MsSql, BALANCED, &[&nested("if @a = 1 begin print 'x' end commit")]);
    check(MsSql, OPENS, &[&nested("if @a = 1 begin begin print 'x' end commit end")]);
    check(MsSql, BALANCED, &["while @a = 1 begin begin tran delete top (9) t commit end"]);
    check(MsSql, OPENS, &["while @a = 1 begin begin tran if @b = 1 break commit end"]);
}

#[test]
fn a_count_that_overflowed_stays_open() {
    let sql = "begin tran ".repeat(300) + &"commit ".repeat(299);
    assert_eq!(analyze(&sql, MsSql).tx.left_open, u8::MAX);
    let sql = "savepoint s;".repeat(200) + &"release s;".repeat(199);
    assert_eq!(analyze(&sql, Sqlite).tx.savepoints, i8::MAX);
}

#[test]
fn every_server_mode_has_its_say() {
    check(MySql, OPENS, &[r"insert into t values ('c:\'); begin", "/*!50700 begin */"]);
    check(MySql, NOTHING, &["/*!99999 commit */", "/*M! commit */"]);
    check(MySql, BALANCED, &[r"begin; insert into t values ('it\'s'); commit"]);
    check(
        MySql,
        OPENS,
        &[r"select 'c:\'; begin -- '", r"begin; select 'c:\'; commit -- \''; commit; begin"],
    );
    check(MySql, OPENS, &[r"begin; select 'c:\'; -- '; commit"]);
    check(MySql, AUTOMATIC, &[r"select 'it\'s'; set autocommit = 1"]);
    check(MsSql, NOTHING, &["-- note\rcommit"]);
    check(MsSql, ENDS, &["-- note\r\ncommit", "-- note\ncommit"]);
}

#[test]
fn explaining_a_statement_opens_nothing() {
    check(MySql, NOTHING, &["explain create trigger g after insert on t begin u"]);
    check(Postgres, NOTHING, &["explain begin"]);
}
