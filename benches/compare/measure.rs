//! Load generators.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

/// One call, made by default from a random number. It says whether it succeeded.
pub type Job<A = u64> = Arc<dyn Fn(A) -> BoxFuture<'static, bool> + Send + Sync>;

pub fn job<S, A, F>(state: S, call: impl Fn(S, A) -> F + Send + Sync + 'static) -> Job<A>
where
    S: Clone + Send + Sync + 'static,
    F: Future<Output = bool> + Send + 'static,
{
    Arc::new(move |input| Box::pin(call(state.clone(), input)))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    seconds: f64,
    /// Successes that ended inside the window.
    in_time: usize,
    /// Every call that began in the window, with the random number that it was made from.
    latencies: Vec<(f32, u64)>,
    pub gave_up: usize,
}

impl Sample {
    fn over(window: Duration) -> Self {
        Self { seconds: window.as_secs_f64(), ..Self::default() }
    }

    pub fn rate(&self) -> f64 {
        self.in_time as f64 / self.seconds
    }

    pub fn successes(&self) -> usize {
        self.latencies.len() - self.gave_up
    }

    pub fn latency_ms(&self, quantile: f64) -> f64 {
        self.latency_ms_where(quantile, |_| true)
    }

    pub fn latency_ms_where(&self, quantile: f64, is_wanted: impl Fn(u64) -> bool) -> f64 {
        let mut wanted: Vec<f32> =
            self.latencies.iter().filter(|call| is_wanted(call.1)).map(|call| call.0).collect();
        wanted.sort_by(f32::total_cmp);
        wanted[((wanted.len() - 1) as f64 * quantile) as usize].into()
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.seconds = other.seconds;
        self.in_time += other.in_time;
        self.gave_up += other.gave_up;
        self.latencies.extend(other.latencies);
        self
    }

    async fn repeat(&mut self, job: &Job, end: Instant) {
        let (mut rng, mut now) = (fastrand::Rng::new(), Instant::now());
        while now < end {
            now = self.time(job, rng.u64(..), now, end).await;
        }
    }

    async fn time(&mut self, job: &Job, random: u64, began: Instant, end: Instant) -> Instant {
        let succeeded = job(random).await;
        let now = Instant::now();
        self.latencies.push(((now - began).as_secs_f32() * 1e3, random));
        self.in_time += usize::from(succeeded && now <= end);
        self.gave_up += usize::from(!succeeded);
        now
    }
}

/// Each client makes its next call when its last one ends.
pub async fn closed_loop(clients: usize, window: Duration, job: Job) -> Sample {
    closed_loop_of(vec![job; clients], window).await
}

/// The same, with a job for each client.
pub async fn closed_loop_of(jobs: Vec<Job>, window: Duration) -> Sample {
    let end = Instant::now() + window;
    let client = |job| async move {
        let mut sample = Sample::over(window);
        sample.repeat(&job, end).await;
        sample
    };
    merged(jobs.into_iter().map(client).collect()).await
}

/// A closed loop that drops the calls still running when the window ends, so only its rate is true.
pub async fn cut_closed_loop(clients: usize, window: Duration, job: Job) -> Sample {
    let end = Instant::now() + window;
    let client = |job| async move {
        let mut sample = Sample::over(window);
        let _ = timeout_at(end.into(), sample.repeat(&job, end)).await;
        sample
    };
    merged(vec![job; clients].into_iter().map(client).collect()).await
}

/// Calls arrive at random, whether or not the earlier ones have ended. With a `patience`, each is
/// dropped after that long, or when the window ends.
pub async fn open_loop(
    per_second: u32,
    window: Duration,
    patience: Option<Duration>,
    job: Job,
) -> Sample {
    let (mut due, mut calls) = (Instant::now(), JoinSet::new());
    let end = due + window;
    while due < end {
        tokio::time::sleep_until(due.into()).await;
        let job = job.clone();
        calls.spawn(async move {
            let mut sample = Sample::over(window);
            let call = sample.time(&job, fastrand::u64(..), due, end);
            match patience {
                Some(patience) => drop(timeout_at(end.min(due + patience).into(), call).await),
                None => drop(call.await),
            }
            sample
        });
        due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / f64::from(per_second));
    }
    merged(calls).await
}

async fn merged(samples: JoinSet<Sample>) -> Sample {
    samples.join_all().await.into_iter().fold(Sample::default(), Sample::merge)
}
