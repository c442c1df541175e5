//! Makes a cipher mismatch with Spark end quickly.
//!
//! A Spark server that is set to AES-GCM waits in silence for a whole record header. A client that
//! is set to AES-CTR, and whose first request is shorter than that, would wait for its timeout.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use emberwire_protocol::RpcFailure;
use tokio::time::Sleep;

use super::Connection;
use crate::wire::Wire;

const PATIENCE: Duration = Duration::from_secs(2);
/// The longest GCM record header, with its length field.
const RECORD_HEADER: u64 = 48;

pub(super) struct Nudge {
    handshake_bytes: u64,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Nudge {
    /// `None` if the connection has no cipher that could be mismatched.
    pub(super) fn new(wire: &Wire) -> Option<Self> {
        wire.input
            .mismatch_hint()
            .map(|_| Self { handshake_bytes: wire.output.sent(), timer: None })
    }

    /// Follows a short, unanswered first request with an answer that matches nothing. A peer with
    /// the same cipher skips it, and any other now has enough to hang up. Gives whether it is done.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        wire: &Wire,
        connection: &Connection,
    ) -> bool {
        let sent = wire.output.sent() - self.handshake_bytes;
        if !wire.input.awaits_ciphertext() || sent >= RECORD_HEADER {
            return true;
        }
        if sent == 0 {
            return false;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE)));
        let due = timer.as_mut().poll(cx).is_ready();
        if due && connection.state.lock().requests.awaited() > 0 {
            let error = "ignore this: it tests whether the ciphers match".into();
            connection.answer(Some(RpcFailure { request_id: -1, error }.into()), 0);
        }
        due
    }
}
