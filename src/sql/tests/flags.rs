use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};
use crate::sql::{Summary, analyze};

#[track_caller]
pub(super) fn check(flag: fn(Summary) -> bool, dialect: Dialect, set: &[&str], unset: &[&str]) {
    for sql in set {
        assert!(flag(analyze(sql, dialect)), "not flagged: {sql}");
    }
    for sql in unset {
        assert!(!flag(analyze(sql, dialect)), "flagged: {sql}");
    }
}

#[test]
fn transaction_control_is_found_outside_bodies() {
    let flag = |summary: Summary| summary.controls_transaction;
    check(
        flag,
        Postgres,
        &["select 1; end", "rollback to s", "savepoint s", "release s", "prepare transaction 'x'"],
        &[
            "set transaction isolation level serializable",
            "create function f() returns int begin atomic select 1; end",
            "select case when a then 1 end",
        ],
    );
    check(
        flag,
        MySql,
        &[
            "select 1; /*!99999 a */ commit",
            r"select 'c:\'; commit -- '",
            "xa end 'x'",
            "set autocommit = 1",
            "if @a then commit; end if",
        ],
        &["create procedure p() begin start transaction; commit; end", "start slave"],
    );
    check(
        flag,
        Sqlite,
        &["end"],
        &["explain create trigger g after insert on t begin select 1; end"],
    );
    check(
        flag,
        MsSql,
        &["save tran s", "if @a = 1 rollback tran s", "set ansi_defaults off"],
        &["create proc p as begin tran; commit", "begin select 1 end"],
    );
}

#[test]
fn implicit_commits_are_mysqls_alone() {
    let flag = |summary: Summary| summary.commits_implicitly;
    check(
        flag,
        MySql,
        &[
            "create table t (a int)",
            "alter table t add b int",
            "drop index i on t",
            "truncate t",
            "rename table a to b",
            "lock tables t write",
            "unlock tables",
            "grant select on t to u",
            "flush logs",
            "analyze table t",
            "analyze no_write_to_binlog table t",
            "optimize table t",
            "load index into cache t",
            "set password = 'x'",
            "select 1; /*!40000 alter table t disable keys */",
            "set statement lock_wait_timeout = 1 for drop table t",
            "begin not atomic truncate t; end",
            "begin not atomic drop table t; end",
            "begin not atomic drop table t; drop temporary table u; end",
            r"select 'c:\'; drop table t -- '",
        ],
        &[
            "create temporary table t (a int)",
            "create or replace temporary table t (a int)",
            "drop temporary table t",
            "analyze select 1",
            "load data infile 'f' into table t",
            "select truncate(1.5, 0)",
            "begin not atomic drop temporary table t; select truncate(1.5, 0); end",
        ],
    );
    check(flag, Postgres, &[], &["create table t (a int)", "lock table t"]);
}

#[test]
fn session_changes_outlive_the_transaction() {
    let flag = |summary: Summary| summary.changes_session;
    check(
        flag,
        Postgres,
        &[
            "set search_path = a",
            "set role r",
            "listen c",
            "set local.flag = 1",
            "set session characteristics as transaction read only",
        ],
        &[
            "set local role r",
            "set constraints all deferred",
            "set transaction read only",
            "set session transaction read only",
            "lock table t",
            "update t set a = 1",
        ],
    );
    check(
        flag,
        MySql,
        &[
            "set names utf8mb4",
            "set @a = 1",
            "set local sql_mode = ''",
            "set transaction read only",
            "set global a = 1, @b = 2",
            "use d",
            "lock tables t read",
            "flush tables with read lock",
            "if @a then set names utf8mb4; end if",
            "set `sql_mode` = ''",
            "set `global` = 1",
            r"select 'c:\'; use d -- '",
        ],
        &[
            "set global a = 1, b = 2",
            "set @@persist.a = 1",
            "set password = 'x'",
            "set statement a = 1 for select 1",
            "set global a = 1, `b` = 2",
            "if @a then set statement a = 1 for update t set a = 1; end if",
        ],
    );
    check(
        flag,
        Sqlite,
        &["pragma foreign_keys = on", "PRAGMA main.Synchronous(0)", "attach 'f' as f"],
        &["pragma foreign_keys", "pragma journal_mode = wal", "pragma user_version = 3"],
    );
    check(
        flag,
        MsSql,
        &[
            "use d",
            "set nocount, xact_abort on",
            "set transaction isolation level snapshot",
            "execute as user = 'u'",
            "update t set a = 1 set rowcount 1",
        ],
        &["set @a = 1", "set nocount on", "update t set a = 1"],
    );
}
