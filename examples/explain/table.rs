//! The answer for people.

use std::time::Duration;

use tower_db_retry::sql::{Kind, Scope};
use tower_db_retry::{Effect, Failure, Rule, Rules, Stop};

use super::question::{Question, waits};

const WAITS_SHOWN: u32 = 6;

pub fn render(question: &Question<'_>) -> String {
    let sections = [
        ("Statement rules", statement_rules(question.settings.rules())),
        ("Login rules", login_rules(question)),
        ("What would happen", outcome(question)),
    ];
    sections.map(|(title, body)| format!("{title}\n{body}")).join("\n")
}

fn statement_rules(rules: &Rules) -> String {
    let built_in = columns(&[
        ["Errors", "Retries", "Waits"],
        ["deadlock, serialization, lock_timeout", "100", "random, under 2ms doubling to 50ms"],
        ["connection, failover, throttled", "30", "random, under 20ms doubling to 2s"],
    ]);
    if only_built_in(rules) {
        return format!(
            "  None are written, so the built-in ones apply, for up to 30s:\n{built_in}"
        );
    }
    if *rules == Rules::none() {
        return "  Turned off: nothing is retried.\n".into();
    }
    let mut rows = vec![["#", "Errors", "Statements", "Retries", "Waits"].map(String::from)];
    rows.extend(rules.iter().zip(1..).map(|(rule, number)| rule_row(rule, number)));
    let note = if rows.len() > 2 { "  Where several match, the last one wins.\n" } else { "" };
    let mut table = columns(&rows) + note;
    for (rule, number) in rules.iter().zip(1..) {
        if let Some(warning) = rule.warning() {
            table += &format!("  Rule {number}: {warning}.\n");
        }
    }
    if rules.keeps_built_in() {
        format!("{table}  Where none matches, the built-in ones apply, for up to 30s:\n{built_in}")
    } else {
        table
    }
}

fn only_built_in(rules: &Rules) -> bool {
    rules.keeps_built_in() && rules.iter().len() == 0
}

fn rule_row(rule: &Rule, number: usize) -> [String; 5] {
    let text = rule.to_string();
    let mut sections = text.split(':');
    let errors = sections.next().unwrap_or_default().replace(',', ", ");
    let jitter = if sections.next().is_some_and(|timing| timing.contains("jitter")) {
        ", with jitter"
    } else {
        ""
    };
    let statements = sections.next().unwrap_or("any").replace(',', ", ");
    let schedule = schedule(waits(rule), rule.retries()) + jitter;
    [number.to_string(), errors, statements, rule.retries().to_string(), schedule]
}

fn login_rules(question: &Question<'_>) -> String {
    let rules = question.settings.connect_rules();
    let list = rules.to_string().replace(',', ", ");
    let errors = match list.strip_prefix('+') {
        Some(added) => format!("the built-in list, and {added}"),
        None if list.is_empty() => "the built-in list".into(),
        None => list,
    };
    let waits = schedule(rules.waits(0), rules.retries());
    let limit = rules.login_timeout().map_or_else(|| "none".into(), length);
    columns(&[
        ["Errors", "Retries", "Waits", "Time limit"],
        [&errors, &rules.retries().to_string(), &waits, &limit],
    ])
}

fn outcome(question: &Question<'_>) -> String {
    let mut rows = vec![["SQL", &statement(question)].map(String::from)];
    let Some((failure, verdict)) = question.failure.zip(question.verdict()) else {
        return columns(&rows) + "  Name an error with --code to see whether it is retried.\n";
    };
    let effect = match failure.effect {
        Effect::Unknown => "the work may have been applied",
        _ => "the server undid the statement",
    };
    let verdict = match verdict {
        Ok(_) => format!("retried {}", by_which_rule(question)),
        Err(stop) => format!("not retried ({stop}): {}", why_not(question, failure, stop)),
    };
    let login = if question.connect_retried() { "retried" } else { "not retried" };
    rows.extend([
        ["Error".into(), format!("{failure}; {effect}")],
        ["Verdict".into(), verdict],
        ["At login".into(), login.into()],
    ]);
    columns(&rows)
}

fn statement(question: &Question<'_>) -> String {
    let Some(summary) = question.summary() else {
        return "none given, so it counts as opaque; give it with --sql".into();
    };
    let keyword = question.keyword().map(|word| word.to_uppercase() + ": ").unwrap_or_default();
    let kind = match summary.kind {
        Kind::Read => "a plain read",
        Kind::Write => "a single write",
        Kind::Opaque => "opaque, so an error may leave part of it applied",
    };
    let scope = match summary.scope() {
        Scope::None => "",
        Scope::Opens => "; it may leave a transaction open",
        Scope::Closes => "; it ends a transaction",
    };
    format!("{keyword}{kind}{scope}")
}

fn by_which_rule(question: &Question<'_>) -> String {
    match question.rule() {
        Some(rule) => format!("by `{rule}`; waits: {}", schedule(waits(rule), rule.retries())),
        None => "by the built-in rules".into(),
    }
}

fn why_not(question: &Question<'_>, failure: Failure, stop: Stop) -> &'static str {
    match stop {
        Stop::OpenTransaction => "it belongs to a transaction, and only the whole one may rerun",
        Stop::MayBeApplied if failure.effect == Effect::Unknown => {
            "a repeat could apply it twice; declare it idempotent if that is harmless"
        }
        Stop::MayBeApplied => "its earlier steps may be stored; declare it atomic if none can be",
        Stop::NoRule if only_built_in(question.settings.rules()) => {
            "the built-in rules cover only conflicts and outages"
        }
        Stop::NoRule => "none matches both this error and this statement",
        Stop::RetriesUsedUp => "the rule that matches allows none",
        _ => "no rule overrides this",
    }
}

fn schedule(waits: impl Iterator<Item = Duration>, retries: u32) -> String {
    let mut shown: Vec<String> = waits.take(WAITS_SHOWN as usize).map(length).collect();
    if retries > WAITS_SHOWN {
        shown.push(format!("and {} more", retries - WAITS_SHOWN));
    }
    if shown.is_empty() { "-".into() } else { shown.join(", ") }
}

fn length(wait: Duration) -> String {
    if wait.is_zero() { "0s".into() } else { format!("{wait:?}") }
}

fn columns<const N: usize>(rows: &[[impl AsRef<str>; N]]) -> String {
    /// One long list of codes should not push every other row aside.
    const WIDEST: usize = 60;
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].as_ref().len().min(WIDEST)).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            text += &format!("  {:width$}", cell.as_ref());
        }
        text.truncate(text.trim_end().len());
        text.push('\n');
    }
    text
}
