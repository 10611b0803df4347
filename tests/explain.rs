//! The `explain` example, through the entry that its `main` calls.

#[path = "../examples/explain/cli.rs"]
mod cli;
#[path = "../examples/explain/json.rs"]
mod json;
#[path = "../examples/explain/question.rs"]
mod question;
#[path = "../examples/explain/table.rs"]
mod table;

use std::io::{self, Write};

use serde_json::{Value, json};

fn explain(args: &[&str]) -> (u8, String, String) {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let args = ["explain"].iter().chain(args).map(Into::into);
    let status = cli::run(args, &mut stdout, &mut stderr);
    (status, String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn printed(args: &[&str]) -> String {
    let (status, stdout, stderr) = explain(args);
    assert_eq!((status, stderr.as_str()), (0, ""), "{args:?}");
    stdout
}

fn answer(args: &[&str]) -> Value {
    serde_json::from_str(&printed(&[args, &["--json"]].concat())).unwrap()
}

fn refusal(args: &[&str]) -> String {
    let (status, stdout, stderr) = explain(args);
    assert_eq!((status, stdout.as_str()), (2, ""), "{args:?}");
    assert!(stderr.starts_with("explain: "), "{stderr}");
    stderr
}

fn options(case: &Value) -> Vec<&str> {
    ["--exec", "--conn", "--url", "--dialect", "--code", "--sql"]
        .into_iter()
        .filter_map(|option| Some([option, case[&option[2..]].as_str()?]))
        .flatten()
        .collect()
}

fn cases(text: &str) -> Vec<Value> {
    let cases: Vec<Value> = serde_json::from_str(text).unwrap();
    assert!(!cases.is_empty());
    cases
}

#[test]
fn every_rule_case_gives_its_recorded_answer() {
    for case in cases(include_str!("cases/rules.json")) {
        if case["error"] == true {
            refusal(&options(&case));
            continue;
        }
        for check in case["checks"].as_array().unwrap() {
            let args = [options(&case), options(check)].concat();
            let answer = answer(&args);
            for field in ["waits_ms", "would_retry", "connect_retried"] {
                if let Some(expected) = check.get(field) {
                    assert_eq!(&answer[field], expected, "{field} of {args:?}");
                }
            }
            let says_retried = printed(&args).contains("Verdict   retried");
            assert_eq!(answer["would_retry"], says_retried, "{args:?}");
        }
    }
}

#[test]
fn every_sql_case_gets_its_label() {
    for case in cases(include_str!("cases/sql.json")) {
        let answer = answer(&options(&case));
        for field in ["kind", "scope"].into_iter().filter(|field| case.get(field).is_some()) {
            assert_eq!(answer["sql"][field], case[field], "{case}");
        }
    }
}

#[test]
fn values_may_follow_an_equals_sign_or_start_with_a_hyphen() {
    let expected = json!({
        "waits_ms": [2000, 4000], "would_retry": true, "connect_retried": false,
        "sql": {"keyword": "select", "kind": "read", "scope": "none"},
    });
    let sql = "-- report\nSELECT 1";
    assert_eq!(answer(&["--exec", "-2:2,2*2", "--code", "-2", "--sql", sql]), expected);
    let joined = ["--exec=-2:2,2*2", "--code=-2", &format!("--sql={sql}"), "--dialect=MSSQL"];
    assert_eq!(answer(&joined), expected);
}

#[test]
fn options_win_over_the_url_and_the_url_over_the_file_property_by_property() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "retryExec=1205:1,1\nretryConn=1205").unwrap();
    let file = ["--code", "1205", "--file", file.path().to_str().unwrap()];
    let ask = |more: &[&str]| {
        let answer = answer(&[&file, more].concat());
        json!([answer["waits_ms"][0], answer["connect_retried"]])
    };
    let url = "jdbc:sqlserver://db;retryExec={1205:1,2}";
    assert_eq!(ask(&[]), json!([1000, true]));
    assert_eq!(ask(&["--url", url]), json!([2000, true]));
    assert_eq!(ask(&["--url", url, "--exec", "1205:1,3"]), json!([3000, true]));
    assert_eq!(ask(&["--url", url, "--conn", "64"]), json!([2000, false]));
    assert_eq!(ask(&["--url", "jdbc:sqlserver://db;connectRetryCount=0"]), json!([1000, false]));
}

#[test]
fn waits_leave_out_jitter_keep_fractions_and_stop_at_a_hundred() {
    let waits = |rules| answer(&["--exec", rules, "--code", "1205"])["waits_ms"].clone();
    assert_eq!(waits("1205:3,1ms*1.5 jitter"), json!([1, 1.5, 2.25]));
    let huge = waits("1205:4294967295,1*2");
    assert_eq!((huge.as_array().unwrap().len(), &huge[99]), (100, &json!(u64::MAX)));
    assert!(printed(&["--exec", "1205:4294967295,1*2"]).contains("and 4294967289 more"));
}

#[test]
fn bad_input_names_its_cause() {
    for (args, cause) in [
        (&["--code", "40P01"][..], "SQL Server error number"),
        (&["--dialect", "postgres", "--code", "1205"], "SQLSTATE"),
        (&["--dialect", "mysql", "--code", "70000"], "MySQL error number"),
        (&["--dialect", "sqlite", "--code", ""], "SQLite result code"),
        (&["--dialect", "oracle"], "--dialect"),
        (&["--exec", "deadlok:3"], "did you mean `deadlock`"),
        (&["--exce", "1205:3"], "unknown option --exce"),
        (&["--code"], "needs a value"),
        (&["--code=1", "--code=2"], "twice"),
    ] {
        assert!(refusal(args).contains(cause), "{}", refusal(args));
    }
}

#[test]
fn a_password_is_never_echoed_wherever_it_is_put() {
    let url = "jdbc:sqlserver://db;retryExec={1205:x};password=hunter2";
    for args in [&[url][..], &["--url", "Server=db;", "Password=hunter2"]] {
        assert!(!refusal(args).contains("hunter2"));
    }
    for option in ["--url", "--exec", "--conn", "--code", "--dialect", "--ulr", "--json"] {
        assert!(!refusal(&[&format!("{option}={url}")]).contains("hunter2"), "{option}");
    }
    assert!(!printed(&["--url", "postgres://app:hunter2@db/shop"]).contains("hunter2"));
}

#[test]
fn the_table_shows_the_rules_and_says_why() {
    let table =
        printed(&["--exec", "1205,1222:3,2*2:select,exec", "--code", "1205", "--sql", "exec p"]);
    assert!(table.contains("1  1205, 1222  select, exec  3        2s, 4s, 8s"), "{table}");
    assert!(table.contains("not retried (may be applied): its earlier steps"), "{table}");
    assert!(printed(&[]).contains("built-in"));
    assert!(printed(&["--help"]).contains("--dialect"));
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let (reader, mut writer) = io::pipe().unwrap();
    drop(reader);
    let mut stderr = Vec::new();
    assert_eq!(cli::run(["explain".into()], &mut writer, &mut stderr), 0);
    assert_eq!(stderr, b"");
}

#[test]
fn a_long_bare_wait_on_a_conflict_is_pointed_out() {
    let text = printed(&["--exec", "2714:3,100;serialization:3,100"]);
    assert!(text.contains("Rule 2: `100` means 100 seconds") && text.contains("`100ms`"), "{text}");
    assert!(!text.contains("Rule 1"), "{text}");
}
