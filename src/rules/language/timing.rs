//! Reads a rule's timing section: `3`, `3,5+5`, `8,5ms*2 cap 1s jitter`.

use std::time::Duration;

use super::{Parsed, is_gap};
use crate::backoff::{Backoff, Curve, Growth};
use crate::rules::error::{INVALID_NUMBER, Mistake};

const JDBC_DEFAULT_STEP: Duration = Duration::from_secs(2);
const NANOS_PER_MILLISECOND: u128 = 1_000_000;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

pub(super) fn curve_name(curve: Curve) -> &'static str {
    match curve {
        Curve::Fixed => "sqlclient_fixed",
        Curve::Incremental => "sqlclient_incremental",
        Curve::Exponential => "sqlclient_exponential",
    }
}

pub(super) struct Timing {
    pub retries: u32,
    pub backoff: Backoff,
    /// The longest wait that was written with no unit, the cap apart.
    pub longest_bare_wait: Duration,
}

pub(super) fn parse(section: &str) -> Parsed<'_, Timing> {
    let (count, schedule) = section.split_once(',').unwrap_or((section, ""));
    let count = count.trim();
    let retries = count.parse().ok().filter(|_| !count.starts_with('+'));
    let retries = retries.ok_or(mistake(count, "a retry count from 0 to 4294967295"))?;
    let schedule = schedule.trim_end_matches(is_gap);
    if let Some(comma) = schedule.matches(',').next() {
        return Err(mistake(comma, "at most one comma in the timing, as in `3,1.5+2`"));
    }
    let mut reader = Reader { rest: schedule.trim(), longest_bare_wait: Duration::ZERO };
    let backoff = match reader.rest {
        "" => Backoff::incremental(Duration::ZERO, JDBC_DEFAULT_STEP),
        _ => reader.backoff()?,
    };
    Ok(Timing { retries, backoff, longest_bare_wait: reader.longest_bare_wait })
}

fn mistake<'a>(token: &'a str, expected: &'static str) -> Mistake<'a> {
    Mistake::new(token, expected, INVALID_NUMBER)
}

struct Wait<'a> {
    number: &'a str,
    length: Duration,
    has_unit: bool,
}

/// The part of a schedule that is still to read. It never starts with a space.
struct Reader<'a> {
    rest: &'a str,
    longest_bare_wait: Duration,
}

impl<'a> Reader<'a> {
    fn backoff(&mut self) -> Parsed<'a, Backoff> {
        let mut backoff = self.growth()?;
        // The order is free, but saying either twice would be a contradiction.
        let (mut has_cap, mut has_jitter) = (false, false);
        while !self.rest.is_empty() {
            if !has_cap && self.eat_word("cap") {
                has_cap = true;
                backoff = backoff.cap(self.duration()?.length);
            } else if !has_jitter && self.eat_word("jitter") {
                has_jitter = true;
                backoff = self.jitter(backoff)?;
            } else {
                let expected = "a unit (`ms`, `s`), one `+step` or `*factor`, `cap`, `jitter` \
                                or the end of the timing";
                return Err(mistake(self.next_token(), expected).suggesting(["jitter", "cap"]));
            }
        }
        Ok(backoff)
    }

    fn growth(&mut self) -> Parsed<'a, Backoff> {
        let curves = [Curve::Fixed, Curve::Incremental, Curve::Exponential];
        if let Some(curve) = curves.into_iter().find(|&curve| self.eat_word(curve_name(curve))) {
            let delta = self.wait()?.length;
            let min = if self.eat_word("min") { self.wait()?.length } else { Duration::ZERO };
            return Ok(Backoff::new(Growth::Drawn { curve, delta, min }));
        }
        let first = self.wait()?;
        if self.eat("*") {
            return Ok(Backoff::exponential(first.length, self.factor(&first)?));
        }
        let step = if self.eat("+") && !self.peek_number().is_empty() {
            same_notation(&first, self.wait()?)?
        } else if first.has_unit {
            Duration::ZERO
        } else {
            JDBC_DEFAULT_STEP
        };
        Ok(Backoff::incremental(first.length, step))
    }

    fn factor(&mut self, first: &Wait<'a>) -> Parsed<'a, f64> {
        let bad_factor = mistake(self.next_token(), "a factor after `*`, as in `5ms*2`");
        let number = match self.peek_number() {
            // JDBC reuses the first wait as the factor, which makes sense only for bare seconds.
            "" if !first.has_unit => first.number,
            number => self.advance(number.len()),
        };
        number.parse().ok().filter(|factor: &f64| factor.is_finite()).ok_or(bad_factor)
    }

    fn jitter(&mut self, backoff: Backoff) -> Parsed<'a, Backoff> {
        if self.peek_number().is_empty() {
            return Ok(backoff.full_jitter());
        }
        let bad_range = mistake(self.rest, "a range from low to high, as in `jitter 10ms-50ms`");
        let low = self.wait()?;
        if !self.eat("-") {
            return Err(bad_range);
        }
        let high = same_notation(&low, self.wait()?)?;
        (low.length <= high).then(|| backoff.added_jitter(low.length..high)).ok_or(bad_range)
    }

    fn wait(&mut self) -> Parsed<'a, Wait<'a>> {
        let wait = self.duration()?;
        if !wait.has_unit {
            self.longest_bare_wait = self.longest_bare_wait.max(wait.length);
        }
        Ok(wait)
    }

    fn duration(&mut self) -> Parsed<'a, Wait<'a>> {
        let bad_wait = mistake(self.next_token(), "a wait, such as `2`, `0.5`, `2s` or `500ms`");
        let number = self.advance(self.peek_number().len());
        let is_milliseconds = self.eat_word("ms");
        let has_unit = is_milliseconds || self.eat_word("s");
        let unit = if is_milliseconds { NANOS_PER_MILLISECOND } else { NANOS_PER_SECOND };
        let length = decimal_duration(number, unit).ok_or(bad_wait)?;
        Ok(Wait { number, length, has_unit })
    }

    fn peek(&self, accepts: impl Fn(char) -> bool) -> &'a str {
        &self.rest[..self.rest.find(|next| !accepts(next)).unwrap_or(self.rest.len())]
    }

    fn peek_number(&self) -> &'a str {
        self.peek(|next| next.is_ascii_digit() || next == '.')
    }

    /// What to point at when the next thing is wrong.
    fn next_token(&self) -> &'a str {
        self.peek(|next| !next.is_whitespace())
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.peek(|next| next.is_alphabetic() || next == '_').len() == word.len() && self.eat(word)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest.get(..text.len()).is_some_and(|next| next.eq_ignore_ascii_case(text));
        if found {
            self.advance(text.len());
        }
        found
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }
}

/// The length of `second`. In `5ms+5` the bare number could mean either unit, so it is refused.
fn same_notation<'a>(first: &Wait<'a>, second: Wait<'a>) -> Parsed<'a, Duration> {
    let bare = if first.has_unit { &second } else { first };
    if first.has_unit != second.has_unit && !bare.length.is_zero() {
        return Err(mistake(bare.number, "a unit (`ms` or `s`) on both numbers or on neither"));
    }
    Ok(second.length)
}

/// Integer arithmetic keeps `0.1` exact, and lets every `Duration` be written and read back.
fn decimal_duration(number: &str, unit_nanos: u128) -> Option<Duration> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    if fraction.is_empty() || fraction.contains('.') {
        return None;
    }
    let whole: u128 = if number.starts_with('.') { 0 } else { whole.parse().ok()? };
    let billionths: u128 = format!("{fraction:0<9.9}").parse().ok()?;
    let fraction_nanos = billionths * unit_nanos / NANOS_PER_SECOND;
    let nanos = whole.checked_mul(unit_nanos)?.checked_add(fraction_nanos)?;
    (nanos <= Duration::MAX.as_nanos()).then(|| Duration::from_nanos_u128(nanos))
}
