//! Methods that users reach for out of habit. None can be called: each is there so that the
//! compiler names its replacement.

use super::{Db, RawConnection, Tx};
use crate::service::Driver;

macro_rules! refuse {
    ($marker:ident: $message:literal, $note:literal; $($owner:ident::$method:ident -> $value:ty),+) => {
        #[diagnostic::on_unimplemented(message = $message, label = "not available", note = $note)]
        pub trait $marker {}

        $(impl<D: Driver> $owner<D> {
            #[doc(hidden)]
            pub async fn $method(&self) -> Result<$value, D::Error>
            where
                Self: $marker,
            {
                unreachable!("nothing implements the bound")
            }
        })+
    };
}

refuse! {
    Begin: "a transaction must be able to run again, so it takes its work as a closure",
    "write `db.transaction(async |tx| {{ .. }}).await`, or `tx.savepoint(async |tx| {{ .. }}).await` inside one";
    Db::begin -> Tx<D>, Tx::begin -> Tx<D>
}

refuse! {
    End: "a transaction ends when its body returns",
    "return `Ok` to commit, or `Err` to roll back";
    Tx::commit -> (), Tx::rollback -> ()
}

refuse! {
    Acquire: "`Db` lends a connection to each call by itself",
    "pass `&db` to the query, use `db.transaction` for several, or take `db.raw_connection()`, which has no retries";
    Db::acquire -> RawConnection<D>
}
