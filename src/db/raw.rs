use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::service::{Driver, Lease};

/// The driver's own connection, with no retries and no guards. It is closed when dropped.
/// See [`Db::raw_connection`](crate::Db::raw_connection).
pub struct RawConnection<D: Driver>(pub(super) Lease<D>);

impl<D: Driver> Deref for RawConnection<D> {
    type Target = D::Connection;

    fn deref(&self) -> &D::Connection {
        self.0.driver_ref()
    }
}

impl<D: Driver> DerefMut for RawConnection<D> {
    fn deref_mut(&mut self) -> &mut D::Connection {
        self.0.driver()
    }
}

impl<D: Driver> fmt::Debug for RawConnection<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawConnection").finish_non_exhaustive()
    }
}
