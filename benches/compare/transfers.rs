//! Serializable transfers between two rows, and one side's turn at them.

use std::time::Duration;

use backon::Retryable;
use serde::{Deserialize, Serialize};
use sqlx::Pool;
use tower_db_retry::{Db, TxOptions};

use crate::database::{self, Database};
use crate::measure::{Job, Sample, closed_loop, closed_loop_of, cut_closed_loop, job, open_loop};
use crate::peer::{Setting, is_conflict};
use crate::{processes, tuning};

pub const CLIENTS: usize = 32;
const NEIGHBOURS: usize = 4;
const HOT_ROWS: u64 = 4;
const PATIENCE: Duration = Duration::from_secs(1);
/// PostgreSQL's serializable reads lock a page of the index, which holds fewer keys than this.
const ROWS_APART: u64 = 400;
const MOST_WITH_OWN_ROWS: usize = (database::ROWS / ROWS_APART - 1) as usize;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Variant {
    Plain,
    /// Rows are updated in random order, which deadlocks.
    Unordered,
    /// Our side names both accounts as contention keys.
    Keyed,
    /// A tenth of the calls go to four hot rows.
    Mixed,
    /// Every transfer is from one row. Only four more clients, on rows of their own, are measured.
    Neighbours,
    /// The clients are split over four processes.
    Processes,
    /// An open loop, at this many calls a second.
    Arrivals(u32),
    /// The same, with callers that leave after a second.
    Impatient(u32),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Transfers {
    rows: u64,
    pub variant: Variant,
}

/// Makes one transfer between the given rows.
type Transfer = Job<(u64, u64)>;

pub fn is_hot(random: u64) -> bool {
    (random >> 48).is_multiple_of(10)
}

/// The same statements for both sides: read both rows, work for a millisecond, update both.
macro_rules! transfer {
    ($on:expr, $first:expr, $second:expr, $variant:expr) => {{
        DB::balance($on, $first).await?;
        DB::balance($on, $second).await?;
        if $variant != Variant::Unordered {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        DB::add($on, $first, -1).await?;
        if $variant == Variant::Unordered {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        DB::add($on, $second, 1).await
    }};
}

impl Transfers {
    pub const fn over(rows: u64) -> Self {
        Self { rows, variant: Variant::Plain }
    }

    pub const fn with(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    fn accounts(self, random: u64) -> (u64, u64) {
        let rows =
            if self.variant == Variant::Mixed && is_hot(random) { HOT_ROWS } else { self.rows };
        let first = (random & 0xff_ffff) % rows;
        let second = (first + 1 + (random >> 24 & 0xff_ffff) % (rows - 1)) % rows;
        match self.variant {
            Variant::Unordered => (first, second),
            Variant::Neighbours => (0, first.max(second)),
            _ => (first.min(second), first.max(second)),
        }
    }

    fn ours<DB: Database>(self, db: Db<DB>) -> Transfer {
        job(db, move |db, (first, second)| async move {
            let mut options = TxOptions::serializable();
            if self.variant == Variant::Keyed {
                options = options.contention_key(first).contention_key(second);
            }
            db.transaction_with(options, async |tx| {
                transfer!(&mut *tx, first, second, self.variant)
            })
            .await
            .is_ok()
        })
    }

    fn theirs<DB: Database>(self, pool: Pool<DB>, setting: Setting) -> Transfer {
        let backoff = setting.backoff();
        job(pool, move |pool, (first, second)| async move {
            let attempt = || async {
                let mut tx = pool.begin_with(DB::BEGIN_SERIALIZABLE).await?;
                transfer!(DB::executor(&mut tx), first, second, self.variant)?;
                tx.commit().await
            };
            attempt.retry(backoff).when(is_conflict).await.is_ok()
        })
    }

    /// One turn on a new pool, so that nothing is remembered from the last: ours if no `peer`.
    pub async fn turn<DB: Database>(self, peer: Option<Setting>, window: Duration) -> Sample {
        database::reset::<DB>().await;
        if self.variant == Variant::Processes {
            return processes::turn(self, peer, window).await;
        }
        self.in_this_process::<DB>(peer, window, CLIENTS, database::reset::<DB>()).await
    }

    /// `start` comes between the warm-up and the measuring.
    pub async fn in_this_process<DB: Database>(
        self,
        peer: Option<Setting>,
        window: Duration,
        clients: usize,
        start: impl Future<Output = ()>,
    ) -> Sample {
        let size = clients + if self.variant == Variant::Neighbours { NEIGHBOURS } else { 0 };
        let run = async |transfer: Transfer, warm_up| {
            closed_loop_of(on_own_rows(&transfer, clients.min(MOST_WITH_OWN_ROWS)), warm_up).await;
            start.await;
            self.load::<DB>(transfer, clients, window).await
        };
        match peer {
            None => {
                let db = database::db(Db::<DB>::builder(), &DB::url(), size).await;
                (run(self.ours(db.clone()), tuning::warm_up()).await, db.close().await).0
            }
            Some(setting) => {
                let pool = database::pool(setting.pool_options::<DB>(), &DB::url(), size).await;
                // The peer keeps nothing for a call site. It has only its statements to prepare.
                let warm_up = Duration::from_millis(200);
                (run(self.theirs(pool.clone(), setting), warm_up).await, pool.close().await).0
            }
        }
    }

    async fn load<DB: Database>(
        self,
        transfer: Transfer,
        clients: usize,
        window: Duration,
    ) -> Sample {
        let at_random = job(transfer.clone(), move |transfer, n| transfer(self.accounts(n)));
        match self.variant {
            Variant::Arrivals(rate) => open_loop(rate, window, None, at_random).await,
            Variant::Impatient(rate) => open_loop(rate, window, Some(PATIENCE), at_random).await,
            Variant::Neighbours => {
                let neighbours = closed_loop_of(on_own_rows(&transfer, NEIGHBOURS), window);
                tokio::join!(neighbours, cut_closed_loop(clients, window, at_random)).0
            }
            Variant::Unordered => {
                // At a second for each deadlock, the last calls could take a minute to end.
                let sample = cut_closed_loop(clients, window, at_random).await;
                database::end_locking_sessions::<DB>().await;
                sample
            }
            _ => closed_loop(clients, window, at_random).await,
        }
    }
}

/// Clients that never conflict, through the same call site as those that do.
fn on_own_rows(transfer: &Transfer, clients: usize) -> Vec<Job> {
    let client = |number| {
        let row = number * ROWS_APART;
        job(transfer.clone(), move |transfer, _| transfer((row, row + 1)))
    };
    (1..=clients as u64).map(client).collect()
}
