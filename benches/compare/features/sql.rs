//! The statements of the feature cases, for each database.

use crate::database::{self, Database};

pub struct Sql {
    create: &'static str,
    // Each of these takes an account's id.
    pub read: &'static str,
    pub update: &'static str,
    pub function: &'static str,
    /// A read that takes 20 ms.
    pub slow: &'static str,

    // The rest is what a user of the plain driver writes, in as few round trips as it allows.
    pub begin_with_setting: &'static str,
    /// How to set and clear a setting that does not end with its transaction.
    pub session_setting: Option<(&'static str, &'static str)>,
    pub clean_up: &'static str,
    /// Leaves a row by which a lost reply could be settled.
    pub mark: Mark,
}

pub enum Mark {
    /// One statement that also does the update. It takes the id, and draws its own mark.
    WithUpdate(&'static str),
    /// A statement that takes the mark, for the update's transaction.
    Apart(&'static str),
}

pub const POSTGRES_MARKED_UPDATE: &str = "with mark as \
    (insert into bench_marks values ((random() * 9e18)::bigint) on conflict do nothing) \
    update bench_accounts set balance = balance + 1 where id = $1";

pub static POSTGRES: Sql = Sql {
    create: "create or replace function bench_balance(account bigint) returns bigint \
        language plpgsql as \
        $$ begin return (select balance from bench_accounts where id = account); end $$",
    read: "select balance from bench_accounts where id = $1",
    update: "update bench_accounts set balance = balance + 1 where id = $1",
    function: "select bench_balance($1)",
    slow: "select balance from bench_accounts, pg_sleep(0.02) where id = $1",
    begin_with_setting: "begin; set local app.tenant = 'a'",
    session_setting: None,
    // DISCARD ALL, but for the prepared statements.
    clean_up: "close all; set session authorization default; reset all; unlisten *; \
        select pg_advisory_unlock_all(); discard sequences; discard temp",
    mark: Mark::WithUpdate(POSTGRES_MARKED_UPDATE),
};

pub static MYSQL: Sql = Sql {
    create: "drop function if exists bench_balance; \
        create function bench_balance(account bigint) returns bigint reads sql data \
        return (select balance from bench_accounts where id = account)",
    read: "select balance from bench_accounts where id = ?",
    update: "update bench_accounts set balance = balance + 1 where id = ?",
    function: "select bench_balance(?)",
    slow: "select balance, sleep(0.02) from bench_accounts where id = ?",
    begin_with_setting: "set @app.tenant = 'a'; begin",
    session_setting: Some(("set @app.tenant = 'a'", "set @app.tenant = null")),
    // sqlx cannot reset a session, so this does less than it should, in the peer's favour.
    clean_up: "do release_all_locks()",
    mark: Mark::Apart("insert into bench_marks values (?)"),
};

impl Sql {
    pub async fn set_up<DB: Database>(&self) {
        database::reset::<DB>().await;
        let marks =
            "drop table if exists bench_marks; create table bench_marks (id bigint primary key)";
        database::script::<DB>(marks).await;
        database::script::<DB>(self.create).await;
    }
}
