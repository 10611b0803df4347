//! What a text leaves on its session, what it calls, and how it locks.

use super::flags::check;
use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};
use crate::sql::Summary;

/// `alone` does nothing but change the session, `beside` does more, and `never` leaves it be.
#[track_caller]
fn check_session(dialect: Dialect, alone: &[&str], beside: &[&str], never: &[&str]) {
    check(|summary| summary.changes_session, dialect, &[alone, beside].concat(), never);
    check(|summary| summary.only_changes_session, dialect, alone, &[beside, never].concat());
}

#[test]
fn postgres_session_state() {
    check_session(
        Postgres,
        &[
            "set search_path = a;",
            "reset all",
            "listen c",
            "select set_config('a', $1, false)",
            "SELECT pg_catalog.set_config('a', lower($1), FALSE) as a, setseed(0.5)",
            "select \"pg_catalog\".\"set_config\"('a', 'b', false)",
            "select pg_advisory_lock(1)",
            "select pg_try_advisory_lock_shared(hashtext($1))",
            "select dblink_connect('c', 'dbname=d')",
            "create temp table t (a int)",
            "create global temporary table t (a int) on commit delete rows",
            "create or replace temp view v as select 1",
            "create temporary sequence s",
            "create table if not exists pg_temp.t (a int)",
            "create function \"pg_temp\".f() returns int return 1",
            "select a into temp t from u",
            "select a into local temporary table t from u",
            "select a into pg_temp.t from u",
            "prepare s (int) as select f($1)",
            "prepare transaction as select 1",
            "declare c cursor with hold for select 1",
        ],
        &[
            "select set_config('a', 'b', $1)",
            "select set_config('a', 'b', not true)",
            "select set_config('a', set_config('b', 'c', false), true)",
            "select set_config('a', charge(1), false)",
            "select set_config('a', 'b', false), a from t",
            "select a from t where pg_try_advisory_lock(a)",
            "select public.dblink_connect('c')",
            "insert into t values (set_config('a', 'b', false))",
            "insert into pg_temp.t values (1)",
            "with s as (select set_config('a', 'b', false)) select * from t",
            "create table t as select pg_advisory_lock(1)",
            "create temp table t as with d as (delete from u returning a) select * from d",
            "copy (select setseed(0)) to stdout",
            "call p(set_config('a', 'b', false))",
            "set a = 1; select 1",
            "deallocate all",
            r"update t set a = 'x\'', b = setseed(0) --'",
        ],
        &[
            "select set_config('a', f(1, 2), true)",
            "select pg_advisory_xact_lock(1)",
            "select 'set_config(1, 2, false)', set_config from t",
            "create temp table t (a int) on commit drop",
            "create temp table t on commit drop as select 1",
            "create table temp (a int)",
            "create table t as select * from pg_temp.u",
            "insert into temp (a) values (1)",
            "declare c cursor without hold for select 1",
            "explain select pg_advisory_lock(1)",
            "create function f() returns void begin atomic select setseed(0); end",
        ],
    );
}

#[test]
fn mysql_session_state() {
    check_session(
        MySql,
        &[
            "set @x = f()",
            r"set @x = 'it\'s'",
            "/*!40101 set names utf8 */",
            "set role r",
            "set autocommit = 1",
            "use d",
            "lock tables t read",
            "flush tables with read lock",
            "select @x := 1, @`y` := 2",
            "select get_lock('a', 1)",
            "do get_lock('a', 1)",
            "select a, b into @x, @y from t",
            "create temporary table t (a int)",
            "prepare s from 'select 1'",
            "handler t open",
        ],
        &[
            "select @n := @n + 1, a from t",
            "select f() into @x",
            "update t set a = (@x := a + 1)",
            "set global a = (@x := 1)",
            "call p(@out)",
            "load data infile 'f' into table t (a, @x) set b = @x",
            "get diagnostics @n = number",
            "handler t read next",
            "drop temporary table t",
            "if a then set @x = 1; end if",
            "begin not atomic select 1 into @x; end",
            "begin not atomic create temporary table t (a int); end",
            "begin not atomic prepare s from 'do 1'; end",
            r"insert into t values ('c:\', @x := 1) -- ')",
        ],
        &[
            "select @x, @@sql_mode",
            "update t set a := @x",
            "call p(?, @@sql_mode)",
            "load data infile 'f' into table t (a)",
            "select a into outfile 'f' from t",
            "create procedure p() begin set @x = 1; select get_lock('a', 1); end",
        ],
    );
}

#[test]
fn sqlite_session_state() {
    check_session(
        Sqlite,
        &[
            "create temp table t (a)",
            "create temporary trigger g after insert on t begin select 1; end",
            "create virtual table if not exists temp.t using fts5(a)",
            "create view [temp].v as select 1",
            "pragma busy_timeout = 5",
            "pragma main.cache_size(10)",
            "attach 'f' as f",
        ],
        &["insert into temp.t values (1)", "pragma journal_mode = off", "select 1; detach f"],
        &[
            "create table temp (a)",
            "select temp.a from t temp",
            "pragma busy_timeout",
            "pragma table_info(synchronous)",
            "pragma defer_foreign_keys = on",
        ],
    );
}

#[test]
fn tsql_session_state() {
    check_session(
        MsSql,
        &[
            "create table #t (a int)",
            "create table tempdb..[##t] (a int)",
            "create proc #p as select 1",
            "select a into #t from u",
            "set context_info 0x01",
            "set xact_abort on",
            "use d",
            "execute as user = 'u'",
            "exec sys.sp_set_session_context 'k', @P1",
            "sp_set_session_context 'k', 1",
            "exec @r = sp_getapplock 'r', 'Exclusive', 'Session'",
            "exec sp_getapplock @LockOwner = N'Session', @Resource = 'r'",
            "open symmetric key k decryption by certificate c",
            "open master key decryption by password = 'p'",
        ],
        &[
            "insert into #t values (1)",
            "set xact_abort on update t set a = 1",
            "select 1 create table #t (a int)",
            "exec sp_getapplock 'r', 'Exclusive', @owner",
            "declare c cursor for select a from t",
            "declare c insensitive cursor for select a from t",
        ],
        &[
            "select * from #t",
            "create table t (a int)",
            "declare @t table (a int)",
            "declare c cursor local for select a from t",
            "exec sp_getapplock 'r', 'Exclusive'",
            "exec sp_getapplock @Resource = 'r', @LockMode = 'Shared', @LockTimeout = 0",
            "exec sp_getapplock 'r', 'Exclusive', N'Transaction', 0",
            "create proc p as create table #t (a int)",
        ],
    );
}

#[test]
fn routines_are_told_from_syntax_and_built_ins() {
    let flag = |summary: Summary| summary.calls_routine;
    check(
        flag,
        Postgres,
        &[
            "select f(1)",
            "select app.lower(a)",
            "select nextval('s'), \"F\"(1)",
            "insert into t (a) values (f(1))",
            "insert into t (a) select * from f(1)",
            "update t set a = set(1)",
            "with c as (select 1) update t set a = 1 returning a, f(a)",
            "delete from t using f(1) u",
            "select * from t join u on conflict(a)",
            "create table t as select f(1)",
            "create table t as execute s",
            "create index on t (f(a))",
            "alter table t add a int default f(1)",
            "declare c cursor for select f(1)",
            "explain analyze select f(1)",
            "call p()",
            "do $$ begin end $$",
            "execute s",
        ],
        &[
            "insert into t (a, b) values (1, now()) on conflict (a) do update set (b, c) = (1, 2) returning (a)",
            "insert into s.t (a) values (nextval('s')), (uuid_generate_v4())",
            "insert into \"s\".\"t\" as x (a) overriding system value values ($1::vector(3))",
            "insert into t with c (n) as (select 1), d (m) as (select 2) select n from c",
            "update t set (a, b) = (select 1, cast(2 as numeric(9, 2))) where c = any($1)",
            "merge into t using (values (1)) v (a) on (t.a = v.a) when not matched then insert (a) values (1)",
            "select pg_notify('c', 'x'), pg_advisory_xact_lock(1), pg_current_xact_id(), setval('s', 1)",
            "select pg_catalog.count(*), set_config('a', 'b', true) from t for update",
            "create table t (a varchar(9) references u (a), b geometry(point), primary key (a))",
            "create index i on t using gin (a) include (b)",
            "alter table t add a int default 0, add foreign key (a) references u (a)",
            "create function f(a int) returns int return g(a)",
            "create trigger g after insert on t for each row execute function f()",
            "grant execute on function f(int) to u",
            "copy t (a, b) from stdin (format csv)",
            "copy (select 1) to stdout (format csv)",
            "explain select f(1)",
        ],
    );
    check(
        flag,
        MySql,
        &[
            "update t set a = f(1)",
            "set @a = f(1)",
            "call p",
            "do 1",
            "execute s",
            "begin not atomic select 1; end",
            r"insert into t values ('c:\', f(1)) -- ')",
        ],
        &[
            "insert into t (a) values (1) on duplicate key update a = values(a), b = last_insert_id(b)",
            "insert ignore t (a) value (1) as new (b)",
            "insert into t value (1)",
            "replace d.t (a) values (uuid_short())",
            "create table t (a enum('x'), b tinyint(1), key k (a(3)))",
            "set @a = concat('a', 'b')",
        ],
    );
    check(flag, Sqlite, &[], &["select f(1)", "insert into t values (f(1))"]);
    check(
        flag,
        MsSql,
        &["exec p", "execute ('select 1')", "p 1", "insert t exec p", "update t set a = dbo.f(1)"],
        &[
            "insert dbo.t (a) output inserted.a values (convert(nvarchar(9), 1))",
            "merge t with (holdlock) using (select 1) s (a) on t.a = s.a when not matched then insert (a) values (1);",
            "create table t (a int identity(1, 1), b nvarchar(max))",
            "declare @a varchar(9)",
        ],
    );
}

#[test]
fn local_settings_are_postgres_alone() {
    let flag = |summary: Summary| summary.sets_locally;
    check(
        flag,
        Postgres,
        &["set local role r", "select 1; select set_config('a', $1, true)"],
        &["set local.a = 1", "set transaction read only", "select set_config('a', 'b', false)"],
    );
    check(flag, MySql, &[], &["set local sql_mode = ''"]);
}

#[test]
fn nowait_counts_only_in_a_lock() {
    let flag = |summary: Summary| summary.no_wait;
    check(
        flag,
        Postgres,
        &[
            "select * from t for update nowait",
            "select * from t for no key update of t, u NOWAIT",
            "with c as (select a from t for key share nowait) delete from u",
            "lock table t in share mode nowait",
        ],
        &[
            "select nowait from t for update",
            "select * from nowait for update of nowait",
            "select (select a from t for update), nowait from u",
            "update t set nowait = 1",
            "lock table nowait",
        ],
    );
    check(
        flag,
        MySql,
        &[
            "select * from t for update wait 0",
            "select * from t lock in share mode nowait",
            "lock tables t write nowait",
        ],
        &[
            "select * from t for update wait 5",
            "select * from t for update /*!80000 nowait */",
            "insert into t values (1) on duplicate key update nowait = 1",
        ],
    );
    check(
        flag,
        MsSql,
        &["select * from t with (updlock, nowait)", "update t with (nowait) set a = 1"],
        &["raiserror ('x', 0, 1) with nowait", "insert t (nowait) values (1)"],
    );
}

#[test]
fn one_atomic_change_to_rows() {
    let flag = |summary: Summary| summary.changes_rows;
    for dialect in [Postgres, MySql, Sqlite, MsSql] {
        check(
            flag,
            dialect,
            &[
                "insert into t values (1);",
                "update t set a = 1",
                "merge into t using u on a = b when matched then delete",
                "with c (a) as (select 1) delete from t",
            ],
            &[
                "select * from t for update",
                "with c as (select 1) select (replace(a, 'b', f(1))) from t for update",
                "delete from t; delete from u",
                "truncate table t",
                "update t set a = '",
            ],
        );
    }
    check(
        flag,
        Postgres,
        &["with d as materialized (delete from t returning a) select * from d"],
        &["explain analyze delete from t", "prepare s as delete from t"],
    );
    check(flag, MySql, &["replace t values (1)", r"update t set a = 'it\'s'"], &[]);
    check(flag, Sqlite, &["replace into t values (1)"], &["update or fail t set a = 1"]);
}
