//! Errors as RFC 9457 problem documents. Every word in one is our own.

use std::error::Error as _;

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};

use crate::context;
use crate::failure::{Error, ErrorKind, Outcome, Reason};

/// `application/problem+json` with an `outcome` for the whole HTTP request.
///
/// | Status | When |
/// |---|---|
/// | 503, with `Retry-After` | a passing fault, and the request stored nothing or is under an idempotency key |
/// | 400, 422, 409 | the idempotency key is invalid, was used with another input, or is busy |
/// | 500 | anything else |
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (&self).into_response()
    }
}

/// For what [`Error::find`] returns.
impl IntoResponse for &Error {
    fn into_response(self) -> Response {
        let outcome = request_outcome(self);
        let failure = self.failure();
        let (status, detail) = match (self.kind(), outcome) {
            (ErrorKind::InvalidKey, _) => (StatusCode::BAD_REQUEST, self.to_string()),
            (ErrorKind::KeyReused, _) => (
                StatusCode::UNPROCESSABLE_ENTITY,
                "This Idempotency-Key was used with another payload.".into(),
            ),
            (ErrorKind::KeyBusy, _) => (
                StatusCode::CONFLICT,
                "A request with this Idempotency-Key is still being processed.".into(),
            ),
            (ErrorKind::ResultUnreadable, _) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "A request with this Idempotency-Key was applied, but its result can no longer be read.".into(),
            ),
            (_, Outcome::Unknown) if is_safe_to_repeat_under_its_key(self) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The request may have been applied. It is safe to repeat with the same Idempotency-Key.".into(),
            ),
            (_, Outcome::Unknown) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "The request failed, and may have been applied.".into(),
            ),
            _ if failure.reason == Reason::Other => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "The request failed, and was not applied.".into(),
            ),
            _ => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The request was not applied. It is safe to repeat.".into(),
            ),
        };
        let problem = serde_json::json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": detail,
            "outcome": outcome.name(),
        });
        let mut response =
            (status, [(CONTENT_TYPE, "application/problem+json")], problem.to_string())
                .into_response();
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::CONFLICT) {
            response
                .headers_mut()
                .insert(RETRY_AFTER, HeaderValue::from(failure.server_wait().as_secs().max(1)));
        }
        response
    }
}

/// Only a [`RouteRetryLayer`](super::RouteRetryLayer) sees all of a request's writes.
fn request_outcome(error: &Error) -> Outcome {
    let is_from_call = error.report().is_some();
    match context::route().map(|route| route.writes.count()) {
        Some(0) if !is_from_call && error.source().is_some_and(follows_a_call) => {
            Outcome::NotApplied
        }
        Some(0) => error.outcome(),
        // A bad header is rejected before the handler runs.
        None if error.kind() == ErrorKind::InvalidKey && !is_from_call => Outcome::NotApplied,
        _ => Outcome::Unknown,
    }
}

/// Errors that are made outside a call of ours, whose writes the route has counted.
fn follows_a_call(source: &(dyn std::error::Error + 'static)) -> bool {
    #[cfg(feature = "sqlx")]
    if let Some(sqlx::Error::RowNotFound) = source.downcast_ref() {
        return true;
    }
    source.is::<tower::timeout::error::Elapsed>()
}

/// Nothing but the keyed work itself may be stored, and that is stored whole or not at all.
fn is_safe_to_repeat_under_its_key(error: &Error) -> bool {
    let observed = error.observed();
    let is_whole = observed.key_unread
        || error.kind() == ErrorKind::CommitUnknown
        || error.outcome() == Outcome::NotApplied;
    let own_writes = u32::from(error.outcome() == Outcome::Unknown);
    observed.keyed
        && is_whole
        && (error.failure().reason != Reason::Other || observed.key_unread)
        && !observed.wrote_elsewhere
        && context::route().is_none_or(|route| route.writes.count() <= own_writes)
}
