//! Writes rules as text that reads back the same.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::timing::curve_name;
use super::{DEFAULT, NONE};
use crate::backoff::{Backoff, Growth, Jitter};
use crate::rules::{ConnectRules, Rule, Rules};

impl Display for Rules {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.adds_to_built_in {
            f.write_str(DEFAULT)?;
            return self.iter().try_for_each(|rule| write!(f, ";{rule}"));
        }
        self.written.as_ref().map_or(Ok(()), |rules| write_list(f, rules, ";"))
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_list(f, &self.triggers, ",")?;
        write!(f, ":{},", self.retries)?;
        write_schedule(f, &self.backoff)?;
        if !self.keywords.is_empty() {
            write!(f, ":{}", self.keywords.join(","))?;
        }
        Ok(())
    }
}

/// Writes the list, as `retryConn` holds it, and not the pacing.
impl Display for ConnectRules {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(list) = &self.list else { return Ok(()) };
        if list.keeps_built_in {
            f.write_str("+")?;
        }
        write_list(f, &list.triggers, ",")
    }
}

fn write_list(f: &mut Formatter<'_>, items: &[impl Display], separator: &str) -> fmt::Result {
    let Some((first, rest)) = items.split_first() else { return f.write_str(NONE) };
    write!(f, "{first}")?;
    rest.iter().try_for_each(|item| write!(f, "{separator}{item}"))
}

fn write_schedule(f: &mut Formatter<'_>, backoff: &Backoff) -> fmt::Result {
    match backoff.growth {
        Growth::Incremental { first, step: Duration::ZERO } => write!(f, "{}", wait(first))?,
        Growth::Incremental { first, step } => write!(f, "{}+{}", wait(first), wait(step))?,
        Growth::Exponential { first, factor } => write!(f, "{}*{factor}", wait(first))?,
        Growth::Drawn { curve, delta, min } => {
            write!(f, "{} {}", curve_name(curve), wait(delta))?;
            if !min.is_zero() {
                write!(f, " min {}", wait(min))?;
            }
        }
    }
    if backoff.cap < Duration::MAX {
        write!(f, " cap {}", wait(backoff.cap))?;
    }
    match &backoff.jitter {
        Jitter::None => Ok(()),
        Jitter::Full => f.write_str(" jitter"),
        Jitter::Added(extra) => write!(f, " jitter {}-{}", wait(extra.start), wait(extra.end)),
    }
}

fn wait(length: Duration) -> String {
    let (seconds, nanos) = (length.as_secs(), length.subsec_nanos());
    let (number, unit) = if seconds == 0 && nanos > 0 {
        (format!("{}.{:06}", nanos / 1_000_000, nanos % 1_000_000), "ms")
    } else {
        (format!("{seconds}.{nanos:09}"), "s")
    };
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}
