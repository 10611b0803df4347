//! axum: rules for each route, extractors, and errors as `application/problem+json`.

mod extract;
mod problem;
mod route;

pub use extract::RequestSettings;
pub use route::{RouteRetry, RouteRetryLayer};
