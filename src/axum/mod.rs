//! axum: rules for each route, extractors, and errors as `application/problem+json`.

mod extract;
mod problem;
mod route;
#[cfg(feature = "ledger")]
mod stored_response;

pub use extract::RequestSettings;
pub use route::{RouteRetry, RouteRetryLayer};
#[cfg(feature = "ledger")]
pub use stored_response::StoredResponse;
