//! Errors as RFC 9457 problem documents. Every word in one is our own.

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};

use crate::db::ambient::{ROUTE, Route};
use crate::{Error, ErrorKind, Outcome, Reason};

/// `application/problem+json` with an `outcome` for the whole HTTP request.
///
/// | Status | When |
/// |---|---|
/// | 503, with `Retry-After` | a passing fault, and the request stored nothing |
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

/// "Not applied" needs a witness to the request's other calls: the layer or the extractor.
fn request_outcome(error: &Error) -> Outcome {
    let by_call =
        error.report().and_then(|report| report.request_wrote.as_ref()).map(|wrote| wrote());
    let by_layer = ROUTE.try_with(Route::may_have_written).ok();
    // A bad header is rejected before the handler runs.
    let is_rejection = error.kind() == ErrorKind::InvalidKey && error.report().is_none();
    match by_call.max(by_layer) {
        Some(false) if found_no_row(error) => Outcome::NotApplied,
        Some(false) => error.outcome(),
        None if is_rejection => Outcome::NotApplied,
        _ => Outcome::Unknown,
    }
}

/// sqlx makes this error after the call has succeeded, so only the witness knows its outcome.
#[cfg(feature = "sqlx")]
fn found_no_row(error: &Error) -> bool {
    let source = error.bare_source().and_then(|source| source.downcast_ref());
    matches!(source, Some(sqlx::Error::RowNotFound))
}

#[cfg(not(feature = "sqlx"))]
fn found_no_row(_: &Error) -> bool {
    false
}
