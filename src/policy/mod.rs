//! Whether to try again: the one [`decide`](decide::decide), and the policies built on it.

mod built_in;
mod call;
mod connect;
mod decide;
mod hooks;
mod retry;
#[cfg(test)]
mod tests;
mod under_tower;

pub use connect::ConnectPolicy;
pub(crate) use hooks::{RetryHooks, Verdict, Wait};
pub use retry::RetryPolicy;
#[cfg(feature = "db")]
pub(crate) use {connect::LoginPlan, decide::outcome};
