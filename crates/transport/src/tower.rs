//! Adapters between RPCs and [`tower_service::Service`], so that tower's middleware works on both
//! ends.
//!
//! A [`TransportClient`] is a service from a message to its answer. [`ServiceHandler`] makes a
//! handler of a service.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
pub use tower_service::Service;

use crate::client::{Call, TransportClient};
use crate::error::Error;
use crate::handler::RpcHandler;
use crate::handler_error::HandlerError;

/// An RPC or a one-way message, as a [`ServiceHandler`]'s service gets it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The client of the connection that it came on.
    pub peer: TransportClient,
    /// Its body.
    pub message: Bytes,
}

/// Answers each RPC with a clone of a service, once that clone is ready.
///
/// While requests wait for the service, they count as running handlers, so its backpressure reaches
/// the peer.
pub struct ServiceHandler<S>(Mutex<S>);

impl<S> ServiceHandler<S> {
    /// A handler that calls `service`.
    pub fn new(service: S) -> Self {
        Self(Mutex::new(service))
    }
}

#[async_trait]
impl<S> RpcHandler for ServiceHandler<S>
where
    S: Service<Request, Response: Into<Bytes>, Error: Into<HandlerError>, Future: Send>,
    S: Clone + Send + 'static,
{
    async fn receive(&self, peer: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError> {
        let mut service = self.0.lock().clone();
        poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
        let answer = service.call(Request { peer: peer.clone(), message });
        answer.await.map(Into::into).map_err(Into::into)
    }
}

impl<S> fmt::Debug for ServiceHandler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceHandler").finish_non_exhaustive()
    }
}

/// Sends RPCs. It is ready while the connection is active: calls wait for room by themselves.
impl Service<Bytes> for TransportClient {
    type Response = Bytes;
    type Error = Error;
    type Future = Call<Bytes>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(self.close_reason().map_or(Ok(()), Err))
    }

    fn call(&mut self, message: Bytes) -> Call<Bytes> {
        self.send_rpc(message)
    }
}
