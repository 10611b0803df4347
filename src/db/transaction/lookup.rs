//! The user's lookup, as a commit check.

use std::convert::Infallible;

use super::Tx;
use super::run::{End, Run};
use crate::db::TxOptions;
use crate::db::call::{Call, Earlier};
use crate::db::commit::CommitCheck;
use crate::engine::Fate;
use crate::failure::Error;
use crate::service::Driver;

/// A lookup, or [`Infallible`] for none, which spares a plain transaction the code for one.
pub(super) trait Find<D: Driver, T, E>: Clone {
    async fn find(self, call: &Call<'_, D>) -> (End, Option<Result<Option<T>, E>>);
}

impl<D: Driver, T, E> Find<D, T, E> for Infallible {
    async fn find(self, _: &Call<'_, D>) -> (End, Option<Result<Option<T>, E>>) {
        match self {}
    }
}

#[derive(Clone)]
pub(super) struct Closure<L>(pub L);

impl<D: Driver, T, E, L> Find<D, T, E> for Closure<L>
where
    L: AsyncFnOnce(&mut Tx<D>) -> Result<Option<T>, E> + Clone,
{
    async fn find(self, call: &Call<'_, D>) -> (End, Option<Result<Option<T>, E>>) {
        let options = TxOptions::default().read_only();
        let mut run = Run::new(call, &options, Earlier::default());
        run.bounds.layers = &[];
        run.body(self.0).await
    }
}

pub(super) struct Lookup<'a, D: Driver, L> {
    pub call: &'a Call<'a, D>,
    pub find: L,
    /// Otherwise "absent" only means that a late COMMIT has not landed yet.
    pub absent_is_final: bool,
}

impl<D: Driver, L: Clone> Clone for Lookup<'_, D, L> {
    fn clone(&self) -> Self {
        Self { find: self.find.clone(), ..*self }
    }
}

impl<D: Driver, T, E, L: Find<D, T, E>> CommitCheck<E, T> for Lookup<'_, D, L> {
    fn name(&self) -> &'static str {
        "lookup"
    }

    async fn ask(self) -> Result<Fate<T>, Error> {
        match self.find.find(self.call).await {
            (End::Committed { .. }, Some(Ok(Some(found)))) => Ok(Fate::Committed(found)),
            (End::Committed { .. }, _) if self.absent_is_final => Ok(Fate::NotCommitted),
            (End::Committed { .. }, _) => Ok(Fate::NotYet),
            (End::Failed(error) | End::InDoubt(error), _) => Err(error),
            _ => Ok(Fate::CannotTell),
        }
    }
}
