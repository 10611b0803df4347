//! Lets a limited number in at a time, oldest first, and passes over callers who are about to leave.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::lock::lock;

/// How long one caller's leaving is taken as a sign that others will.
const MEMORY: Duration = Duration::from_millis(500);

/// When the call began, and a number that breaks ties.
type Seniority = (Instant, u64);

pub(crate) struct Queue(Mutex<State>);

struct State {
    limit: usize,
    inside: usize,
    waiting: BTreeMap<Seniority, oneshot::Sender<()>>,
    arrivals: u64,
    last_admission: Instant,
    /// How old the last call that left the queue was, and when it left.
    last_leaver: Option<(Duration, Instant)>,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        let (waiting, last_admission) = (BTreeMap::new(), Instant::now());
        Self(Mutex::new(State {
            limit,
            inside: 0,
            waiting,
            arrivals: 0,
            last_admission,
            last_leaver: None,
        }))
    }

    /// After `true`, the caller must [`leave`](Self::leave).
    pub fn try_enter(&self) -> bool {
        let mut state = lock(&self.0);
        let has_room = state.waiting.is_empty() && state.inside < state.limit;
        state.inside += usize::from(has_room);
        has_room
    }

    /// Once this has finished, the caller must [`leave`](Self::leave).
    pub async fn enter(&self, call_began: Instant) {
        let (admit, admitted) = oneshot::channel();
        let seniority = {
            let mut state = lock(&self.0);
            state.arrivals += 1;
            if state.waiting.is_empty() {
                state.last_admission = Instant::now();
            }
            let seniority = (call_began, state.arrivals);
            state.waiting.insert(seniority, admit);
            state.fill();
            seniority
        };
        let mut waiter = Waiter { queue: self, seniority: Some(seniority) };
        admitted.await.ok();
        waiter.seniority = None;
    }

    pub fn leave(&self) {
        let mut state = lock(&self.0);
        state.inside -= 1;
        state.fill();
    }

    pub fn set_limit(&self, limit: usize) {
        let mut state = lock(&self.0);
        state.limit = limit;
        state.fill();
    }

    /// Lets one more in, past the limit, if none has got in for `patience`. Says when to ask again.
    pub fn break_stall(&self, patience: Duration) -> Instant {
        let mut state = lock(&self.0);
        if state.last_admission.elapsed() >= patience {
            state.admit_one();
        }
        state.last_admission + patience
    }

    pub fn waiting(&self) -> usize {
        lock(&self.0).waiting.len()
    }

    pub fn inside(&self) -> usize {
        lock(&self.0).inside
    }
}

impl State {
    fn fill(&mut self) {
        while self.inside < self.limit && !self.waiting.is_empty() {
            self.admit_one();
        }
    }

    fn admit_one(&mut self) {
        self.last_admission = Instant::now();
        if let Some(admit) = self.next().and_then(|next| self.waiting.remove(&next)) {
            self.inside += 1;
            admit.send(()).ok();
        }
    }

    /// Under overload the oldest caller is the one who would leave half-way through its work. So
    /// while callers leave, take one who has outstayed them, or else one with time to spare.
    fn next(&self) -> Option<Seniority> {
        let (now, oldest) = (self.last_admission, *self.waiting.first_key_value()?.0);
        let Some((patience, _)) = self.last_leaver.filter(|(_, left)| now - *left < MEMORY) else {
            return Some(oldest);
        };
        let young_since =
            now.checked_sub(patience / 2).filter(|_| now - oldest.0 < patience * 3 / 2);
        let young = self.waiting.range((young_since.unwrap_or(oldest.0), 0)..).next();
        young.or(self.waiting.last_key_value()).map(|(seniority, _)| *seniority)
    }
}

struct Waiter<'a> {
    queue: &'a Queue,
    seniority: Option<Seniority>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(seniority) = self.seniority else { return };
        let (mut state, now) = (lock(&self.queue.0), Instant::now());
        state.last_leaver = Some((now - seniority.0, now));
        if state.waiting.remove(&seniority).is_none() {
            state.inside -= 1;
            state.fill();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;

    fn wait(queue: &Queue, began: Instant) -> std::pin::Pin<Box<impl Future<Output = ()>>> {
        let mut waiter = Box::pin(queue.enter(began));
        assert!((&mut waiter).now_or_never().is_none());
        waiter
    }

    fn full() -> Queue {
        let queue = Queue::new(1);
        assert!(queue.try_enter() && !queue.try_enter());
        queue
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_call_goes_first() {
        let (queue, earlier) = (full(), Instant::now());
        advance(Duration::from_secs(1)).await;
        let (mut younger, older) = (wait(&queue, Instant::now()), wait(&queue, earlier));
        queue.leave();
        assert!((&mut younger).now_or_never().is_none() && older.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_dropped_after_its_admission_passes_its_turn_on() {
        let queue = full();
        let (first, second) = (wait(&queue, Instant::now()), wait(&queue, Instant::now()));
        queue.leave();
        drop(first);
        assert!(second.now_or_never().is_some());
        assert_eq!((queue.inside(), queue.waiting()), (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_about_to_leave_is_passed_over_until_it_has_outstayed_the_others() {
        let (queue, millis) = (full(), Duration::from_millis);
        let (leaver, stayer) = (wait(&queue, Instant::now()), wait(&queue, Instant::now()));
        advance(millis(400)).await;
        let (young, _younger) = (wait(&queue, Instant::now()), wait(&queue, Instant::now()));
        drop(leaver);
        queue.leave();
        assert!(young.now_or_never().is_some());
        advance(millis(250)).await;
        queue.leave();
        assert!(stayer.now_or_never().is_some());
    }
}
