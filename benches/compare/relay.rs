//! A loopback relay that lengthens every round trip to a PostgreSQL server.
//!
//! tokio's timer counts whole milliseconds, so a thread of its own sleeps. Only replies are held,
//! for the whole round trip: neither end can tell, and it halves the work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncReadExt, copy};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::report::median;

/// Dropping it ends its threads and connections.
pub struct Relay {
    pub url: String,
    clock: Arc<Clock>,
    direct_ping: Duration,
    relayed_ping: Duration,
    _stop: oneshot::Sender<()>,
}

/// How long to hold a reply, and how long they were really held.
#[derive(Default)]
struct Clock {
    delay_ns: AtomicU64,
    held_ns: AtomicU64,
    replies: AtomicU64,
}

struct Reply {
    arrived: Instant,
    bytes: Vec<u8>,
    client: Arc<OwnedWriteHalf>,
}

impl Relay {
    pub async fn start(direct_url: &str, round_trip: Duration) -> Self {
        let options: PgConnectOptions = direct_url.parse().unwrap();
        let server = format!("{}:{}", options.get_host(), options.get_port());
        assert!(direct_url.contains(&server), "the server's URL must have a host and a port");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap().into_std().unwrap();
        let url = direct_url.replace(&server, &listener.local_addr().unwrap().to_string());

        // A runtime of its own, so that a busy client does not hold up the network.
        let runtime = Builder::new_current_thread().enable_io().build().unwrap();
        let (clock, (replies, held)) = (Arc::<Clock>::default(), mpsc::channel());
        let (handle, shared_clock) = (runtime.handle().clone(), clock.clone());
        thread::spawn(move || release(held, &shared_clock, &handle));
        runtime.spawn(accept(listener, server, replies));
        let (_stop, stopped) = oneshot::channel();
        thread::spawn(move || runtime.block_on(stopped));

        // Relaying and waking take time too, so the sleep is shortened by that much.
        let direct_ping = ping(direct_url).await;
        clock.delay_ns.store(round_trip.as_nanos() as u64, Relaxed);
        let excess = ping(&url).await.saturating_sub(direct_ping + round_trip);
        clock.delay_ns.store(round_trip.saturating_sub(excess).as_nanos() as u64, Relaxed);
        let relayed_ping = ping(&url).await;
        clock.held_ns.store(0, Relaxed);
        clock.replies.store(0, Relaxed);
        Self { url, clock, direct_ping, relayed_ping, _stop }
    }
}

impl fmt::Display for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held_ns = self.clock.held_ns.load(Relaxed) / self.clock.replies.load(Relaxed).max(1);
        write!(
            f,
            "an idle ping takes {:.2?} by the relay and {:.2?} without; under load it held a reply {:.2?}",
            self.relayed_ping,
            self.direct_ping,
            Duration::from_nanos(held_ns),
        )
    }
}

async fn ping(url: &str) -> Duration {
    let (mut connection, mut times) = (PgConnection::connect(url).await.unwrap(), Vec::new());
    for _ in 0..200 {
        let started = Instant::now();
        connection.ping().await.unwrap();
        times.push(started.elapsed().as_secs_f64());
    }
    Duration::from_secs_f64(median(times))
}

async fn accept(listener: std::net::TcpListener, server: String, replies: mpsc::Sender<Reply>) {
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let server = TcpStream::connect(&server).await.unwrap();
        tokio::spawn(pass(client, server, replies.clone()));
    }
}

async fn pass(
    client: TcpStream,
    server: TcpStream,
    replies: mpsc::Sender<Reply>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, to_client) = client.into_split();
    let (mut from_server, mut to_server) = server.into_split();
    tokio::spawn(async move { copy(&mut from_client, &mut to_server).await });
    let (client, mut buffer) = (Arc::new(to_client), vec![0; 16 << 10]);
    while let length @ 1.. = from_server.read(&mut buffer).await? {
        let bytes = buffer[..length].to_vec();
        let reply = Reply { arrived: Instant::now(), bytes, client: client.clone() };
        replies.send(reply).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Every reply waits equally long, so they fall due in the order in which they came.
fn release(held: mpsc::Receiver<Reply>, clock: &Clock, runtime: &Handle) {
    for reply in held {
        let delay = Duration::from_nanos(clock.delay_ns.load(Relaxed));
        thread::sleep(delay.saturating_sub(reply.arrived.elapsed()));
        clock.held_ns.fetch_add(reply.arrived.elapsed().as_nanos() as u64, Relaxed);
        clock.replies.fetch_add(1, Relaxed);
        // It fails only for a client that has left.
        let _ = runtime.block_on(write_all(&reply.client, &reply.bytes));
    }
}

async fn write_all(client: &OwnedWriteHalf, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match client.try_write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => client.writable().await?,
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
