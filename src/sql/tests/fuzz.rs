//! A seeded mutation loop. `FUZZ_SECONDS=120` keeps it going for that long.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};
use crate::sql::{Kind, Scope, TxEffect, analyze, first_keyword, transaction_effect};

const QUICK_ROUNDS: u64 = 10_000;

const WORDS: &str = "
    select insert update delete merge with values table replace begin commit rollback end start
    transaction tran savepoint release to chain xa set autocommit implicit_transactions on off
    ansi_defaults statement for call exec if else while case then try catch atomic create alter drop
    trigger procedure function definer explain analyze or fail as into top union exists return count
    temp #t set_config get_lock sp_getapplock declare prepare nowait rollup by group false
    f t 0 1 1e 0x 1. @a @@trancount @@session $1 $a$ $$ :a e' ' '' \" ` [ ] \\ \\' \\N ( ) ; , . = >
    := :: : -- # /* */ /*! /*!50700 /*M! * / \u{e9} \u{feff} \u{2026} \0";

const SPACES: [&str; 8] = [" ", " ", " ", "", "\n", "\r", "\u{a0}", "/**/"];

#[test]
fn mutated_sql_keeps_the_invariants() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../../tests/cases/sql.json")).unwrap();
    let seeds: Vec<&str> = cases.iter().map(|case| case["sql"].as_str().unwrap()).collect();
    let words: Vec<&str> = WORDS.split_ascii_whitespace().collect();
    let seconds = std::env::var("FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);

    let mut rng = Rng::with_seed(1);
    let mut sql = String::new();
    let mut rounds = 0;
    while rounds < QUICK_ROUNDS || Instant::now() < deadline {
        if sql.len() > 300 || rng.u8(..8) == 0 {
            sql.clear();
            sql.push_str(seeds[rng.usize(..seeds.len())]);
        }
        mutate(&mut sql, &mut rng, &seeds, &words);
        for dialect in [Postgres, MySql, Sqlite, MsSql] {
            check(&sql, dialect);
        }
        rounds += 1;
    }
    println!("{rounds} texts");
}

fn mutate(sql: &mut String, rng: &mut Rng, seeds: &[&str], words: &[&str]) {
    let at =
        if rng.u8(..3) == 0 { sql.len() } else { sql.floor_char_boundary(rng.usize(..=sql.len())) };
    let space = SPACES[rng.usize(..SPACES.len())];
    match rng.u8(..10) {
        0 => sql.truncate(at),
        1 => sql.replace_range(at..sql.ceil_char_boundary(at + rng.usize(..8)), ""),
        2 => sql.insert_str(at, &format!(";{}", seeds[rng.usize(..seeds.len())])),
        3 => sql.insert(at, char::from(rng.u8(..))),
        _ => sql.insert_str(at, &format!("{space}{}{space}", words[rng.usize(..words.len())])),
    }
}

fn check(sql: &str, dialect: Dialect) {
    let summary = analyze(sql, dialect);
    assert_eq!(transaction_effect(sql, dialect), summary.tx, "{dialect:?} {sql:?}");
    assert!(summary.tx.left_open == 0 || summary.tx.begins, "{dialect:?} {sql:?}");
    assert!(first_keyword(sql, dialect).is_none_or(|word| !word.is_empty()), "{dialect:?} {sql:?}");
    assert!(summary.changes_session || !summary.only_changes_session, "{dialect:?} {sql:?}");
    assert!(summary.kind == Kind::Write || !summary.changes_rows, "{dialect:?} {sql:?}");
    if summary.kind == Kind::Read {
        assert!(!summary.calls_routine && !summary.sets_locally, "{dialect:?} {sql:?}");
        assert_eq!(summary.tx, TxEffect::default(), "{dialect:?} {sql:?}");
        assert!(!summary.controls_transaction && !summary.changes_session, "{dialect:?} {sql:?}");
        // A read leaves no quote or comment open that could swallow what comes next.
        let longer = analyze(&format!("{sql}\n;begin transaction"), dialect);
        assert_eq!(longer.kind, Kind::Opaque, "{dialect:?} {sql:?}");
        // MySQL spells it otherwise.
        assert!(dialect == MySql || longer.scope() == Scope::Opens, "{dialect:?} {sql:?}");
    }
}
