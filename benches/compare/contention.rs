//! Transfers that conflict, beside backon at its best setting for each figure.

use std::time::Duration;

use futures::FutureExt;
use sqlx::Postgres;

use crate::database::Database;
use crate::measure::Sample;
use crate::peer::Setting;
use crate::report::{Report, Rounds};
use crate::transfers::{Transfers, Variant, is_hot};
use crate::tuning::seconds;

/// A short turn for each of the peer's settings.
struct Sweep(Vec<(Setting, Sample)>);

impl Sweep {
    async fn run<DB: Database>(load: Transfers, settings: &[Setting], window: Duration) -> Self {
        let mut swept = Vec::new();
        for &setting in settings {
            // A setting with no rival needs no trial.
            let sample = match settings.len() {
                1 => Sample::default(),
                _ => load.turn::<DB>(Some(setting), window).await,
            };
            swept.push((setting, sample));
        }
        Self(swept)
    }

    fn least(&self, cost: impl Fn(&Sample) -> f64) -> Setting {
        self.0.iter().min_by(|a, b| cost(&a.1).total_cmp(&cost(&b.1))).unwrap().0
    }

    fn for_goodput(&self) -> Setting {
        self.least(|sample| -sample.rate())
    }

    /// Giving up is not a way to be quick.
    fn for_p99(&self) -> Setting {
        self.least(|sample| match (sample.successes(), sample.gave_up) {
            (1.., 0) => sample.latency_ms(0.99),
            _ => f64::INFINITY,
        })
    }
}

async fn best_for_goodput(load: Transfers, settings: &[Setting], window: Duration) -> Setting {
    Sweep::run::<Postgres>(load, settings, window).await.for_goodput()
}

/// Reports our goodput beside that of the peer's best, and returns both.
async fn report_goodput(
    report: &Report,
    key: &str,
    load: Transfers,
    trial: Duration,
    window: Duration,
) -> [f64; 2] {
    let best = best_for_goodput(load, &Setting::candidates(), trial).await;
    let side = |peer| load.turn::<Postgres>(peer, window).boxed_local();
    let sides = report.take_turns([&|| side(None), &|| side(Some(best))]).await;
    let [ours, peer] = sides.map(|side| side.rate());
    report.more_is_better(key, ours, peer, &format!("/s, {best}"));
    [ours, peer]
}

pub async fn goodput(report: &Report, name: &str, load: Transfers) {
    if report.wants_every_key {
        return goodput_and_latency::<Postgres>(report, name, load).await;
    }
    // With so few conflicts the setting hardly matters, so its trials are short.
    report_goodput(report, &format!("{name}_goodput"), load, seconds(0.5), seconds(1.5)).await;
}

pub async fn neighbours(report: &Report, name: &str) {
    let load = Transfers::over(4).with(Variant::Neighbours);
    report_goodput(report, &format!("{name}_goodput"), load, seconds(1.0), seconds(1.5)).await;
}

/// More calls arrive than the peer at its best commits in a closed loop.
pub async fn overload(report: &Report, name: &str, load: Transfers) {
    let best = best_for_goodput(load, &Setting::candidates(), seconds(0.5)).await;
    let capacity = load.turn::<Postgres>(Some(best), seconds(2.0)).await.rate();
    println!("{name}: the capacity is {capacity:.0}/s");
    let mut results = Vec::new();
    // A smaller excess takes longer to build a queue that callers leave.
    for (times, window) in [(1.2, 6.0), (2.0, 2.5)] {
        let load = load.with(Variant::Impatient((capacity * times).ceil() as u32));
        let key = format!("{name}_{times}x_goodput");
        results.push(report_goodput(report, &key, load, seconds(1.5), seconds(window)).await);
    }
    let lower = results.into_iter().min_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    let [ours, peer] = lower.unwrap();
    report.more_is_better(&format!("{name}_goodput"), ours, peer, "/s, the lower of the two");
}

pub async fn deadlocks(report: &Report, name: &str, rows: u64) {
    let (load, window) = (Transfers::over(rows).with(Variant::Unordered), seconds(6.0));
    // PostgreSQL looks for a deadlock after a second, so a shorter trial would say nothing.
    let plain = best_for_goodput(load, &Setting::candidates(), seconds(1.5)).await;
    let timed =
        best_for_goodput(load, &Setting::candidates_with_lock_timeout(), seconds(0.5)).await;
    let side = |peer| load.turn::<Postgres>(peer, window).boxed_local();
    let key = format!("{name}_goodput");
    let [ours, plain_rate, timed_rate] = report
        .take_turns_for(&key, [&|| side(None), &|| side(Some(plain)), &|| side(Some(timed))])
        .await
        .map(|side| side.rate());
    // A peer that commits nothing is credited with one commit, so that the ratio is finite.
    let least = 1.0 / window.as_secs_f64();
    report.more_is_better(&key, ours, plain_rate.max(least), &format!("/s, {plain}"));
    let key = format!("{name}_vs_lock_timeout");
    report.more_is_better(&key, ours, timed_rate.max(least), &format!("/s, {timed}"));
}

/// The peer's best setting for latency need not be its best for goodput, so it gets each.
pub async fn goodput_and_latency<DB: Database>(report: &Report, name: &str, load: Transfers) {
    let sweep = Sweep::run::<DB>(load, &Setting::candidates(), seconds(1.0)).await;
    let (one, other) = (sweep.for_p99(), sweep.for_goodput());
    let side = |peer| load.turn::<DB>(peer, seconds(1.5)).boxed_local();
    let (ours, peers) = if one == other {
        let [ours, peer] = report.take_turns([&|| side(None), &|| side(Some(one))]).await;
        (ours, vec![(one, peer)])
    } else {
        let [ours, first, second] =
            report.take_turns([&|| side(None), &|| side(Some(one)), &|| side(Some(other))]).await;
        (ours, vec![(one, first), (other, second)])
    };
    assert_eq!(ours.gave_up(), 0, "{name}: we gave up");

    let (setting, peer) = peers.iter().max_by(|a, b| a.1.rate().total_cmp(&b.1.rate())).unwrap();
    let key = format!("{name}_goodput");
    report.more_is_better(&key, ours.rate(), peer.rate(), &format!("/s, {setting}"));

    let (setting, peer) =
        peers.iter().min_by(|a, b| a.1.latency(0.99).total_cmp(&b.1.latency(0.99))).unwrap();
    let latency = |key, figure: fn(&Rounds<Sample>) -> f64| {
        let unit = format!("ms, {setting}");
        report.less_is_better(&format!("{name}_{key}"), figure(&ours), figure(peer), &unit);
    };
    latency("p50", |side| side.latency(0.5));
    latency("p99", |side| side.latency(0.99));
    if load.variant == Variant::Mixed {
        latency("cold_calls_p99", |side| {
            side.median(|sample| sample.latency_ms_where(0.99, |random| !is_hot(random)))
        });
    }
}
