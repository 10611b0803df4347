//! Database servers and clusters of a test's own, for tests that stop, crash or replicate them.

#![allow(dead_code, reason = "each test binary uses its own share of this")]

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

/// A server run by `scripts/server`. Dropping it kills it and removes its files.
///
/// Every method waits until its work is done, and panics if that fails.
pub struct Server {
    directory: PathBuf,
    url: String,
    /// A node has none: its files are its cluster's.
    files: Option<TempDir>,
}

impl Server {
    pub async fn postgres() -> Self {
        Self::create(script(["start", "postgres"])).await
    }

    pub async fn mysql() -> Self {
        Self::create(script(["start", "mysql"])).await
    }

    /// An administrator's URL. It stays the same across restarts.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Shuts down cleanly.
    pub async fn stop(&self) {
        run(self.command("stop")).await;
    }

    /// Kills the server's processes without warning.
    pub async fn crash(&self) {
        run(self.command("crash")).await;
    }

    /// Starts again after a stop or a crash. A running server is stopped first.
    pub async fn start(&self) {
        run(self.command("restart")).await;
    }

    /// Suspends the server's processes. Its connections stay open, and go silent.
    pub async fn freeze(&self) {
        run(self.command("freeze")).await;
    }

    pub async fn thaw(&self) {
        run(self.command("thaw")).await;
    }

    /// A streaming standby of this PostgreSQL server, with the same credentials.
    /// If it is `synchronous`, commits here wait for it.
    pub async fn standby(&self, synchronous: bool) -> Self {
        let mut command = self.command("standby");
        command.env("SYNCHRONOUS", if synchronous { "1" } else { "0" });
        Self::create(command).await
    }

    /// Makes this standby, or this member of a replication group, the primary.
    pub async fn promote(&self) {
        run(self.command("promote")).await;
    }

    /// PgBouncer in transaction mode, in front of this PostgreSQL server.
    pub async fn pgbouncer(&self) -> Self {
        Self::create(self.command("pgbouncer")).await
    }

    async fn create(mut command: Command) -> Self {
        // `scripts/test` clears out this directory even if the test is killed.
        let parent = env::var_os("TEST_SERVERS_DIR").map_or_else(env::temp_dir, Into::into);
        let files = TempDir::with_prefix_in("server-", parent).expect("a server directory");
        let directory = files.path().to_owned();
        command.arg(&directory);
        // The thread owns the server, so that a cancelled test still drops it once it is up.
        on_thread(move || {
            let mut server = Self { directory, url: String::new(), files: Some(files) };
            server.url = output_of(command);
            server
        })
        .await
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = script([verb]);
        command.arg(&self.directory);
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.command("crash").output();
    }
}

/// Three nodes that replicate to each other. Dropping it kills them and removes their files.
pub struct Cluster {
    /// One that is started again rejoins the others.
    pub nodes: [Server; 3],
    whole: Server,
}

impl Cluster {
    /// MariaDB Galera behind a round-robin balancer. Every node takes writes.
    pub async fn galera() -> Self {
        Self::create("galera").await
    }

    /// A MySQL replication group from `MYSQL_BIN`. The first node is the primary, until another
    /// is [promoted](Server::promote).
    pub async fn group() -> Self {
        Self::create("group").await
    }

    /// An administrator's URL: Galera's balancer, or a group's first primary.
    pub fn url(&self) -> &str {
        self.whole.url()
    }

    /// Cuts a Galera node off from the others. Clients still reach it, and the nodes take some
    /// seconds to notice.
    pub async fn cut_off(&self, node: usize) {
        run(self.nodes[node].command("cut-off")).await;
    }

    /// Lets a Galera node back, and waits until it has caught up.
    pub async fn rejoin(&self, node: usize) {
        run(self.nodes[node].command("rejoin")).await;
    }

    /// For the next `duration`, the node serves clients but applies none of the others' commits.
    pub async fn lag(&self, node: usize, duration: Duration) {
        let mut command = self.nodes[node].command("lag");
        command.arg(duration.as_secs_f64().to_string());
        run(command).await;
    }

    /// Waits until every node has applied all that is committed.
    pub async fn catch_up(&self) {
        run(self.whole.command("catch-up")).await;
    }

    async fn create(kind: &str) -> Self {
        let whole = Server::create(script(["start", kind])).await;
        on_thread(move || {
            let nodes = ["1", "2", "3"].map(|name| {
                let directory = whole.directory.join(name);
                let mut node = Server { directory, url: String::new(), files: None };
                node.url = output_of(node.command("url"));
                node
            });
            Self { nodes, whole }
        })
        .await
    }
}

fn script<const N: usize>(arguments: [&str; N]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server"));
    command.args(arguments);
    command
}

async fn run(command: Command) {
    on_thread(|| output_of(command)).await;
}

async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("scripts/server succeeds")
}

fn output_of(mut command: Command) -> String {
    let output = command.output().expect("scripts/server runs");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
