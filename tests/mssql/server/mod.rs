//! A TDS server on loopback that fails as it is told to, and records what it was sent.

mod engine;
pub mod wire;

use std::collections::{HashMap, VecDeque};
use std::iter::repeat_n;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use crate::support::skip;
use engine::{Database, LEDGER, Session};
pub use engine::{Procedure, Visible};
use wire::{DONE_COUNT, DONE_ERROR, DONE_MORE, Login, Reply};

pub const PASSWORD: &str = "hunter2";
/// Errors that end the batch and roll the transaction back.
const ABORTING: [u32; 3] = [1205, 3960, 41305];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The statement does not run. The rest of its batch does, unless the error is an aborting one.
    Error(u32),
    /// The statement runs and sends its rows, and then the error comes.
    LateError(u32),
    /// The statement runs, and a statement in its trigger fails.
    InTrigger(u32),
    /// An error of severity 20, after the statement has run.
    Fatal(u32),
    /// An error that rolls back the transaction, as any does under `XACT_ABORT`.
    Abort(u32),
    /// The session is killed and the statement does not run. Only these bits of DONE say so.
    KilledBefore(u16),
    /// The same, after the statement has run and sent its rows.
    KilledAfter(u16),
    /// An error, and then the session is killed with these bits.
    ErrorThenKilled(u32, u16),
    /// The statement runs and sends its rows. The reply ends with no DONE, and so does the session.
    NoDone,
    /// The statement runs, with a message that is no error.
    Info(u32, &'static str),
    /// Only this warning says that the statement was lost. The batch and the session go on.
    LostWithWarning(u32, &'static str),
    CutBefore,
    CutAfter,
    /// No answer for a minute.
    Silence,
}

impl Fault {
    fn ends_session(self) -> bool {
        use Fault::*;
        matches!(self, Fatal(_) | KilledBefore(_) | KilledAfter(_) | ErrorThenKilled(..) | NoDone)
    }
}

#[derive(Clone)]
pub enum LoginFault {
    Error(u32),
    Redirect(&'static str, u16),
    Cut,
}

#[derive(Default)]
pub struct State {
    pub logins: Vec<Login>,
    pub implicit_transactions: bool,
    statements: Vec<String>,
    pub database: Database,
    /// The ledger rows that each session holds, by the number of its login.
    locks: HashMap<usize, Vec<String>>,
    locks_changed: Arc<Notify>,
    blocked: Arc<Notify>,
    delayed_commit: Option<oneshot::Receiver<()>>,
    faults: Vec<(&'static str, Fault)>,
    login_faults: VecDeque<LoginFault>,
}

pub struct Server {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _listening: JoinSet<()>,
}

impl Server {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let (mut listening, shared) = (JoinSet::new(), state.clone());
        listening.spawn(async move {
            let mut sessions = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                sessions.spawn(serve(socket, shared.clone()));
            }
        });
        Self { port, state, _listening: listening }
    }

    /// A JDBC URL that ends in `properties`.
    pub fn url(&self, properties: &str) -> String {
        let login = format!("user=app;password={PASSWORD};encrypt=DANGER_PLAINTEXT");
        format!("jdbc:sqlserver://127.0.0.1:{};{login};{properties}", self.port)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Fails the next `times` statements that start with `start`.
    pub fn fail(&self, start: &'static str, times: usize, fault: Fault) {
        self.state().faults.extend(repeat_n((start, fault), times));
    }

    pub fn fail_logins(&self, times: usize, fault: LoginFault) {
        self.state().login_faults.extend(repeat_n(fault, times));
    }

    /// Cuts the client off at its next COMMIT, and keeps that session open. Send to have the COMMIT
    /// arrive after all, or drop the sender to end the session without it.
    pub fn delay_commit(&self) -> oneshot::Sender<()> {
        let (arrive, delayed) = oneshot::channel();
        self.state().delayed_commit = Some(delayed);
        arrive
    }

    /// Ends when a batch has had to wait for another session's lock.
    pub async fn blocked(&self) {
        let blocked = self.state().blocked.clone();
        blocked.notified().await;
    }

    /// Ends when no session holds a lock.
    pub async fn unlocked(&self) {
        until(&self.state, |state| state.locks.values().all(Vec::is_empty)).await;
    }

    /// Each committed slot's last transaction and whether it is fenced, oldest first.
    pub fn slots(&self) -> Vec<(Option<u64>, bool)> {
        let state = self.state();
        let mut slots: Vec<&Vec<String>> = Vec::new();
        for (_, row) in state.database.rows.iter().filter(|row| row.0 == LEDGER && row.1[1] == "2")
        {
            match slots.iter_mut().find(|slot| slot[0] == row[0]) {
                Some(slot) => *slot = row,
                None => slots.push(row),
            }
        }
        let number = |hex: &str| u64::from_str_radix(hex.strip_prefix("0x")?, 16).ok();
        slots.iter().map(|slot| (number(&slot[3]), slot[4] != wire::NULL)).collect()
    }

    pub fn logins(&self) -> usize {
        self.state().logins.len()
    }

    /// How many statements started with `start`.
    pub fn received(&self, start: &str) -> usize {
        self.state().statements.iter().filter(|sql| sql.starts_with(start)).count()
    }

    /// What is committed in `t`.
    pub fn stored(&self) -> Vec<i32> {
        let state = self.state();
        let rows = state.database.rows.iter().filter(|row| row.0 == "t");
        rows.map(|row| row.1[0].parse().unwrap()).collect()
    }
}

async fn serve(mut socket: TcpStream, state: Arc<Mutex<State>>) -> Option<()> {
    let id = log_in(&mut socket, &state).await?;
    answer(socket, &state, id).await;
    state.lock().unwrap().set_locks(id, Vec::new());
    None
}

async fn until(state: &Mutex<State>, is_met: impl Fn(&State) -> bool) {
    let locks_changed = state.lock().unwrap().locks_changed.clone();
    loop {
        let changed = locks_changed.notified();
        if is_met(&state.lock().unwrap()) {
            return;
        }
        changed.await;
    }
}

async fn answer(mut socket: TcpStream, state: &Mutex<State>, id: usize) -> Option<()> {
    let mut session = Session::default();
    session.implicit_transactions = state.lock().unwrap().implicit_transactions;
    loop {
        let (kind, payload) = wire::read(&mut socket).await?;
        let sql = wire::sql(kind, &payload).to_lowercase();
        assert!(kind == wire::BATCH || !sql.starts_with("begin tran"), "this would be error 266");
        let delayed = state.lock().unwrap().delayed_commit.take_if(|_| sql.ends_with("commit"));
        if let Some(delayed) = delayed {
            drop(socket);
            delayed.await.ok()?;
            state.lock().unwrap().run_batch(&mut session, &sql);
            return None;
        }
        until(state, |state| state.may_run(id, &sql)).await;
        let (reply, fault) = state.lock().unwrap().run_batch(&mut session, &sql);
        state.lock().unwrap().set_locks(id, session.locks());
        match fault {
            Some(Fault::CutBefore | Fault::CutAfter) => return None,
            Some(Fault::Silence) => skip(Duration::from_secs(60)),
            _ => wire::write(&mut socket, wire::REPLY, &reply.0).await?,
        }
        if fault.is_some_and(Fault::ends_session) {
            return None;
        }
    }
}

/// Gives the number of the login.
async fn log_in(socket: &mut TcpStream, state: &Mutex<State>) -> Option<usize> {
    wire::read(socket).await?;
    wire::write(socket, wire::REPLY, &wire::prelogin(wire::NO_ENCRYPTION)).await?;
    let login = Login::parse(&wire::read(socket).await?.1);
    let bad_password = (!login.password.starts_with(PASSWORD)).then_some(LoginFault::Error(18456));
    let fault = bad_password.or_else(|| state.lock().unwrap().login_faults.pop_front());
    state.lock().unwrap().logins.push(login);
    let id = state.lock().unwrap().logins.len();

    let mut reply = Reply::default();
    match fault {
        None => reply.login_accepted(),
        Some(LoginFault::Cut) => return None,
        Some(LoginFault::Redirect(host, port)) => {
            reply.login_accepted();
            reply.redirect(host, port);
        }
        Some(LoginFault::Error(number)) => {
            reply.error(number, 11, "cannot open the database");
            reply.error(18456, 14, "login failed");
        }
    }
    reply.done(0, 0);
    wire::write(socket, wire::REPLY, &reply.0).await?;
    if let Some(LoginFault::Error(_)) = fault {
        // Once the client has hung up, it is waiting out `connectRetryInterval=1`.
        wire::read(socket).await;
        skip(Duration::from_secs(1));
    }
    fault.is_none().then_some(id)
}

impl State {
    /// A batch waits whole for the ledger rows that it names, where a real server waits row by row.
    fn may_run(&self, id: usize, batch: &str) -> bool {
        let others = self.locks.iter().filter(|(holder, _)| **holder != id);
        let is_blocked = others.flat_map(|(_, rows)| rows).any(|row| batch.contains(row));
        if is_blocked {
            self.blocked.notify_one();
        }
        !is_blocked
    }

    fn set_locks(&mut self, id: usize, rows: Vec<String>) {
        self.locks.insert(id, rows);
        self.locks_changed.notify_waiters();
    }

    /// Also gives the fault that ended the batch early.
    fn run_batch(&mut self, session: &mut Session, batch: &str) -> (Reply, Option<Fault>) {
        let mut reply = Reply::default();
        let mut statements =
            batch.split(';').map(str::trim).filter(|sql| !sql.is_empty()).peekable();
        while let Some(sql) = statements.next() {
            let Some(sql) = session.decide(sql) else {
                session.last = (0, 0);
                reply.done(if statements.peek().is_some() { DONE_MORE } else { 0 }, 0);
                continue;
            };
            if sql == "return" {
                reply.done(0, 0);
                break;
            }
            self.statements.push(sql.to_owned());
            let scripted = self.faults.iter().position(|(start, _)| sql.starts_with(start));
            let fault = scripted.map(|at| self.faults.remove(at).1);
            let mut run = || session.run(sql, &mut self.database, &mut reply);
            let result = match fault {
                None | Some(Fault::CutAfter | Fault::Silence) => run(),
                Some(Fault::KilledAfter(_) | Fault::NoDone | Fault::Info(..)) => run(),
                Some(
                    Fault::LateError(number) | Fault::InTrigger(number) | Fault::Fatal(number),
                ) => run().and(Err(number)),
                Some(
                    Fault::Error(number) | Fault::Abort(number) | Fault::ErrorThenKilled(number, _),
                ) => Err(number),
                Some(Fault::CutBefore | Fault::KilledBefore(_)) => Ok(0),
                Some(Fault::LostWithWarning(..)) => {
                    session.abort();
                    Ok(1)
                }
            };
            session.last = (result.unwrap_or(0), result.err().unwrap_or(0));
            if let Err(number) = result {
                let severity = if let Some(Fault::Fatal(_)) = fault { 20 } else { 16 };
                let procedure = if let Some(Fault::InTrigger(_)) = fault { "audit" } else { "" };
                reply.error_in(procedure, number, severity, &format!("the server rejects: {sql}"));
            }
            if let Some(Fault::Info(number, text) | Fault::LostWithWarning(number, text)) = fault {
                reply.info(number, text);
            }
            let aborts = result.is_err_and(|number| ABORTING.contains(&number))
                || matches!(fault, Some(Fault::Abort(_)));
            let stops = fault.is_some_and(Fault::ends_session)
                || matches!(fault, Some(Fault::CutBefore | Fault::CutAfter | Fault::Silence));
            let more = if aborts || stops || statements.peek().is_none() { 0 } else { DONE_MORE };
            match (fault, result) {
                (Some(Fault::NoDone), _) => {}
                (
                    Some(
                        Fault::KilledBefore(status)
                        | Fault::KilledAfter(status)
                        | Fault::ErrorThenKilled(_, status),
                    ),
                    _,
                ) => reply.done(status, 0),
                (_, Ok(rows_changed)) => reply.done(DONE_COUNT | more, rows_changed),
                (_, Err(_)) => reply.done(DONE_ERROR | more, 0),
            }
            if stops {
                return (reply, fault);
            }
            if aborts {
                session.abort();
                break;
            }
        }
        (reply, None)
    }
}
