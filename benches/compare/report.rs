//! Takes turns, takes medians, and prints ratios in which higher is better for us.

use std::cell::RefCell;

use futures::future::LocalBoxFuture;
use serde_json::{Map, Value};

use crate::measure::Sample;
use crate::targets::target;

pub struct Report {
    /// Whether the running group is to measure and record more than its headline keys.
    pub wants_every_key: bool,
    rounds: u8,
    ratios: RefCell<Map<String, Value>>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// One side's results, a round each.
pub struct Rounds<T>(pub Vec<T>);

impl<T> Rounds<T> {
    pub fn median(&self, figure: impl Fn(&T) -> f64) -> f64 {
        median(self.0.iter().map(figure))
    }
}

impl Rounds<Sample> {
    pub fn rate(&self) -> f64 {
        self.median(Sample::rate)
    }

    pub fn latency(&self, quantile: f64) -> f64 {
        self.median(|sample| sample.latency_ms(quantile))
    }

    pub fn gave_up(&self) -> usize {
        self.0.iter().map(|sample| sample.gave_up).sum()
    }
}

pub type Side<'a, T> = &'a dyn Fn() -> LocalBoxFuture<'a, T>;

async fn take_turns<T, const N: usize>(rounds: u8, sides: [Side<'_, T>; N]) -> [Rounds<T>; N] {
    let mut results = [const { Rounds(Vec::new()) }; N];
    for round in 0..usize::from(rounds) {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            results[turn].0.push(sides[turn]().await);
        }
    }
    results
}

impl Report {
    pub fn new(rounds: u8) -> Self {
        println!("{:<56} {:>7} {:<12} {:>9} {:>9}", "", "ratio", "target", "ours", "peer");
        Self { wants_every_key: false, rounds, ratios: RefCell::default() }
    }

    /// Runs the sides in turn. Each round starts with another, so that drift favours none.
    pub async fn take_turns<T, const N: usize>(&self, sides: [Side<'_, T>; N]) -> [Rounds<T>; N] {
        take_turns(self.rounds, sides).await
    }

    /// The same, but with one round if `key` is only shown.
    pub async fn take_turns_for<T, const N: usize>(
        &self,
        key: &str,
        sides: [Side<'_, T>; N],
    ) -> [Rounds<T>; N] {
        take_turns(if self.records(key) { self.rounds } else { 1 }, sides).await
    }

    fn records(&self, key: &str) -> bool {
        self.wants_every_key || target(key).is_some()
    }

    pub fn more_is_better(&self, key: &str, ours: f64, peer: f64, unit: &str) {
        self.row(key, ours / peer, ours, peer, unit);
    }

    pub fn less_is_better(&self, key: &str, ours: f64, peer: f64, unit: &str) {
        self.row(key, peer / ours, ours, peer, unit);
    }

    fn row(&self, key: &str, ratio: f64, ours: f64, peer: f64, unit: &str) {
        let verdict = target(key).map_or(String::new(), |target| {
            format!("{target}{}", if ratio >= target { "" } else { ", missed" })
        });
        println!("{key:<56} {ratio:>7.2} {verdict:<12} {ours:>9.1} {peer:>9.1} {unit}");
        if self.records(key) {
            self.ratios
                .borrow_mut()
                .insert(key.to_owned(), ((ratio * 1000.0).round() / 1000.0).into());
        }
    }

    pub fn json(self) -> Value {
        self.ratios.into_inner().into()
    }
}
