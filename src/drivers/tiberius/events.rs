//! Takes tiberius's tracing events in place of the application's subscriber.
//!
//! They repeat row values and SQL, so they must not reach a log. They are also the only place where
//! tiberius shows a DONE token's status or an INFO token. A marker statement after the user's could
//! not stand in for them: warning 3303 has severity 10, which does not end a batch.

use std::cell::Cell;
use std::fmt::{self, Debug, Write};
use std::sync::LazyLock;

use tracing::field::Field;
use tracing::instrument::{WithDispatch, WithSubscriber};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

use super::reply::Ending;

tokio::task_local! {
    static ENDING: Cell<Ending>;
}

struct Dispatchers {
    quiet: Dispatch,
    listening: Dispatch,
}

/// Made once, because each new one has tracing revisit every call site. Made together, because
/// with only one, tracing turns off for good an event that it first meets outside that one.
static DISPATCHERS: LazyLock<Dispatchers> = LazyLock::new(|| Dispatchers {
    quiet: Dispatch::new(NoSubscriber::new()),
    listening: Dispatch::new(Listener),
});

pub(super) fn quietly<F: Future>(work: F) -> WithDispatch<F> {
    work.with_subscriber(DISPATCHERS.quiet.clone())
}

/// Runs one request, and says how its reply ended.
pub(super) async fn listen<F: Future>(request: F) -> (F::Output, Ending) {
    let heard = async { (request.await, ENDING.with(Cell::get)) };
    ENDING.scope(Cell::default(), heard.with_subscriber(DISPATCHERS.listening.clone())).await
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "tiberius::tds::stream::token"
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn Debug| {
            let _ = ENDING.try_with(|ending| match *event.metadata().level() {
                Level::TRACE => {
                    if let Some((status, count)) = read_done(text) {
                        ending.update(|ending| ending.after_done(status, count));
                    }
                }
                // The server chooses this text, so it must never be read as a DONE.
                Level::DEBUG => ending.update(|ending| ending.after_info(&format!("{text:?}"))),
                _ => {}
            });
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// Reads `Done with status BitFlags<DoneStatus>(0b10001, More | Count) (2 rows left)`.
fn read_done(text: &dyn Debug) -> Option<(u16, u64)> {
    let mut done = DoneText(String::new());
    write!(done, "{text:?}").ok()?;
    let bits = done.0.split_once("(0b")?.1.split([',', ')']).next()?;
    let count = done.0.split_once(") (").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    Some((u16::from_str_radix(bits, 2).ok()?, count.unwrap_or(0)))
}

/// Refuses any other text at its first word, so that no row is ever formatted.
struct DoneText(String);

impl Write for DoneText {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.0.is_empty() && !part.starts_with("Done with status") {
            return Err(fmt::Error);
        }
        self.0.write_str(part)
    }
}
