//! What each end says when a handshake fails.

use emberwire_transport::bootstrap::{Handshake, HandshakeRequest};
use emberwire_transport::{Error, ErrorKind};

use crate::error::AuthError;

/// How a handshake ends early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Transport(#[from] Error),
}

impl Failure {
    /// Refuses `request` with the one text that fits every cause, and keeps the cause for our log.
    pub(crate) async fn refuse(
        handshake: &mut Handshake,
        request: HandshakeRequest,
        cause: AuthError,
    ) -> Self {
        // Spark retries after a closed connection, but not after a refusal.
        if !matches!(cause, AuthError::Awaited(_)) {
            // The cause matters more than whether the peer stayed to hear of it.
            handshake.refuse(request, REFUSED).await.ok();
        }
        cause.into()
    }

    pub(crate) fn into_error(self, handshake: &Handshake) -> Error {
        let reason = match self {
            Self::Auth(cause) => cause.to_string(),
            Self::Transport(error) if error.kind() != ErrorKind::Remote => return error,
            Self::Transport(error) => {
                let advice = if says(&error, NOT_SASL) {
                    "the server has spark.network.crypto.enabled off, and \
                     spark.network.crypto.saslFallback is off here"
                } else if says(&error, NOT_AES) {
                    "the server insists on spark.network.crypto.enabled"
                } else {
                    "check the secret, the application id and the server's spark.authenticate"
                };
                let answer = error.remote_message().and_then(|text| text.lines().next());
                format!("{advice} (it answered \"{}\")", answer.unwrap_or_default())
            }
        };
        handshake.error(format_args!("authentication failed: {reason}"))
    }
}

pub(crate) fn says(error: &Error, text: &str) -> bool {
    error.remote_message().is_some_and(|message| message.contains(text))
}

// Spark's words for these refusals.
pub(crate) const NOT_SASL: &str = "Expected SaslMessage";
pub(crate) const NOT_AES: &str = "Unknown challenge message.";
pub(crate) const REFUSED: &str = "Authentication failed.";
