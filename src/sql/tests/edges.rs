//! Texts in which one byte or one word decides what the server will run.

use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};
use crate::sql::Kind::{self, Opaque, Read, Write};
use crate::sql::{analyze, is_ordinary};

#[track_caller]
fn check(dialect: Dialect, cases: &[(&str, Kind)]) {
    let wrong: Vec<_> =
        cases.iter().filter(|(sql, kind)| analyze(sql, dialect).kind != *kind).collect();
    assert!(wrong.is_empty(), "{dialect:?} should give {wrong:#?}");
}

#[test]
fn a_built_in_is_harmless_only_in_its_own_dialect_and_spelled_whole() {
    check(MySql, &[("select curdate()", Read), ("select getdate()", Write)]);
    check(Postgres, &[("select curdate()", Write), ("select julianday()", Write)]);
    check(MySql, &[("select json_extract(a, b)", Read), ("select json_extrude(a, b)", Write)]);
}

#[test]
fn operators_and_stray_bytes_hide_no_call() {
    check(
        Postgres,
        &[
            ("select 1 - charge()", Write),
            ("select _charge()", Write),
            ("select \u{e9}()", Write),
            ("select a::mine(3)", Read),
            ("select 1 \\g", Opaque),
            ("select 1) from t", Opaque),
            ("select (1;", Opaque),
            ("select 1 /* a **/, charge()", Write),
            ("select e from t", Read),
            ("create table t (a int; b int)", Opaque),
            ("select 1 /* /* */ */, charge()", Write),
            ("select 1 /* /* */ charge() */", Read),
        ],
    );
    check(
        MySql,
        &[
            ("select \\N", Read),
            ("select \\Ninto @a", Write),
            ("select 1 \\G", Opaque),
            ("with c as (select 1) insert t select * from c", Write),
            (r"select 'a\'; delete from t -- \''", Opaque),
            ("select 2*/* into */3", Read),
            ("select /*!1*3 into @a */", Write),
            ("select 1 /*M! into @a */", Write),
            ("select insert(a, 1, 2, 'x'), merge(a)", Write),
        ],
    );
}

#[test]
fn strings_and_names_end_where_the_server_ends_them() {
    check(
        Postgres,
        &[
            ("select e'a'\n'\\'', charge() --'", Write),
            ("select e'a' \n x, charge()", Write),
            ("select e'a'\n'\\', charge() --'", Read),
            ("select b'1', e'\\', charge() --'", Read),
            ("select $$$$, charge()", Write),
            ("select $a$a$ charge() $a$", Read),
        ],
    );
    check(MySql, &[("select e'\\'', charge()", Write)]);
    check(
        Sqlite,
        &[
            ("select x'\\', charge() --'", Write),
            ("select [a]], charge() --]", Write),
            ("select $a(b), charge()", Write),
            ("select $a(b)", Read),
            ("select $a(b c)", Opaque),
        ],
    );
    check(MsSql, &[("select [a]] delete t --]", Read)]);
}

#[test]
fn a_tsql_keyword_needs_no_ordinary_space_before_it() {
    for gap in ["\u{a0}", "\u{2003}", "\u{3000}", "\u{feff}"] {
        check(
            MsSql,
            &[(&format!("select a{gap}delete t"), Opaque), (&format!("select{gap}a"), Read)],
        );
    }
    check(
        MsSql,
        &[
            ("select \u{e9}delete", Read),
            ("select \u{e9}()", Write),
            ("select 0xfupdate t set a = 1", Opaque),
            ("select 0xinsert t values (1)", Opaque),
            ("select 1edelete t", Opaque),
            ("select 1e+1delete t", Opaque),
            ("select 1e1 a", Read),
            ("select 1 -- a\rdelete t", Opaque),
            ("select 1 -- a\r'\ndelete t --'", Opaque),
        ],
    );
    check(MySql, &[("select 1e1into @a", Write), ("select 1e+1into @a", Write)]);
}

#[test]
fn tsql_statements_are_found_without_semicolons() {
    check(
        MsSql,
        &[
            ("select 1 kill 52", Opaque),
            ("select 1 shutdown", Opaque),
            ("select 1 close c", Opaque),
            ("select 1 if exists (select 1) print 'x'", Opaque),
            ("delete t where a in (1) if exists (select 1) print 'x'", Opaque),
            ("alter table t drop column a", Write),
            ("alter table t disable trigger g drop table u", Opaque),
            ("delete from s.t (select 1)", Opaque),
            ("select s.f((select 1))", Write),
            ("select s.f(1, (select 1))", Write),
            ("delete t where a = s.f(1 + (select 1))", Write),
            ("select dbo.[f](1, (select 1))", Write),
            (
                "with c as (select 1 a) merge t using c on 1 = 0 when not matched then insert (a) values (1);",
                Write,
            ),
            ("update statistics t", Opaque),
            ("alter database d set read_only", Opaque),
            ("create database d", Opaque),
            ("drop database d", Write),
            ("with c as (select 1 a) merge t using c on 1 = 1 when matched then delete;", Write),
            (
                "with c as (select 1 a) merge t using c on 1 = 0 when not matched then insert default values;",
                Write,
            ),
            ("select a from t inner merge join u on 1 = 1", Read),
            ("select (select a from t), @a = 1", Write),
            ("select a from t where b = (select 1) and @a = 1", Read),
        ],
    );
}

#[test]
fn only_administration_that_is_undone_whole_is_a_write() {
    check(
        MySql,
        &[
            ("truncate t", Write),
            ("rename table a to b", Write),
            ("rename table a to b, c to d", Opaque),
            ("grant select, insert on t to u", Write),
            ("grant select on t to u, v", Opaque),
            ("create procedure p() begin select 1 as begin from t; end", Write),
            ("create procedure p() select (select begin x)", Write),
            ("create procedure p() begin select begin from t; end", Write),
            ("create procedure p() begin select begin, a from t; end", Write),
            ("create procedure p() begin select begin b from t; end; start transaction", Opaque),
        ],
    );
    check(
        Postgres,
        &[
            ("refresh materialized view v", Write),
            ("refresh materialized view concurrently v", Opaque),
            ("prepare s as select 1", Write),
            ("create function begin() returns int return 1; delete from t", Opaque),
            ("create function f() returns begin language sql as 'select 1'", Write),
            ("(truncate t)", Opaque),
            ("select * from (with c as (select 1) select a, charge(1) from c) x", Write),
            ("select * from (with c as (select 1), d(a) as (select 2) select 1) x", Read),
            ("(with c as (select 1) select 1), charge(1)", Write),
            ("with c as (select (1)), d(a) as (select 2) select 1", Read),
            ("select distinct on (a) charge(a) from (select 1) t(a)", Write),
            ("select (1), (select 1) from t order by (a), charge(a)", Write),
        ],
    );
}

#[test]
fn nesting_past_the_tracked_levels_errs_towards_a_write() {
    for (depth, kind) in [(62, Read), (63, Write), (64, Write), (200, Write)] {
        let sql = format!(
            "select {}select 1 from (select 1) t(a){}",
            "(".repeat(depth),
            ")".repeat(depth)
        );
        check(Postgres, &[(&sql, kind)]);
    }
}

/// The early exit is only a short cut, so no answer would show that it had stopped working.
#[test]
fn ordinary_statements_skip_the_lexer() {
    for dialect in [Postgres, MySql, Sqlite, MsSql] {
        for sql in [
            "SELECT a FROM t",
            "update stock set n = n - 1 where id = 7;",
            "/* report */ with c as (select 1) select * from c",
            "select big, llama, mmap, icon, sign, egg, ebb from t",
        ] {
            assert!(is_ordinary(sql, dialect), "{dialect:?} {sql}");
        }
    }
}
