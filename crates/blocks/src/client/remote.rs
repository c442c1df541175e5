//! One application's way to one service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use emberwire_protocol::{Decodable, Encodable};
use emberwire_transport::{
    Address, Error, ErrorKind, TransportClient, TransportClientFactory, TransportContext,
};

use super::conf::ClientConf;
use super::error::ClientError;

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    factory: TransportClientFactory,
    pub(crate) address: Address,
    pub(crate) app_id: Arc<str>,
    pub(crate) conf: ClientConf,
    pub(crate) max_retries: u32,
    pub(crate) retry_wait: Duration,
}

impl Remote {
    pub(crate) fn new(context: &TransportContext, address: Address, app_id: &str) -> Self {
        Self {
            factory: context.shared_client_factory(&format!("blocks of {app_id}")),
            address,
            app_id: app_id.into(),
            conf: ClientConf::default(),
            max_retries: context.conf().max_retries(),
            retry_wait: context.conf().retry_wait(),
        }
    }

    /// Whether Spark would try a fetch again after this.
    pub(crate) fn may_retry(&self, cause: &Error) -> bool {
        match cause.kind() {
            ErrorKind::HandshakeTimedOut => self.conf.retry_handshake_timeouts,
            _ => cause.is_retryable(),
        }
    }

    pub(super) async fn call<T: Decodable>(
        &self,
        request: impl Encodable,
    ) -> Result<T, ClientError> {
        let request = request.to_bytes();
        decode(self.connect().await?.send_rpc(request).await?)
    }

    pub(super) async fn connect(&self) -> Result<TransportClient, Error> {
        self.factory.client(&self.address).await
    }
}

pub(super) fn decode<T: Decodable>(mut answer: Bytes) -> Result<T, ClientError> {
    T::decode(&mut answer).map_err(ClientError::bad_answer)
}
