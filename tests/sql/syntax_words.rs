//! A word that the dialect does not reserve is syntax in one place, and a user's function elsewhere.

use tower_db_retry::Dialect::{self, MsSql, MySql, Postgres, Sqlite};
use tower_db_retry::sql::{Kind, Scope};

use crate::check;

#[track_caller]
fn check_calls(dialect: Dialect, words: &str, places: &[&str]) {
    for word in words.split_whitespace() {
        let texts: Vec<_> = places.iter().map(|place| place.replace("{}", word)).collect();
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        check(dialect, Kind::Write, Scope::None, &texts);
    }
}

const EXPRESSIONS: &[&str] = &[
    "select {}(1)",
    "select a, {}(1) from t",
    "select distinct {}(1)",
    "select 2 * {}(1)",
    "select a from t where b and not {}(1)",
    "select a from t where b like {}(1)",
    "select case when a then {}(1) end",
    "select a from t group by ({}(1))",
    "select a from t group by a order by a, {}(1)",
    "select a from t order by {}(1)",
];

#[test]
fn a_function_named_like_syntax_is_a_call() {
    let postgres = "binary by columns conflict cube double escape ilike index join json_value key
        like match materialized nvarchar over overlaps path rollup set sets varbinary varying zone";
    check_calls(Postgres, postgres, EXPRESSIONS);
    let own =
        ["select * from {}(1)", "select a at time zone {}(1)", "select distinct on (a) {}(1)"];
    check_calls(Postgres, postgres, &own);
    let mysql = "against any_value columns json_table lateral of regexp_like string_agg value";
    check_calls(MySql, mysql, EXPRESSIONS);
    let sqlite = "any by greatest left match materialized offset over reverse some varchar with";
    check_calls(Sqlite, sqlite, EXPRESSIONS);
    check_calls(
        MsSql,
        "apply ceil cube limit offset path raw rollup root sets ties using varchar zone",
        &[
            "select * from {}(1)",
            "select * from t, {}(1)",
            "select * from t cross apply {}(1)",
            "select * from ({}(1) a join u on 1 = 1)",
        ],
    );
}

#[test]
fn the_same_words_read_where_they_are_syntax() {
    let reads = |dialect, texts| check(dialect, Kind::Read, Scope::None, texts);
    reads(
        Postgres,
        &[
            "select a from t group by rollup (a), b, cube (c)",
            "select a from t group by distinct grouping sets (rollup (a), cube (b), ())",
            "select a at time zone ('utc'), b::character varying(9) from t order by (a)",
            "select sum(a) over (partition by (b)) from t group by (a)",
            "select 1 from t join (select 1) u on a not like ('x') escape ('!') left join (table v) v on b[1] ilike ($1)",
            "with c as not materialized (select (a, b) overlaps (c, d)) table c",
        ],
    );
    reads(
        MySql,
        &[
            "select 1 from t use index (i) where match (a) against ('x') and 1 member of (b)",
            "select * from t, json_table(a, '$' columns (b int path '$')) j, lateral (select 1) l",
        ],
    );
    reads(
        Sqlite,
        &["select cast(a as varchar(9)) from t where t match ('x') limit (1) offset (2)"],
    );
    reads(
        MsSql,
        &[
            "select top 1 with ties (a) from t cross apply (select 1 b) u order by a offset (1) rows",
            "select convert(varchar(9), a) from t group by rollup (a) for xml path('r'), root('x')",
        ],
    );
}
