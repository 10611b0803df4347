//! The parts of the policies that only `Db` reaches.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::call::CallState;
use super::decide::Facts;
use super::{ConnectPolicy, LoginPlan, RetryHooks, Verdict};
use crate::budget::RetryBudget;
use crate::config::Config;
use crate::dialect::Dialect;
use crate::failure::{Code, Effect, Failure, Observed, Reason, Stop};
use crate::rules::{ConnectRules, Rules};
use crate::sql::Kind;
use crate::telemetry::Labels;

const DEADLOCK: Failure = Failure::new(Reason::Deadlock, Effect::Undone);
const REFUSED: Failure = Failure::new(Reason::Connection, Effect::NotSent);

fn fail(call: &mut CallState, config: &Config, facts: &Facts, queued: bool) -> Verdict {
    let observed = Observed { queued, ..Observed::default() };
    let rule = call.match_rule(config, facts.failure.unwrap(), None, &observed);
    call.conclude(config, facts, rule, Labels::LOGIN)
}

fn rules(text: &str) -> Rules {
    text.parse().unwrap()
}

#[test]
fn the_inner_setting_wins_and_the_outer_fills_in() {
    let outer = Config {
        deadline: Some(Duration::from_secs(9)),
        on_retry: Some(Arc::new(|_| ControlFlow::Continue(()))),
        budget: Some(Arc::new(RetryBudget::new(0.0, 0))),
        ..Config::live(rules("1:1").into())
    };
    let in_force = |inner: Config| {
        let config = inner.inside(&outer);
        assert!(config.on_retry.is_some() && !config.budget.as_ref().unwrap().withdraw());
        let rules = CallState::start(&config).settings(&config).unwrap().rules().clone();
        (rules, config.deadline.unwrap().as_secs())
    };
    let hurried = Config { deadline: Some(Duration::from_secs(1)), ..Config::default() };
    assert_eq!(in_force(hurried), (rules("1:1"), 1));
    assert_eq!(in_force(Config::fixed(rules("2:1"))), (rules("2:1"), 9));
    assert_eq!(in_force(Config::live(rules("3:1").into())), (rules("3:1"), 9));
}

#[test]
fn an_inner_hook_and_budget_replace_the_outer() {
    let with = |per_second, answer| Config {
        on_retry: Some(Arc::new(move |_| answer)),
        budget: Some(Arc::new(RetryBudget::new(0.0, per_second))),
        ..Config::default()
    };
    let config = with(1, ControlFlow::Break(())).inside(&with(0, ControlFlow::Continue(())));
    let mut call = CallState::default();
    fail(&mut call, &config, &Facts::new(Some(REFUSED), Kind::Write), false);
    assert_eq!(call.report().stop, Some(Stop::Cancelled));
}

#[test]
fn a_veto_from_either_side_stands() {
    let forbid = |word: &'static str| Config {
        predicates: vec![Arc::new(move |sql, _| sql != word)],
        ..Config::default()
    };
    let config = forbid("inner").inside(&forbid("outer"));
    let allowed =
        ["inner", "outer", "other"].map(|sql| config.authorizes(Some(sql), Dialect::MySql));
    assert_eq!(allowed, [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_sleeps_only_after_ten_reruns() {
    let (config, mut call) = (Config::default(), CallState::default());
    let facts = Facts::new(Some(DEADLOCK), Kind::Write);
    let sleeps = (0..12).map(|_| {
        let verdict = fail(&mut call, &config, &facts, true);
        !verdict.retry.unwrap().duration.is_zero()
    });
    assert!(sleeps.eq((0..12).map(|retry| retry >= 10)));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_wrote_elsewhere_is_not_rerun() {
    let (config, mut call) = (Config::default(), CallState::default());
    let facts = Facts { wrote_elsewhere: true, ..Facts::new(Some(DEADLOCK), Kind::Write) };
    assert!(fail(&mut call, &config, &facts, false).retry.is_none());
    assert_eq!(call.report().stop, Some(Stop::WroteElsewhere));
}

/// How many retries a pool's login gets if each fails after a second, with a limit of 5.5 s.
async fn retries_riding_out(rules: ConnectRules, failure: Failure) -> usize {
    let plan = LoginPlan::choose(&rules, Some(Duration::from_millis(5500)));
    let mut policy = ConnectPolicy::new(rules).with_plan(plan).for_call();
    for retries in 0..100 {
        tokio::time::advance(Duration::from_secs(1)).await;
        if policy.failed(&mut (), &failure, false).retry.is_none() {
            return retries;
        }
    }
    panic!("the logins never ended");
}

#[tokio::test(start_paused = true)]
async fn a_pool_rides_out_an_outage_unless_the_rules_say_otherwise() {
    let (default, list) = (ConnectRules::default, |text: &str| text.parse().unwrap());
    let mssql = |number| Failure::from(Code::mssql(number));
    for (rules, failure, retries) in [
        (default(), REFUSED, 5),
        // Not on the JDBC driver's list: a failover, and a timeout.
        (default(), mssql(983), 5),
        (default(), mssql(-2), 5),
        (default(), mssql(18456), 0),
        (list("18456"), mssql(18456), 2),
        (list("18456"), REFUSED, 0),
        (default().with_login_timeout(Duration::from_millis(2500)), REFUSED, 2),
        (default().with_retry_count(2), REFUSED, 2),
    ] {
        assert_eq!(
            retries_riding_out(rules.clone(), failure).await,
            retries,
            "{rules:?} {failure}"
        );
    }
}
