//! What the proxy can do to a request.

use std::time::Duration;

/// What happens to the request that a [`Trigger`](super::Trigger) picked.
///
/// | Fault | The server runs it | [`fired`](super::Injection::fired) resolves when |
/// |---|---|---|
/// | `CutBefore` | no | the connection is cut |
/// | `CutDuring` | perhaps | the connection is cut |
/// | `LoseReply` | yes | the server has answered and the connection is cut |
/// | `DeliverLate` | yes, later | the client is cut, and the request is still held |
/// | `DelayReply` | yes | the reply has begun to arrive, and is held |
/// | `Stall` | no | the request has been swallowed |
/// | `Silence` | no | the request has been swallowed |
/// | `SilenceReply` | yes | the request has been forwarded |
///
/// On [`Trigger::connect`](super::Trigger::connect), `Stall`, `Silence` and `SilenceReply` accept and
/// say nothing, `DelayReply` delays the handshake, and the others close the accepted socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Cuts the connection in place of forwarding the request.
    CutBefore,
    /// Forwards the request and cuts both sides at once, while the server is at work on it.
    CutDuring,
    /// Forwards the request, discards the whole reply, and then cuts both sides.
    LoseReply,
    /// Cuts the client at once and forwards the request this much later. The server's session,
    /// with its transaction and locks, lives until it has answered.
    DeliverLate(Duration),
    /// Forwards the request and holds the reply for this long. The connection survives.
    DelayReply(Duration),
    /// Neither forwards nor answers. When the client leaves, the server's side closes too.
    Stall,
    /// In place of forwarding the request, silences this connection as
    /// [`silence_all`](super::FaultProxy::silence_all) does. Unlike after `Stall`, the server's
    /// session outlives the client, with its transaction and locks.
    Silence,
    /// Forwards the request, and then silences the connection in the same way.
    SilenceReply,
}
