use std::fmt;

/// Why some bytes are not a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecodeError {
    /// No frame can have this length.
    #[non_exhaustive]
    FrameLength {
        /// What the first 8 bytes said.
        length: i64,
    },
    /// The frame is longer than the decoder was told to accept.
    #[non_exhaustive]
    FrameTooLarge {
        /// The announced length.
        length: usize,
        /// The decoder's limit.
        limit: usize,
    },
    /// The type byte names no message that is expected here.
    #[non_exhaustive]
    UnknownType {
        /// The type byte.
        id: u8,
    },
    /// The input ends inside a field.
    #[non_exhaustive]
    Truncated {
        /// The field's size in bytes.
        needed: usize,
        /// The bytes that were left.
        remaining: usize,
    },
    /// A string or array has a negative count, or more items than the input has room for.
    #[non_exhaustive]
    Count {
        /// The announced number of items.
        count: i32,
        /// The bytes that were left.
        remaining: usize,
    },
    /// A bitmap is not in the portable Roaring format.
    Bitmap,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FrameLength { length } => write!(
                f,
                "impossible frame length {length} (\"{}\"): the bytes are another protocol, \
                 or the encryption settings do not match",
                length.to_be_bytes().escape_ascii()
            ),
            Self::FrameTooLarge { length, limit } => {
                write!(f, "a frame of {length} bytes exceeds the limit of {limit}")
            }
            // Spark's wording, which operators' alerts match on.
            Self::UnknownType { id } => write!(f, "Unknown message type: {}", id.cast_signed()),
            Self::Truncated { needed, remaining } => {
                write!(f, "a field needs {needed} bytes, but only {remaining} are left")
            }
            Self::Count { count, remaining } => {
                write!(f, "a count of {count} does not fit the {remaining} bytes that are left")
            }
            Self::Bitmap => f.write_str("a bitmap is not in the portable Roaring format"),
        }
    }
}

impl std::error::Error for DecodeError {}
