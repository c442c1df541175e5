use std::io;
use std::path::PathBuf;

/// Why a file segment could not be used. Paths are shown quoted and escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be opened or read.
    #[error("cannot read {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The path names a directory, a FIFO or a device.
    #[error("{path:?} is not a regular file")]
    #[non_exhaustive]
    NotAFile {
        /// The path.
        path: PathBuf,
    },
    /// The file ends before the segment does.
    #[error("{path:?} has {size} bytes, too few for {len} bytes at offset {offset}")]
    #[non_exhaustive]
    Short {
        /// The file.
        path: PathBuf,
        /// Where the segment starts.
        offset: u64,
        /// The segment's length.
        len: u64,
        /// The file's real size.
        size: u64,
    },
    /// The socket did not take the bytes. For a full non-blocking one, the cause is `WouldBlock`.
    #[error("cannot send: {0}")]
    Socket(io::Error),
}

impl Error {
    /// What the system said, if the error came from there.
    pub fn io_error(&self) -> Option<&io::Error> {
        match self {
            Self::File { cause, .. } | Self::Socket(cause) => Some(cause),
            Self::NotAFile { .. } | Self::Short { .. } => None,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Socket(cause) => cause,
            Error::File { ref cause, .. } => Self::new(cause.kind(), error),
            Error::NotAFile { .. } => Self::new(io::ErrorKind::InvalidInput, error),
            Error::Short { .. } => Self::new(io::ErrorKind::UnexpectedEof, error),
        }
    }
}
