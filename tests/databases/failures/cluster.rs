//! The ledger on clusters, where a check may run on another node than the COMMIT that it asks about.
//!
//! Long run: `SOAK_TRANSACTIONS=100000 scripts/test --release --test databases cluster::soak -- --nocapture`.
//! `SOAK_SEED` changes the faults.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};

use super::load::{Answer, Audit, setting};
use super::*;

const CLIENTS: usize = 8;
const LAG: Duration = Duration::from_millis(600);
/// Far beyond every limit of the product's.
const HANG: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
enum Write {
    Transaction,
    /// A transaction that also updates one of a few rows, so that nodes conflict.
    Contended,
    Keyed,
    Lone,
}

/// A `Db` with the ledger on, a proxy between it and a cluster, and every answer that it gave.
struct Trial {
    db: Db,
    proxy: FaultProxy,
    fixture: Fixture,
    cluster: Cluster,
    next: Cell<i64>,
    answers: RefCell<Vec<(i64, Answer)>>,
    errors: RefCell<BTreeMap<String, usize>>,
}

impl Trial {
    /// The proxy leads to the cluster's own URL.
    async fn on(cluster: Cluster) -> Self {
        let fixture = Fixture::on(Backend::of::<MySql>(), cluster.nodes[0].url()).await;
        // Galera tells rows without a key apart by their contents. Two equal ones would conflict,
        // which hides a duplicate as a unique key does. Only MariaDB reads `/*M! */`.
        fixture.run("alter table t /*M! add salt char(36) default (uuid()) invisible */").await;
        let setup = Setup::ledger();
        fixture.run(&setup.ledger.as_ref().unwrap().ddl(fixture.dialect).unwrap()).await;
        cluster.catch_up().await;
        let proxy = FaultProxy::start(with_database(cluster.url(), &fixture.name)).await.unwrap();
        let db = fixture.backend.connect(proxy.url(), setup).await.unwrap();
        let (next, answers, errors) = Default::default();
        Self { db, proxy, fixture, cluster, next, answers, errors }
    }

    fn answered(&self) -> u64 {
        self.answers.borrow().len() as u64
    }

    /// Stores the next number, and notes the answer.
    async fn write(&self, write: Write) {
        let n = self.next.replace(self.next.get() + 1);
        let insert = format!("insert into t (n) values ({n})");
        let body = async |tx: &mut Tx| {
            tx.script(&insert).await?;
            if let Write::Contended = write {
                tx.script(&format!("update accounts set n = n + 1 where id = {}", n % 4 + 1))
                    .await?;
            }
            Ok(n)
        };
        let call = async {
            match write {
                Write::Transaction | Write::Contended => self.db.transaction(body).await,
                Write::Keyed => Ok(self.db.idempotent(n.to_string(), n, body).await?.0),
                Write::Lone => self.db.execute(&insert).await.map(|()| n),
            }
        };
        let result = timeout(HANG, call).await.unwrap_or_else(|_| panic!("{write:?} {n} hung"));
        match &result {
            Ok(value) => assert_eq!(*value, n, "another call's result"),
            Err(error) => {
                let label = format!("{write:?}: {error}");
                *self.errors.borrow_mut().entry(label).or_default() += 1;
            }
        }
        let answer = match Answer::of(&result) {
            // A lone write has no COMMIT of its own to be in doubt at.
            Answer::OtherUnknown => Answer::CommitUnknown,
            answer => answer,
        };
        self.answers.borrow_mut().push((n, answer));
    }

    /// One write from each client at once, keyed and unkeyed in turn.
    async fn burst(&self) {
        let writes = [Write::Transaction, Write::Keyed].into_iter().cycle().take(CLIENTS);
        join_all(writes.map(|write| self.write(write))).await;
    }

    /// Checks every answer against every node, and that none was "unknown".
    async fn assert_exactly_once(self) -> Audit {
        self.proxy.clear();
        self.db.inner.close().await;
        eventually("late COMMITs arrive", async || self.proxy.open_connections() == 0).await;
        self.cluster.catch_up().await;
        let mut copies = Vec::new();
        for node in &self.cluster.nodes {
            let url = with_database(node.url(), &self.fixture.name);
            let rows =
                self.fixture.backend.session(&url).await.run("select n from t order by n").await;
            copies.push(rows.iter().map(|n| n.parse().unwrap()).collect::<Vec<i64>>());
        }
        assert!(copies.iter().all(|copy| *copy == copies[0]), "the nodes hold different rows");

        let audit = Audit::new(&self.answers.borrow(), &copies[0]);
        println!("{} writes: {audit:?}, errors {:#?}", self.answered(), self.errors.borrow());
        audit.assert_is_truthful();
        assert_eq!(audit.unknown, 0, "{audit:?}");
        audit
    }
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn late_commits_behind_a_balancer() {
    let trial = Trial::on(Cluster::galera().await).await;
    for write in [Write::Transaction, Write::Keyed] {
        // The shortest delays race the check, and the longest arrive after the rerun.
        for delay in [1, 2, 4, 8, 16, 32, 64, 150].repeat(3) {
            let late = trial.proxy.inject(Trigger::commit(), Fault::DeliverLate(millis(delay)));
            trial.write(write).await;
            assert_eq!(late.count(), 1);
            late.finished().await;
        }
    }
    a_repeat_on_a_lagging_node_is_replayed(&trial).await;
    assert_eq!(trial.assert_exactly_once().await.not_applied, 0);
}

/// Its body must not run, since a failure there would be called "not applied".
async fn a_repeat_on_a_lagging_node_is_replayed(trial: &Trial) {
    let Trial { cluster, fixture, .. } = trial;
    let on = async |node: usize| {
        let url = with_database(cluster.nodes[node].url(), &fixture.name);
        fixture.backend.connect(&url, Setup::ledger()).await.unwrap()
    };
    let (first, lagging) = (on(0).await, on(1).await);
    cluster.lag(1, LAG).await;
    first.idempotent("repeated", 0, async |_| Ok(7)).await.unwrap();
    assert_eq!(
        lagging.idempotent("repeated", 0, async |_| Err(declined())).await.unwrap(),
        (7, true)
    );
}

/// Moves the writer from node to node. Each time COMMITs are cut, and the next writer lags.
async fn switch_over_under_lag(cluster: Cluster, is_single_primary: bool) {
    let trial = Trial::on(cluster).await;
    let (cluster, proxy) = (&trial.cluster, &trial.proxy);
    proxy.switch_to(cluster.nodes[0].url()).unwrap();
    proxy.cut_all();
    for round in 1..=6 {
        let next = round % cluster.nodes.len();
        // Fills the pool with connections to the present writer.
        trial.burst().await;
        cluster.lag(next, LAG).await;
        proxy.switch_to(cluster.nodes[next].url()).unwrap();
        // Half of the replies are lost. The other COMMITs are still on their way.
        let half = Trigger::commit().times(CLIENTS as u64 / 2);
        let lost = proxy.inject(half.clone(), Fault::LoseReply);
        let late = proxy.inject(half, Fault::DeliverLate(millis(30)));
        let switch = async {
            timeout(HANG, lost.fired()).await.expect("a COMMIT is cut");
            if is_single_primary {
                cluster.nodes[next].promote().await;
            }
        };
        tokio::join!(trial.burst(), switch);
        proxy.clear();
        if late.count() > 0 {
            late.finished().await;
        }
        proxy.cut_all();
    }
    assert_eq!(trial.assert_exactly_once().await.not_applied, 0);
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn switchovers_under_apply_lag() {
    switch_over_under_lag(Cluster::galera().await, false).await;
}

#[derive(Clone, Copy, Debug)]
enum Outage {
    Kill,
    Freeze,
    CutOff,
}

/// Takes one node away until the other two have gone on without it, and brings it back.
async fn take_away(trial: &Trial, node: usize, outage: Outage) {
    let (cluster, server) = (&trial.cluster, &trial.cluster.nodes[node]);
    let witness = cluster.nodes[(node + 1) % cluster.nodes.len()].url();
    let mut witness = trial.fixture.backend.session(witness).await;
    match outage {
        Outage::Kill => server.crash().await,
        Outage::Freeze => server.freeze().await,
        Outage::CutOff => cluster.cut_off(node).await,
    }
    let size = "select variable_value from information_schema.global_status \
                where variable_name = 'wsrep_cluster_size'";
    eventually("the others evict the node", async || {
        sleep(millis(100)).await;
        witness.run(size).await == ["2"]
    })
    .await;
    sleep(millis(500)).await;
    match outage {
        Outage::Kill => server.start().await,
        Outage::Freeze => server.thaw().await,
        Outage::CutOff => cluster.rejoin(node).await,
    }
    // The next outage must leave a quorum.
    cluster.catch_up().await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn soak_with_nodes_killed_frozen_and_cut_off() {
    let (writes, seed) = (setting("SOAK_TRANSACTIONS", 1200), setting("SOAK_SEED", 1));
    let trial = Trial::on(Cluster::galera().await).await;
    trial.proxy.seed(seed);
    // Together these cut a tenth of all COMMITs.
    for fault in
        [Fault::CutBefore, Fault::CutDuring, Fault::LoseReply, Fault::DeliverLate(millis(20))]
    {
        trial.proxy.inject(Trigger::commit().chance(0.026), fault);
        // A lone write that is sent with no COMMIT must meet faults too.
        trial.proxy.inject(Trigger::sql("insert into t ").chance(0.005), fault);
    }

    let outages = 3 * writes.div_ceil(10_000);
    let are_outages_over = Cell::new(false);
    let rng = RefCell::new(fastrand::Rng::with_seed(seed));
    let client = async |_| {
        // Past `writes` if need be, so that no node leaves or returns unseen.
        while trial.answered() < writes || !are_outages_over.get() {
            let write = match rng.borrow_mut().u8(..10) {
                0..3 => Write::Transaction,
                3..5 => Write::Contended,
                5..7 => Write::Keyed,
                _ => Write::Lone,
            };
            trial.write(write).await;
        }
    };
    let events = async {
        for turn in 0..outages {
            while trial.answered() < writes * (turn + 1) / (outages + 1) {
                sleep(millis(2)).await;
            }
            let outage = [Outage::Kill, Outage::Freeze, Outage::CutOff][turn as usize % 3];
            // Shifted with each cycle, so that every node meets every kind.
            take_away(&trial, ((seed + turn + turn / 3) % 3) as usize, outage).await;
        }
        are_outages_over.set(true);
    };
    tokio::join!(join_all((0..CLIENTS).map(client)), events);

    let audit = trial.assert_exactly_once().await;
    // Giving up would be truthful too.
    assert!(audit.not_applied * 20 <= audit.ok, "{audit:?}");
}

/// `MYSQL_BIN=... scripts/test --test databases cluster::group`
mod group {
    use super::*;

    #[tokio::test]
    #[ignore = "needs a server; run scripts/test"]
    async fn switchovers_under_apply_lag() {
        assert!(
            std::env::var_os("MYSQL_BIN").is_some(),
            "a replication group needs MySQL itself: set MYSQL_BIN to the directory of its mysqld"
        );
        switch_over_under_lag(Cluster::group().await, true).await;
    }
}
