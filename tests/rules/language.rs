use std::time::Duration;

use tower_db_retry::{Backoff, Code, ConnectRules, Effect, Failure, Reason, Rule, Rules};

use crate::{ms, rules, waits_ms};

fn fires(text: &str, code: Code) -> bool {
    rules(text).find(&code.into(), None).is_some()
}

fn error(text: &str) -> String {
    text.parse::<Rules>().unwrap_err().to_string()
}

#[test]
fn none_is_written_and_blank_is_not() {
    assert_eq!(rules(" {;} "), Rules::default());
    assert!(!Rules::none().keeps_built_in());
    assert_eq!(rules("{NONE}"), Rules::none());
    assert_eq!(rules(&Rules::none().with_jitter().to_string()), Rules::none());
    assert!("none;1205:3".parse::<Rules>().is_err());
}

#[test]
fn five_characters_match_a_number_or_a_sqlstate() {
    assert!(fires("40001:1", Code::mysql(1213, "40001")));
    assert!(fires("40001:1", Code::mssql(40001)));
    assert!(fires("01205:1", Code::mssql(1205)));
    assert!(fires("hy000:1", Code::mysql(1205, "HY000")));
    assert!(!fires("8006:1", Code::postgres("08006")));
    assert!(!fires("40P01:1", Code::postgres("40001")));
}

#[test]
fn only_a_sqlite_primary_code_covers_other_codes() {
    assert!(fires("5:1", Code::sqlite(517)));
    assert!(!fires("517:1", Code::sqlite(5)));
    assert!(!fires("261:1", Code::sqlite(517)));
    assert!(!fires("5:1", Code::mssql(517)));
}

#[test]
fn a_request_without_sql_matches_only_unfiltered_rules() {
    let rules = rules("deadlock:1;deadlock:2:select");
    let deadlock = Failure::new(Reason::Deadlock, Effect::Undone);
    let retries = |keyword| rules.find(&deadlock, keyword).unwrap().retries();
    assert_eq!([None, Some("SeLeCt"), Some("sel")].map(retries), [1, 2, 1]);
}

#[test]
fn no_rule_names_an_ordinary_error_or_a_lost_commit_by_reason() {
    assert!("other:1".parse::<Rules>().is_err());
    assert!("commit_unknown:1".parse::<Rules>().is_err());
    let rule = Rule::new(1, Backoff::fixed(ms(1))).on_reasons([Reason::Other]);
    assert_eq!(Rules::from(rule).find(&Code::postgres("23505").into(), None), None);
}

#[test]
fn rules_built_in_code_refuse_what_text_would() {
    let rule = || Rule::new(1, Backoff::fixed(ms(1)));
    assert!(rule().on_sqlstates(["40P1"]).is_err());
    assert!(rule().only_keywords(["insert into"]).is_err());
    assert!(rule().only_keywords([""; 0]).is_err());
}

#[test]
fn timing_extensions_give_their_waits() {
    for (timing, waits) in [
        ("3,10 MS * 2 cap 25ms", [10, 20, 25]),
        ("3,5ms+0", [5, 5, 5]),
        ("3,0+5ms", [0, 5, 10]),
        ("3,.1+0.1", [100, 200, 300]),
        ("3,2s", [2000, 2000, 2000]),
        ("3,1*0", [1000, 0, 0]),
    ] {
        assert_eq!(waits_ms(rules(&format!("1:{timing}")).iter().next().unwrap()), waits);
    }
    for timing in ["3,5+5ms", "3,1 cap", "3,1 cap 1 cap 2", "3,1 jitter 5-1", "3,1.2.3", "3,5m"] {
        assert!(format!("1:{timing}").parse::<Rules>().is_err(), "{timing}");
    }
}

#[test]
fn huge_counts_and_waits_saturate() {
    for (text, retries) in [("40001:200,1*2", 200), ("40001:4294967295,1*2", u32::MAX)] {
        let rules = rules(text);
        let rule = rules.iter().next().unwrap();
        assert_eq!(rule.retries(), retries);
        assert!(rule.backoff().waits(0).take(2000).is_sorted());
        assert_eq!(rule.backoff().waits(0).nth(199), Some(Duration::MAX));
    }
    assert!("40001:4294967296".parse::<Rules>().is_err());
}

#[test]
fn an_error_points_at_the_token_and_suggests_the_near_miss() {
    let error = error("1205:3;deadlok:3");
    assert!(error.contains("did you mean `deadlock`? (R_invalidParameterNumber)"), "{error}");
    assert!(error.ends_with("\n  1205:3;deadlok:3\n         ^^^^^^^"), "{error}");
}

#[test]
fn an_error_carries_the_jdbc_key() {
    let key = |text: &str| text.parse::<Rules>().unwrap_err().jdbc_key();
    assert_eq!(key("1205:3:select:x"), Some("R_InvalidRuleFormat"));
    assert_eq!(key("1205:3,1,2"), Some("R_invalidParameterNumber"));
}

#[test]
fn an_error_in_long_text_stays_short() {
    let padding = "1205:3;".repeat(10_000);
    assert!(error(&format!("{padding}{}:3;{padding}", "é".repeat(10_000))).chars().count() < 500);
    assert!(error(&" ".repeat((1 << 20) + 1)).contains("1 MiB"));
}

#[test]
fn the_built_in_connect_list_goes_by_reason_outside_sql_server() {
    let refused = Failure::new(Reason::Connection, Effect::NotSent);
    let built_in = ConnectRules::default();
    assert!(built_in.matches(&refused));
    assert!(built_in.matches(&Failure::new(Reason::Timeout, Effect::NotSent)));
    assert!(built_in.matches(&Code::postgres("53300").into()));
    assert!(!built_in.matches(&Code::postgres("28P01").into()));
    assert!(!built_in.matches(&Code::mysql(4060, "").into()));
    assert!(!built_in.matches(&Code::mssql(10060).into()));
    for replaced in ["4060", "none"] {
        assert!(!replaced.parse::<ConnectRules>().unwrap().matches(&refused));
    }
}

#[test]
fn default_comes_first_and_reads_back() {
    for (text, shown) in
        [(" Default ", "default"), ("{DEFAULT};{1205:1,5ms}", "default;1205:1,5ms")]
    {
        assert_eq!((rules(text).to_string(), rules(text)), (shown.to_owned(), rules(shown)));
        // It is written, so it wins over a file's rules.
        assert!(rules(text).keeps_built_in() && rules(text) != Rules::default());
    }
    let error = "1205:1;default".parse::<Rules>().unwrap_err().to_string();
    assert!(error.contains("only as the first rule"), "{error}");
}

#[cfg(feature = "serde")]
#[test]
fn rules_are_strings_to_serde() {
    assert_eq!(serde_json::to_string(&rules("1205:3,5ms")).unwrap(), r#""1205:3,5ms""#);
    let (exec, conn): (Rules, ConnectRules) = serde_json::from_str(r#"["1205:3", "+64"]"#).unwrap();
    assert_eq!((exec, conn.to_string().as_str()), (rules("1205:3"), "+64"));
    let error = serde_json::from_str::<Rules>(r#""deadlok:3""#).unwrap_err();
    assert!(error.to_string().contains("did you mean"));
}
