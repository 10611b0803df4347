use crate::context;

/// Marks a stretch of async code as being inside a transaction that you manage, as .NET's
/// `TransactionScope` does. Every request made there runs once.
///
/// The scope belongs to the task. A [`Statement`](crate::Statement) made inside it carries it
/// through a buffer or into a spawned task.
///
/// ```
/// use tower_db_retry::TransactionScope;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// TransactionScope::run(async { assert!(TransactionScope::is_active()) }).await;
/// assert!(!TransactionScope::is_active());
/// # }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct TransactionScope;

impl TransactionScope {
    /// Runs `work` inside a scope.
    pub fn run<F: Future>(work: F) -> impl Future<Output = F::Output> {
        context::in_transaction_scope(work)
    }

    /// Whether the calling task is inside a scope.
    #[inline]
    pub fn is_active() -> bool {
        context::is_in_transaction_scope()
    }
}
