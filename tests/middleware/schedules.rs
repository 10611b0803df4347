//! How often, and how far apart: written rules, the built-in ones, the hook and live rules.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use tower::ServiceExt;
use tower_db_retry::Stop::*;
use tower_db_retry::{
    Code, Failure, LiveSettings, RetryEvent, RetryLayer, RetryPolicy, Rules, Settings,
};

use crate::support::*;

async fn gaps(driver: &Driver, failure: Failure) -> Vec<u128> {
    let mock = Mock::always(failure);
    driver.over(mock.clone()).oneshot(read()).await.unwrap_err();
    mock.gaps()
}

#[tokio::test(start_paused = true)]
async fn written_rules_run_their_exact_schedule_and_do_not_sleep_after_it() {
    for (rules, expected) in [
        ("1205:3", &[0, 2000, 4000][..]),
        ("1205:3,5+5", &[5000, 10_000, 15_000]),
        ("1205,1222:3,2*2:select,update", &[2000, 4000, 8000]),
        ("deadlock:3,1s+500ms", &[1000, 1500, 2000]),
        ("1205:2,100", &[100_000, 102_000]),
        ("1205:5;1205:1,7ms", &[7]),
        ("1205:0", &[]),
    ] {
        for driver in both!(rules) {
            let began = tokio::time::Instant::now();
            assert_eq!(gaps(&driver, mssql(1205)).await, expected, "{rules}");
            assert_eq!(began.elapsed().as_millis(), expected.iter().sum());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_count_runs_across_the_rules_that_a_call_meets() {
    for driver in both!("1205:3,10ms+10ms;1222:3,100ms+100ms") {
        let mock = Mock::new([1205, 1222, 1205, 1222].map(mssql));
        assert_eq!(failure(driver.over(mock.clone()).oneshot(write()).await), mssql(1222));
        assert_eq!(mock.gaps(), [10, 200, 30]);
    }
}

#[tokio::test(start_paused = true)]
async fn default_keeps_the_built_in_rules_for_what_no_written_one_matches() {
    for driver in both!("default;deadlock:2,1s+1s;lock_timeout:0") {
        let mock = Mock::new([REFUSED, REFUSED, REFUSED, DEADLOCK, DEADLOCK, DEADLOCK]);
        assert_eq!(failure(driver.over(mock.clone()).oneshot(write()).await), DEADLOCK);
        assert_eq!(mock.gaps()[3..], [1000, 2000]);
        assert_eq!(driver.fail(write(), mssql(1222)).await, stopped(1, RetriesUsedUp));
        assert_eq!(driver.fail(write(), LOST).await, stopped(1, MayBeApplied));
    }
    for driver in both!("deadlock:2,1s+1s") {
        assert_eq!(driver.fail(write(), REFUSED).await, stopped(1, NoRule));
    }
}

#[tokio::test(start_paused = true)]
async fn conflicts_get_a_hundred_quick_jittered_retries_by_default() {
    for driver in both!("") {
        let waits = gaps(&driver, DEADLOCK).await;
        assert_eq!(waits.len(), 100);
        assert!(waits.iter().zip([2, 4, 8, 16, 32]).all(|(&wait, most)| wait <= most));
        assert!((40..=50).contains(waits.iter().max().unwrap()), "{waits:?}");
        assert!(waits[10..].iter().any(|&wait| wait < 20), "{waits:?}");
        assert_ne!(waits, gaps(&driver, DEADLOCK).await);
    }
}

#[tokio::test(start_paused = true)]
async fn outages_get_at_most_thirty_slower_retries_by_default() {
    for driver in both!("") {
        let waits = gaps(&driver, REFUSED).await;
        assert!((20..=30).contains(&waits.len()), "{waits:?}");
        assert!(waits.iter().zip([20, 40, 80, 160]).all(|(&wait, most)| wait <= most));
        assert!((1000..=2000).contains(waits.iter().max().unwrap()), "{waits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_built_in_rules_stop_thirty_seconds_after_the_first_failure() {
    for driver in both!("", deadline(ms(3_600_000))) {
        let slow = Reply::after(7000, DEADLOCK);
        assert_eq!(driver.fail(write(), slow).await, stopped(6, Deadline));
    }
}

#[tokio::test(start_paused = true)]
async fn the_built_in_rules_count_conflicts_and_outages_apart() {
    for driver in both!("") {
        let mock = Mock::new([&[REFUSED; 3][..], &[DEADLOCK; 100], &[REFUSED; 3]].concat());
        driver.over(mock.clone()).oneshot(write()).await.unwrap();
        assert!(mock.gaps()[103] <= 160, "the fourth wait for an outage");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_asks_for_ten_seconds_gets_them_unless_a_rule_is_written() {
    for driver in both!("") {
        let waits = gaps(&driver, mssql(40501)).await;
        assert!(matches!(waits[..], [10_000..=10_020, 10_000..=10_040]), "{waits:?}");
    }
    for driver in both!("40501:1,1s") {
        assert_eq!(gaps(&driver, mssql(40501)).await, [1000]);
    }
}

#[tokio::test(start_paused = true)]
async fn waits_and_deadlines_too_long_for_the_clock_do_not_panic() {
    let conflict = Failure::from(Code::postgres("40001"));
    for driver in both!("40001:200,1*2", deadline(std::time::Duration::MAX)) {
        let mock = Mock::always(conflict);
        let call = driver.over(mock.clone()).oneshot(write());
        tokio::time::timeout(ms(1_000_000), call).await.unwrap_err();
        assert_eq!(mock.calls(), 10);
    }
    for driver in both!("40001:200,1*1000000000000000000000") {
        let mock = Mock::always(conflict);
        let call = driver.over(mock.clone()).oneshot(write());
        tokio::time::timeout(ms(1_000_000), call).await.unwrap_err();
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_huge_count_with_no_wait_yields_and_keeps_a_bounded_history() {
    let hook = |event: &RetryEvent<'_>| {
        assert_eq!(event.failures.len(), event.retry.min(256) as usize);
        if event.retry < 300 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    for driver in both!("deadlock:4294967295,0s", on_retry(hook)) {
        let mock = Mock::always(DEADLOCK);
        let mut call = driver.over(mock.clone()).oneshot(write());
        assert!(futures::FutureExt::now_or_never(&mut call).is_none());
        assert_eq!(mock.calls(), 1);
        assert_eq!((failure(call.await), mock.gaps()), (DEADLOCK, vec![0; 299]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_sees_each_retry_and_can_cancel_it() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let hook = || {
        let seen = seen.clone();
        move |event: &RetryEvent<'_>| {
            let entry = (event.retry, event.wait, event.failure, event.failures.to_vec());
            seen.lock().unwrap().push(entry);
            if event.retry == 1 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        }
    };
    for driver in both!("deadlock,connection:5,10ms*2", on_retry(hook())) {
        assert_eq!(driver.fail(write(), LOST).await, stopped(1, MayBeApplied));
        let (log, mock) = (Log::start(), Mock::new([DEADLOCK, REFUSED]));
        assert_eq!(failure(driver.over(mock.clone()).oneshot(write()).await), REFUSED);
        assert_eq!((mock.calls(), log.last("stop")), stopped(2, Cancelled));
        assert_eq!(
            std::mem::take(&mut *seen.lock().unwrap()),
            [(1, ms(10), DEADLOCK, vec![DEADLOCK]), (2, ms(20), REFUSED, vec![DEADLOCK, REFUSED])]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_keeps_its_rules_and_the_next_gets_the_new_ones() {
    let settings = |text: &str| Settings::from(text.parse::<Rules>().unwrap());
    let live = LiveSettings::new(Settings::default());
    let drivers = [
        Driver::Ours(RetryLayer::live(live.clone())),
        Driver::Towers(RetryPolicy::live(live.clone())),
    ];
    for driver in drivers {
        live.set(settings("deadlock:2,10ms"));
        let mock = Mock::always(Reply::after(5, DEADLOCK));
        let service = driver.over(mock.clone());
        let call = tokio::spawn(service.clone().oneshot(write()));
        pass(1).await;
        live.set(settings("deadlock:1,70ms"));
        call.await.unwrap().unwrap_err();
        service.oneshot(write()).await.unwrap_err();
        assert_eq!(mock.gaps(), [15, 15, 5, 75]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_built_in_rules_respect_nowait_and_a_written_rule_overrides_it() {
    let busy = tower_db_retry::Failure::from(tower_db_retry::Code::postgres("55P03"));
    for (rules, sql, failure, calls) in [
        ("", "select * from jobs for update nowait", busy, 1),
        ("", "select * from jobs for update", busy, 2),
        ("", "select 'nowait' from jobs for update", busy, 2),
        ("", "select * from jobs for update nowait", DEADLOCK, 2),
        ("lock_timeout:1", "select * from jobs for update nowait", busy, 2),
    ] {
        for driver in both!(rules) {
            let (stored, own) = (Mock::new([failure]), Mock::new([failure]));
            driver.over(stored.clone()).oneshot(pg(sql)).await.ok();
            let query = Query(tower_db_retry::Dialect::Postgres, Some(sql));
            driver.over(own.clone()).oneshot(query).await.ok();
            assert_eq!((stored.calls(), own.calls()), (calls, calls), "{rules:?} {sql}");
        }
    }
}
