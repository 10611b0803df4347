//! The proxy's controls, and the task that accepts its connections.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use tokio::runtime::Handle;
use tokio::task::{JoinHandle, JoinSet};

use super::address::{DatabaseUrl, Upstream, invalid};
use super::listener::Listener;
use super::script::Script;
use super::session::{self, Shared};
use super::silence::Silence;
use super::{Fault, Injection, Trigger, lock};

/// Keeps a failing `accept`, such as one out of file descriptors, from spinning.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(10);

/// A loopback proxy for one PostgreSQL or MySQL server, which injects faults on request.
///
/// Dropping it closes its port and all its connections. The [module](super) has an example.
pub struct FaultProxy {
    url: String,
    front: Arc<Mutex<Front>>,
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
    runtime: Handle,
}

/// The port and the connections that came in by it.
struct Front {
    listener: Listener,
    upstream: Upstream,
    sessions: JoinSet<()>,
    accepted: u64,
}

impl FaultProxy {
    /// Listens on a free loopback port, for the server at a `postgres://` or `mysql://` URL.
    ///
    /// The server need not be up. While it is down, the proxy accepts connections and closes them.
    ///
    /// # Errors
    ///
    /// If the URL does not name one TCP server, or no port can be opened.
    pub async fn start(url: impl AsRef<str>) -> io::Result<Self> {
        let url = DatabaseUrl::parse(url.as_ref())?;
        let listener = Listener::on_free_port()?;
        let proxied_url = url.with_address(listener.address());
        let front =
            Front { listener, upstream: url.upstream, sessions: JoinSet::new(), accepted: 0 };
        let front = Arc::new(Mutex::new(front));
        let shared = Arc::new(Shared {
            script: Script::new().into(),
            tally: Mutex::default(),
            silence: Silence::default(),
        });
        let acceptor = tokio::spawn(accept_forever(front.clone(), shared.clone()));
        Ok(Self { url: proxied_url, front, shared, acceptor, runtime: Handle::current() })
    }

    /// The URL given to [`start`](Self::start), with the proxy's address in place of the server's.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Applies `fault` to the requests that `trigger` picks, on any connection.
    ///
    /// A request gets at most one fault, the oldest that fires, and younger triggers do not count
    /// that request. So faults with the same trigger take turns:
    ///
    /// ```
    /// # use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
    /// # fn test(proxy: FaultProxy) {
    /// proxy.inject(Trigger::commit(), Fault::CutBefore); // The first attempt.
    /// proxy.inject(Trigger::commit(), Fault::LoseReply); // The rerun.
    /// # }
    /// ```
    pub fn inject(&self, trigger: Trigger, fault: Fault) -> Injection {
        lock(&self.shared.script).push(trigger, fault)
    }

    /// Removes every injected fault. One that already holds a request runs its course.
    pub fn clear(&self) {
        lock(&self.shared.script).clear();
    }

    /// Seeds the draws of [`Trigger::chance`]. The seed starts as 0.
    ///
    /// A seed gives the same faults for as long as requests arrive in the same order.
    pub fn seed(&self, seed: u64) {
        lock(&self.shared.script).seed(seed);
    }

    /// Stops listening, so that a connect fails with "connection refused". Open connections stay.
    ///
    /// ```
    /// # fn test(proxy: tower_db_retry::testing::FaultProxy) -> std::io::Result<()> {
    /// // To a client, this is a server that goes down and comes back.
    /// proxy.refuse();
    /// proxy.cut_all();
    /// proxy.resume()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn refuse(&self) {
        lock(&self.front).listener.refuse();
    }

    /// Listens again, on the same port, after [`refuse`](Self::refuse).
    ///
    /// # Errors
    ///
    /// If something else has taken the port meanwhile.
    pub fn resume(&self) -> io::Result<()> {
        let _in_runtime = self.runtime.enter();
        lock(&self.front).listener.resume()
    }

    /// Cuts every open connection. A request held by [`Fault::DeliverLate`] is lost with it.
    pub fn cut_all(&self) {
        lock(&self.front).sessions = JoinSet::new();
    }

    /// Silences every open connection for good, as a network that drops packets does. New
    /// connections work.
    ///
    /// No byte passes either way, and neither side hears of the other's close: the server keeps its
    /// session and locks after the client has left. Only [`cut_all`](Self::cut_all), or dropping
    /// the proxy, ends such a connection. The proxy's host still answers TCP keepalives.
    ///
    /// ```
    /// # fn test(proxy: tower_db_retry::testing::FaultProxy) {
    /// proxy.silence_all(); // A firewall forgets a warm pool's connections.
    /// proxy.cut_all(); // Much later, the server notices.
    /// # }
    /// ```
    pub fn silence_all(&self) {
        let front = lock(&self.front);
        self.shared.silence.extend_to(front.accepted);
    }

    /// Sends new connections to another server, as a failover does. Open connections stay.
    ///
    /// Only the URL's host and port are used: clients go on sending their own credentials.
    ///
    /// # Errors
    ///
    /// If the URL does not name one TCP server of the same kind as the first.
    pub fn switch_to(&self, url: impl AsRef<str>) -> io::Result<()> {
        let upstream = DatabaseUrl::parse(url.as_ref())?.upstream;
        let mut front = lock(&self.front);
        if upstream.protocol != front.upstream.protocol {
            return Err(invalid("cannot switch between PostgreSQL and MySQL"));
        }
        front.upstream = upstream;
        Ok(())
    }

    /// How many connections have been accepted, whatever became of them.
    pub fn accepted(&self) -> u64 {
        lock(&self.front).accepted
    }

    /// How many connections are open, on the client's side or the server's.
    pub fn open_connections(&self) -> usize {
        let mut front = lock(&self.front);
        front.forget_ended_sessions();
        front.sessions.len()
    }

    /// How many times a client has sent something and then waited for the server, on any
    /// connection. It rises before the client can have its answer, and also if none comes.
    ///
    /// Logging in, preparing and pings count. A message that gets no reply, such as a goodbye, does
    /// not, nor does the request for TLS that the proxy declines. Pipelined requests count once if
    /// they are written together, or arrive before the first is answered.
    ///
    /// ```
    /// # async fn read_a_row() {}
    /// # async fn test(proxy: tower_db_retry::testing::FaultProxy) {
    /// read_a_row().await; // Logs in and prepares.
    /// let before = proxy.round_trips();
    /// read_a_row().await;
    /// assert_eq!(proxy.round_trips() - before, 1);
    /// # }
    /// ```
    pub fn round_trips(&self) -> u64 {
        lock(&self.shared.tally).round_trips
    }

    /// How many requests or connections that match `trigger` have been passed on to a server.
    /// The trigger's `skip`, `times` and `chance` play no part.
    ///
    /// # Panics
    ///
    /// For [`Trigger::sql`], once more than 16 MiB of *different* SQL texts have passed: the proxy
    /// keeps no more, and will not guess. Repeating a text, prepared or not, takes no room.
    #[track_caller]
    pub fn seen(&self, trigger: Trigger) -> u64 {
        let count = lock(&self.shared.tally).count(&trigger.pattern);
        count.expect("too many different SQL texts have passed to count them by their text")
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.acceptor.abort();
        self.refuse();
        self.cut_all();
        self.clear();
    }
}

impl fmt::Debug for FaultProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let front = lock(&self.front);
        f.debug_struct("FaultProxy")
            .field("address", &front.listener.address())
            .field("upstream", &front.upstream)
            .finish_non_exhaustive()
    }
}

impl Front {
    /// Accepts and spawns under one lock, so that no connection slips past `cut_all`.
    fn poll_accept(&mut self, cx: &mut Context<'_>, shared: &Arc<Shared>) -> Poll<io::Result<()>> {
        let client = ready!(self.listener.poll_accept(cx))?;
        self.accepted += 1;
        self.forget_ended_sessions();
        self.sessions.spawn(session::run(
            self.accepted,
            client,
            self.upstream.clone(),
            shared.clone(),
        ));
        Poll::Ready(Ok(()))
    }

    fn forget_ended_sessions(&mut self) {
        while self.sessions.try_join_next().is_some() {}
    }
}

async fn accept_forever(front: Arc<Mutex<Front>>, shared: Arc<Shared>) {
    loop {
        if poll_fn(|cx| lock(&front).poll_accept(cx, &shared)).await.is_err() {
            tokio::time::sleep(ACCEPT_ERROR_PAUSE).await;
        }
    }
}
