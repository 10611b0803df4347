use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use http::request::Parts;

use super::route::request_id;
use crate::context::Route;
use crate::db::Db;
use crate::request::Setting;
use crate::service::Driver;

/// Session settings for one HTTP request. Put them in the request's extensions, from a middleware or
/// an earlier extractor, and the extracted [`Db`] has them as if by [`Db::with_setting`].
///
/// ```
/// use axum::extract::Request;
/// use tower_db_retry::RequestSettings;
///
/// async fn set_tenant(mut request: Request) -> Request {
///     let tenant = 42; // from the request's credentials
///     request.extensions_mut().get_or_insert_default::<RequestSettings>().set("app.tenant", tenant);
///     request
/// }
/// let layer = axum::middleware::map_request::<_, (Request,)>(set_tenant);
/// ```
#[derive(Clone, Default)]
pub struct RequestSettings(Vec<Setting>);

impl RequestSettings {
    /// Adds a setting, in place of an earlier one of that name.
    pub fn set(&mut self, name: impl Into<String>, value: impl fmt::Display) {
        self.0.push((name.into(), value.to_string()));
    }
}

/// Shows only the names.
impl fmt::Debug for RequestSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

/// The state's `Db`, carrying this request's rules and [`RequestSettings`].
impl<S: Send + Sync, D: Driver> FromRequestParts<S> for Db<D>
where
    Self: FromRef<S>,
{
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let unwatched =
            || Arc::new(Route { request_id: request_id(&parts.headers), ..Route::default() });
        let db = Self::from_ref(state)
            .on_route(parts.extensions.get().cloned().unwrap_or_else(unwatched));
        let settings =
            parts.extensions.get().into_iter().flat_map(|RequestSettings(settings)| settings);
        Ok(settings.fold(db, |db, (name, value)| db.with_setting(name, value)))
    }
}

#[cfg(feature = "ledger")]
mod idempotency_key {
    use axum::extract::FromRequestParts;
    use axum::extract::OriginalUri;
    use http::request::Parts;

    use crate::db::IdempotencyKey;
    use crate::failure::{Error, ErrorKind};

    /// The `Idempotency-Key` header, quoted or bare, scoped to the method and the path.
    impl<S: Send + Sync> FromRequestParts<S> for IdempotencyKey {
        type Rejection = Error;

        async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
            let invalid = |message| Error::refused(ErrorKind::InvalidKey, message);
            let mut headers = parts.headers.get_all("idempotency-key").iter();
            let header =
                headers.next().ok_or_else(|| invalid("the Idempotency-Key header is missing"))?;
            if headers.any(|other| other != header) {
                return Err(invalid("the request has more than one Idempotency-Key"));
            }
            let text = str::from_utf8(header.as_bytes())
                .map_err(|_| invalid("the Idempotency-Key is not UTF-8"))?;
            let key = unquote(text.trim())
                .ok_or_else(|| invalid("the Idempotency-Key's quoting is broken"))?;
            let key = IdempotencyKey::new(key);
            key.validate()?;
            // A nested router strips its prefix, which may be all that tells two routes apart.
            let uri = parts.extensions.get().map_or(&parts.uri, |OriginalUri(uri)| uri);
            Ok(key
                .scope(&parts.method)
                .scope(uri.path())
                .sent_by_client(uri.query().unwrap_or_default()))
        }
    }

    /// Reads a structured-field string. Text that does not start with a quote is the key itself.
    fn unquote(text: &str) -> Option<String> {
        let Some(quoted) = text.strip_prefix('"') else { return Some(text.to_owned()) };
        let (mut characters, mut key) = (quoted.chars(), String::new());
        loop {
            match characters.next()? {
                '"' => return characters.next().is_none_or(|next| next == ';').then_some(key),
                '\\' => {
                    key.push(characters.next().filter(|escaped| matches!(escaped, '"' | '\\'))?)
                }
                character => key.push(character),
            }
        }
    }
}
