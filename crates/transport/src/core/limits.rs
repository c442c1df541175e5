//! The sizes and limits that a connection keeps to.

use std::time::Duration;

use crate::conf::TransportConf;

/// The most bytes that are read, encrypted or gathered for writing in one go.
pub const BATCH: usize = 256 << 10;

/// Bodies and frames below this size are copied; larger ones get a buffer or a system call of
/// their own.
pub const SMALL: usize = 16 << 10;

/// Longer timeouts are cut to this, which any clock can add.
const FOREVER: Duration = Duration::from_secs(86_400 * 365 * 30);

/// The settings of one connection. No limit is zero, so one message of any size always fits.
#[derive(Clone, Copy)]
pub struct Limits {
    pub(super) request_frame: usize,
    pub(super) response_frame: usize,
    /// The largest request that the handler takes.
    pub(super) request_len: usize,
    pub(super) requests_in_flight: usize,
    pub(super) queued_request_bytes: usize,
    pub(super) queued_answer_bytes: usize,
    pub(super) handler_bytes: usize,
    pub(super) chunks: u64,
    pub(super) timeout: Duration,
    pub(super) close_idle: bool,
}

impl Limits {
    /// The limits of `conf`, for a handler that takes requests of up to `request_len` bytes.
    pub fn new(conf: &TransportConf, request_len: Option<usize>) -> Self {
        let timeout = conf.connection_timeout();
        Self {
            request_frame: conf.max_request_frame(),
            response_frame: conf.max_response_frame(),
            request_len: request_len.unwrap_or(usize::MAX),
            requests_in_flight: conf.max_requests_in_flight().max(1),
            queued_request_bytes: conf.max_queued_request_bytes().max(1),
            queued_answer_bytes: conf.max_queued_answer_bytes(),
            handler_bytes: conf.max_handler_bytes().max(1),
            chunks: conf.max_chunks_being_transferred().unwrap_or(u64::MAX),
            timeout: if timeout.is_zero() { FOREVER } else { timeout.min(FOREVER) },
            close_idle: conf.close_idle_connections(),
        }
    }
}
