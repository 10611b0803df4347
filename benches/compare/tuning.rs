//! What the environment can change, for quick runs. Published figures use neither variable.

use std::env;
use std::time::Duration;

/// `BENCH_SCALE` multiplies the length of every run and warm-up.
pub fn scale() -> f64 {
    let Ok(text) = env::var("BENCH_SCALE") else { return 1.0 };
    text.parse().ok().filter(|scale| *scale > 0.0).expect("BENCH_SCALE must be a number above 0")
}

pub fn seconds(unscaled: f64) -> Duration {
    Duration::from_secs_f64(unscaled * scale())
}

/// Long enough that whatever treats a new call site specially has stopped doing so.
pub fn warm_up() -> Duration {
    seconds(2.0)
}

/// `BENCH_BACKON=first,longest[,lock_timeout]`, in milliseconds, replaces the sweep.
pub fn fixed_backon() -> Option<((u64, u64), Option<u64>)> {
    let text = env::var("BENCH_BACKON").ok()?;
    match text.split(',').map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref() {
        Ok(&[first, longest]) => Some(((first, longest), None)),
        Ok(&[first, longest, lock_timeout]) => Some(((first, longest), Some(lock_timeout))),
        _ => panic!("BENCH_BACKON must be first,longest[,lock_timeout] in milliseconds"),
    }
}
