//! The SQL analysis, through its public API. The expected answers are model-labelled.

mod cases;
mod every_dialect;
mod mssql;
mod mysql;
mod postgres;
mod sqlite;
mod syntax_words;

use tower_db_retry::Dialect;
use tower_db_retry::sql::{Kind, Scope, analyze};

/// Checks each text as written and in upper case, and reports all that differ.
#[track_caller]
fn check(dialect: Dialect, kind: Kind, scope: Scope, texts: &[&str]) {
    let wrong: Vec<_> = texts
        .iter()
        .flat_map(|sql| [sql.to_string(), sql.to_ascii_uppercase()])
        .map(|sql| (analyze(&sql, dialect), sql))
        .filter(|(summary, _)| (summary.kind, summary.scope()) != (kind, scope))
        .map(|(summary, sql)| format!("{:?} {:?}: {sql:?}", summary.kind, summary.scope()))
        .collect();
    assert!(wrong.is_empty(), "{dialect:?}, expected {kind:?} {scope:?}:\n{}", wrong.join("\n"));
}

#[test]
fn insert_and_merge_write_only_as_statements() {
    let writing = ["with c as (select 1 a) insert t select a from c"];
    check(Dialect::MsSql, Kind::Write, Scope::None, &writing);
    let hinted = ["select a from t union select a from u option (merge union)"];
    check(Dialect::MsSql, Kind::Read, Scope::None, &hinted);
    check(Dialect::MySql, Kind::Read, Scope::None, &["select insert(a, 1, 2, 'x') from t"]);
}
