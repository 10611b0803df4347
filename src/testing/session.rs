//! Relays one connection, and applies the faults that its requests meet.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{io, mem};

use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::sleep;

use super::address::Upstream;
use super::injection::ActiveFault;
use super::script::Script;
use super::silence::Silence;
use super::tally::Tally;
use super::trigger::Event;
use super::wire::{Inbox, Reply, Request, RequestId, Wire};
use super::{Fault, lock};

/// What the sessions of one proxy have in common.
pub(super) struct Shared {
    pub script: Mutex<Script>,
    pub tally: Mutex<Tally>,
    pub silence: Silence,
}

pub(super) async fn run(number: u64, client: TcpStream, upstream: Upstream, shared: Arc<Shared>) {
    // Either peer hears of an error the way it would without a proxy: its connection closes.
    let _ = shared.silence.run(number, connect_and_relay(client, upstream, &shared)).await;
}

async fn connect_and_relay(
    mut client: TcpStream,
    upstream: Upstream,
    shared: &Shared,
) -> io::Result<()> {
    let on_connect = lock(&shared.script).fault_for(Event::Connect);
    if let Some(active) = on_connect {
        match active.fault {
            Fault::DelayReply(delay) => {
                active.announce();
                sleep(delay).await;
            }
            Fault::Stall => {
                active.announce();
                return copy(&mut client, &mut sink()).await.map(drop);
            }
            Fault::Silence | Fault::SilenceReply => {
                active.announce();
                return pending().await;
            }
            _ => {
                drop(client);
                return Ok(());
            }
        }
    }

    let server = TcpStream::connect((upstream.host.as_str(), upstream.port)).await?;
    lock(&shared.tally).record(Event::Connect);
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let wire = Mutex::new(upstream.protocol.wire());
    let session =
        Session { shared, wire, reply_faults: Mutex::default(), has_replied: false.into() };
    let mut from_client = Inbox::default();
    upstream.protocol.open(&mut client, &mut from_client).await?;
    session.relay(client, from_client, server).await
}

struct Session<'a> {
    shared: &'a Shared,
    wire: Mutex<Box<dyn Wire>>,
    /// Faults that wait for their request's reply, oldest first.
    reply_faults: Mutex<VecDeque<(RequestId, ActiveFault)>>,
    /// Whether a reply has been passed on since the client's bytes were last read.
    has_replied: AtomicBool,
}

/// A request whose fault cuts the client off at once, by a close or by silence.
struct Cut {
    request: Request,
    active: ActiveFault,
}

impl Session<'_> {
    async fn relay(
        &self,
        mut client: TcpStream,
        from_client: Inbox,
        mut server: TcpStream,
    ) -> io::Result<()> {
        let mut from_server = Inbox::default();
        let (client_reader, client_writer) = client.split();
        let (server_reader, server_writer) = server.split();
        // The directions run side by side: a peer may not read until it has finished writing.
        let Cut { request, active } = tokio::select! {
            cut = self.pass_requests(client_reader, from_client, server_writer) => cut?,
            end = self.pass_replies(server_reader, &mut from_server, client_writer) => return end,
        };

        let (mut server_reader, mut server_writer) = server.split();
        match active.fault {
            Fault::CutDuring => {
                self.forward(&request, &mut server_writer).await?;
                drop(client);
            }
            Fault::DeliverLate(delay) => {
                drop(client);
                active.announce();
                sleep(delay).await;
                tokio::try_join!(
                    self.forward(&request, &mut server_writer),
                    self.discard_reply(request.id, &mut server_reader, &mut from_server),
                )?;
            }
            Fault::Silence | Fault::SilenceReply => {
                if active.fault == Fault::SilenceReply {
                    // Even a server that has gone must not show as a close.
                    let _ = self.forward(&request, &mut server_writer).await;
                }
                active.announce();
                return pending().await;
            }
            _ => drop(client),
        }
        drop(server);
        Ok(())
    }

    async fn pass_requests(
        &self,
        mut client: ReadHalf<'_>,
        mut inbox: Inbox,
        mut server: WriteHalf<'_>,
    ) -> io::Result<Cut> {
        let mut starts_round_trip = true;
        loop {
            let Some(request) = lock(&self.wire).next_request(&mut inbox) else {
                inbox.fill(&mut client).await?;
                // Asked at each read, not each request, so that those sent together count once.
                starts_round_trip |= self.has_replied.swap(false, Ordering::Relaxed);
                continue;
            };
            if request.awaits_reply && mem::take(&mut starts_round_trip) {
                lock(&self.shared.tally).round_trips += 1;
            }
            let event = request.sql.as_deref().map(Event::Run);
            let active = event.and_then(|event| lock(&self.shared.script).fault_for(event));
            let fault = active.as_ref().map(|active| active.fault);
            if let Some(active) = active {
                match active.fault {
                    Fault::CutBefore
                    | Fault::CutDuring
                    | Fault::DeliverLate(_)
                    | Fault::Silence
                    | Fault::SilenceReply => {
                        return Ok(Cut { request, active });
                    }
                    Fault::Stall => active.announce(),
                    Fault::LoseReply | Fault::DelayReply(_) => {}
                }
                lock(&self.reply_faults).push_back((request.id, active));
            }

            if fault != Some(Fault::Stall) && self.forward(&request, &mut server).await.is_err() {
                // The server's last words may be on their way; the other direction ends after them.
                return pending().await;
            }
            if matches!(fault, Some(Fault::Stall | Fault::LoseReply)) {
                copy(&mut client, &mut sink()).await?;
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    async fn forward(&self, request: &Request, server: &mut WriteHalf<'_>) -> io::Result<()> {
        if let Some(sql) = &request.sql {
            lock(&self.shared.tally).record(Event::Run(sql));
        }
        server.write_all(&request.bytes).await
    }

    async fn pass_replies(
        &self,
        mut server: ReadHalf<'_>,
        inbox: &mut Inbox,
        mut client: WriteHalf<'_>,
    ) -> io::Result<()> {
        // Gathered, so that a result of many rows is not a write per row.
        let mut outgoing = Vec::new();
        loop {
            let Some(reply) = lock(&self.wire).next_reply(inbox) else {
                flush(&mut outgoing, &mut client).await?;
                match inbox.fill(&mut server).await {
                    Ok(()) => continue,
                    Err(_) if self.is_stalled() => return pending().await,
                    Err(error) => return Err(error),
                }
            };
            if let Some(active) = self.take_fault_for(&reply) {
                flush(&mut outgoing, &mut client).await?;
                match active.fault {
                    Fault::DelayReply(delay) => {
                        active.announce();
                        sleep(delay).await;
                    }
                    Fault::Stall => return pending().await,
                    _ => {
                        if !reply.is_last {
                            self.discard_reply(reply.request, &mut server, inbox).await?;
                        }
                        return client.shutdown().await;
                    }
                }
            }
            self.has_replied.store(true, Ordering::Relaxed);
            outgoing.extend_from_slice(&reply.bytes);
        }
    }

    fn take_fault_for(&self, reply: &Reply) -> Option<ActiveFault> {
        let due = lock(&self.reply_faults).pop_front_if(|(request, _)| *request <= reply.request);
        due.map(|(_, active)| active)
    }

    fn is_stalled(&self) -> bool {
        lock(&self.reply_faults).iter().any(|(_, active)| active.fault == Fault::Stall)
    }

    /// Reads until the server has finished answering `request`.
    async fn discard_reply(
        &self,
        request: RequestId,
        server: &mut ReadHalf<'_>,
        inbox: &mut Inbox,
    ) -> io::Result<()> {
        loop {
            let reply = lock(&self.wire).next_reply(inbox);
            match reply {
                Some(reply) if reply.is_last && reply.request >= request => return Ok(()),
                Some(_) => {}
                None => inbox.fill(server).await?,
            }
        }
    }
}

async fn flush(outgoing: &mut Vec<u8>, client: &mut WriteHalf<'_>) -> io::Result<()> {
    client.write_all(outgoing).await?;
    outgoing.clear();
    Ok(())
}
