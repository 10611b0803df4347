//! What a transaction left in tables that have no transactions, when its connection is gone and
//! cannot warn of them.

use std::time::Duration;

use tokio::time::sleep;

use super::within_limit;
use crate::db::call::Call;
use crate::failure::Outcome;
use crate::service::Driver;
use crate::sql::Summary;

/// Past this much text, a transaction is taken to have reached any table.
const MOST_TEXT: usize = 32 * 1024;

/// The text of a transaction's writes, for the tables that it names.
#[derive(Default)]
pub(in crate::db) struct Writes {
    text: String,
    summary: Option<Summary>,
}

impl Writes {
    pub fn add(&mut self, sql: &str, summary: &Summary) {
        let all = self.summary.get_or_insert(*summary);
        all.calls_routine |= summary.calls_routine;
        if self.text.len() + sql.len() > MOST_TEXT {
            all.calls_routine = true;
        } else if !self.text.contains(sql) {
            self.text.extend([sql, "\n"]);
        }
    }

    /// `None` if the server could not be asked.
    pub async fn left<D: Driver>(&self, call: &Call<'_, D>) -> Option<Outcome> {
        let Some(summary) = &self.summary else { return Some(Outcome::NotApplied) };
        let ask_until_answered = async {
            loop {
                let mut lease = call.db.pool.acquire(call.waits_for_server).await.ok()?;
                let left =
                    lease.engine().left_by_lost_write(&mut *lease, (&self.text, summary)).await;
                if lease.is_usable() {
                    return Some(left);
                }
                sleep(Duration::from_millis(20)).await;
            }
        };
        within_limit(call, ask_until_answered).await?
    }
}
