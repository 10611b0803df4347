//! Whether to try again: the one [`decide`](decide::decide), and the policies built on it.

mod budget;
mod built_in;
mod config;
mod connect;
mod decide;
mod given_up;
mod pilot;
mod request;
mod retry;
mod session;
#[cfg(test)]
mod tests;

pub use budget::RetryBudget;
pub use config::RetryEvent;
pub(crate) use config::{Config, policy_options};
pub use connect::ConnectPolicy;
#[cfg(feature = "db")]
pub(crate) use decide::Facts;
pub(crate) use given_up::count as given_up_count;
pub(crate) use pilot::{Doubt, Pilot, Verdict, Wait};
pub use request::{Request, Statement};
pub use retry::RetryPolicy;
#[cfg(feature = "db")]
pub(crate) use session::Session;
