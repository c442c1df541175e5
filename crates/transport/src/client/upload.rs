use std::fmt;
use std::pin::Pin;

use emberwire_buffer::ManagedBuffer;
use tokio::io::AsyncRead;

/// The body of an upload. Anything that converts into a [`ManagedBuffer`] converts into one.
pub struct Upload {
    pub(crate) source: Source,
}

pub(crate) enum Source {
    Buffer(ManagedBuffer),
    Reader(Pin<Box<dyn AsyncRead + Send>>, u64),
}

impl Upload {
    /// The first `len` bytes of `reader`, which is polled on the connection's own task.
    pub fn from_reader(reader: impl AsyncRead + Send + 'static, len: u64) -> Self {
        Self { source: Source::Reader(Box::pin(reader), len) }
    }

    pub(crate) fn len(&self) -> u64 {
        match &self.source {
            Source::Buffer(buffer) => buffer.len(),
            Source::Reader(_, len) => *len,
        }
    }
}

impl<B: Into<ManagedBuffer>> From<B> for Upload {
    fn from(buffer: B) -> Self {
        Self { source: Source::Buffer(buffer.into()) }
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("len", &self.len()).finish_non_exhaustive()
    }
}
