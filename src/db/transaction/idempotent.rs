//! Once per key: the key, the input's hash and the result are stored with the work itself.

use std::convert::Infallible;
use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::{IdempotencyKey, IntoIdempotencyKey, Rerunnable, Scoped, Tx, runner};
use crate::db::commit::{Key, OpenLedger};
use crate::db::{Db, TxOptions};
use crate::failure::{Effect, Error, ErrorKind};
use crate::service::Driver;

const LARGEST_RESULT: usize = 1 << 20;

/// The result of [`Db::idempotent`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Idempotent<T> {
    /// What the body returned, now or the first time.
    pub value: T,
    /// Whether `value` was read from the ledger.
    pub replayed: bool,
}

impl<D: Driver> Db<D> {
    /// Runs `body` in a transaction, once per `key`, across requests, processes and restarts.
    /// It needs the [`Ledger`](crate::Ledger).
    ///
    /// The result is stored as JSON (up to 1 MiB) in the same transaction, and a repeat gets it
    /// back. A repeat with another `input` fails with [`ErrorKind::KeyReused`], and one that finds
    /// the first call still running waits for it. A body that fails stores nothing. Inputs are
    /// compared as JSON, so use no `HashSet` in one.
    ///
    /// To replay a whole HTTP response, return a [`StoredResponse`](crate::StoredResponse).
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> sqlx::Result<()> {
    /// use tower_db_retry::{Ledger, SqliteDb};
    ///
    /// let db = SqliteDb::builder().ledger(Ledger::default()).connect("sqlite::memory:").await?;
    /// db.create_ledger().await?;
    /// sqlx::raw_sql("create table orders (id integer primary key, amount int)").execute(&db).await?;
    ///
    /// let amount = 5;
    /// for is_repeat in [false, true] {
    ///     let order = db.idempotent("order-1", &amount, async |tx| {
    ///         let insert = sqlx::query("insert into orders (amount) values (?)").bind(amount);
    ///         Ok::<_, sqlx::Error>(insert.execute(tx).await?.last_insert_rowid())
    ///     });
    ///     let order = order.await?;
    ///     assert_eq!((order.value, order.replayed), (1, is_repeat));
    /// }
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
    /// ```
    #[track_caller]
    pub fn idempotent<T, E>(
        &self,
        key: impl IntoIdempotencyKey,
        input: &(impl Serialize + ?Sized),
        body: impl AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Rerunnable,
    ) -> impl Future<Output = Result<Idempotent<T>, E>>
    where
        T: Serialize + DeserializeOwned,
        E: From<D::Error> + 'static,
    {
        self.idempotent_with(TxOptions::default(), key, input, body)
    }

    /// [`idempotent`](Self::idempotent), with an isolation level or other options.
    #[track_caller]
    pub fn idempotent_with<T, E>(
        &self,
        options: TxOptions,
        key: impl IntoIdempotencyKey,
        input: &(impl Serialize + ?Sized),
        body: impl AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Rerunnable,
    ) -> impl Future<Output = Result<Idempotent<T>, E>>
    where
        T: Serialize + DeserializeOwned,
        E: From<D::Error> + 'static,
    {
        let key = self.ledger().and_then(|ledger| ledger_key(ledger, key.into_key(), input));
        run(self, Location::caller(), options, key, body)
    }
}

async fn run<D, T, E, F>(
    db: &Db<D>,
    location: &'static Location<'static>,
    options: TxOptions,
    key: Result<Key, Error>,
    body: F,
) -> Result<Idempotent<T>, E>
where
    D: Driver,
    F: AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Clone,
    T: Serialize + DeserializeOwned,
    E: From<D::Error> + 'static,
{
    let lift = |error: Error| E::from(error.into());
    let options = TxOptions { key: Some(Arc::new(key.map_err(lift)?)), ..options };
    let first_time = async move |tx: &mut Tx<D>| {
        let value = body(tx).await?;
        tx.transaction().result = Some(encode(&value).map_err(lift)?);
        Ok(Idempotent { value, replayed: false })
    };
    runner::run(db, location, options, first_time, None::<Infallible>, replay).await
}

fn ledger_key(
    ledger: &OpenLedger,
    key: IdempotencyKey<Scoped>,
    input: &(impl Serialize + ?Sized),
) -> Result<Key, Error> {
    key.validate()?;
    let mut input = serde_json::to_value(input).map_err(|cause| {
        Error::refused(ErrorKind::Misuse, "an idempotent call's input must convert to JSON")
            .with_source(cause)
    })?;
    input.sort_all_objects();
    let (id, query) = key.into_hashes();
    Ok(Key {
        id,
        query,
        input: Sha256::digest(input.to_string()).into(),
        wait: ledger.settings.key_wait,
    })
}

fn replay<T: DeserializeOwned>(json: Vec<u8>) -> Result<Idempotent<T>, Error> {
    let value = serde_json::from_slice(&json).map_err(|cause| {
        let message = "this key's work was applied, but its stored result no longer fits the type";
        Error::refused(ErrorKind::ResultUnreadable, message)
            .with_effect(Effect::Unknown)
            .with_source(cause)
    })?;
    Ok(Idempotent { value, replayed: true })
}

/// A result that could not be replayed must fail now, while the work can still roll back.
fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>, Error> {
    let unfit = |message| Error::refused(ErrorKind::Misuse, message).with_effect(Effect::Undone);
    let not_json = |cause| {
        unfit("an idempotent call's result must survive a trip through JSON").with_source(cause)
    };
    let json = serde_json::to_vec(value).map_err(not_json)?;
    if json.len() > LARGEST_RESULT {
        return Err(unfit("an idempotent call's result must not pass 1 MiB of JSON"));
    }
    serde_json::from_slice::<T>(&json).map_err(not_json)?;
    Ok(json)
}
