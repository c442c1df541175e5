//! What a stream manager gives for a chunk or a download.

use std::fmt;

use bytes::Bytes;
use emberwire_buffer::{FileSegment, ManagedBuffer};
use futures_core::Stream;
use futures_core::future::BoxFuture;

use crate::disk::{Device, DeviceFile, DiskPool, DiskThread, Pinned};
use crate::handler_error::{HandlerError, guarded};
use crate::source::Feed;

/// The content of a chunk or a download: a buffer, or a way to get one.
///
/// Anything that converts into a [`ManagedBuffer`] converts into a payload. A file is opened, read
/// and sent by the threads of its [`Device`].
pub struct Payload(pub(crate) Content);

/// A payload's content, from the least prepared to what is ready to be sent.
pub(crate) enum Content {
    Deferred(BoxFuture<'static, Result<Content, HandlerError>>),
    /// A file whose device is not known yet.
    Unplaced(FileSegment),
    Unloaded(Load),
    File(DeviceFile),
    Pinned(Pinned),
    Feed(Feed),
    Memory(Bytes),
}

/// What a device must do before a payload's header may leave.
pub(crate) enum Load {
    File(DeviceFile),
    Custom(Device, Find),
}

type Find = Box<dyn FnOnce(&DiskThread) -> Result<Payload, HandlerError> + Send>;

impl Payload {
    /// Content that is found only when it is next to be sent, so that a long queue holds neither
    /// memory nor descriptors. Once started, the future is polled until it ends or the connection
    /// does. It holds up later chunks and downloads of its connection, but no RPCs.
    pub fn deferred(
        content: impl Future<Output = Result<ManagedBuffer, HandlerError>> + Send + 'static,
    ) -> Self {
        Self(Content::Deferred(Box::pin(async { Ok(content.await?.into()) })))
    }

    /// Content that `find` gets on one of the threads of `device`, where it may block.
    ///
    /// A connection runs several of these at once when they wait for their disks, and many in one
    /// job when they do not. A file is sent as `find` gives it, so pass it through
    /// [`FileSegment::load`]: an error after the header has left would close the connection.
    /// `find` may also give a payload on another device, to go on there.
    pub fn on_device(
        device: Device,
        find: impl FnOnce(&DiskThread) -> Result<Self, HandlerError> + Send + 'static,
    ) -> Self {
        Self(Content::Unloaded(Load::Custom(device, Box::new(find))))
    }

    /// The first `len` bytes of `stream`, which is polled on the connection's own task. Nothing
    /// else leaves on the connection meanwhile. If it fails or ends short, the connection closes,
    /// because the protocol cannot cancel a body.
    pub fn from_stream<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        stream: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
        len: u64,
    ) -> Self {
        Self(Content::Feed(Feed::from_stream(stream, len)))
    }

    /// Names the device of a file, which is otherwise found from the segment's path.
    #[must_use]
    pub fn with_device(self, device: Device) -> Self {
        self.map_file(|segment| Content::Unloaded(Load::File(DeviceFile::new(segment, device))))
    }

    /// Reads a file, or the start of a large one, through this pool first.
    #[must_use]
    pub fn with_disk_pool(self, pool: DiskPool) -> Self {
        self.map_file(|segment| {
            Self::deferred(async move { Ok(pool.run(move || segment.load()).await?) }).0
        })
    }

    fn map_file(self, map: impl FnOnce(FileSegment) -> Content + Send + 'static) -> Self {
        Self(match self.0 {
            Content::Unplaced(segment) => map(segment),
            Content::Deferred(content) => {
                Content::Deferred(Box::pin(async { Ok(Self(content.await?).map_file(map).0) }))
            }
            other => other,
        })
    }
}

impl<B: Into<ManagedBuffer>> From<B> for Payload {
    fn from(buffer: B) -> Self {
        Self(buffer.into().into())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").finish_non_exhaustive()
    }
}

impl Content {
    /// The size of the body, once it is ready to be sent.
    pub(crate) fn ready_len(&self) -> Option<u64> {
        match self {
            Self::Memory(bytes) => Some(bytes.len() as u64),
            Self::File(file) => Some(file.len()),
            Self::Pinned(pinned) => Some(pinned.len()),
            Self::Feed(feed) => Some(feed.remaining()),
            Self::Deferred(_) | Self::Unplaced(_) | Self::Unloaded(_) => None,
        }
    }

    /// The memory that it owns, as far as that can be seen.
    pub(crate) fn heap_size(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::Deferred(future) => size_of_val(&**future),
            Self::Unloaded(Load::Custom(_, find)) => size_of_val(&**find),
            _ => 0,
        }
    }
}

impl From<ManagedBuffer> for Content {
    fn from(buffer: ManagedBuffer) -> Self {
        match buffer {
            ManagedBuffer::Memory(bytes) => Self::Memory(bytes),
            ManagedBuffer::File(segment) => Self::Unplaced(segment),
        }
    }
}

impl Load {
    pub(crate) fn device(&self) -> &Device {
        match self {
            Self::File(file) => &file.device,
            Self::Custom(device, _) => device,
        }
    }

    /// A file that `pin` does not take is left for the device to send.
    pub(crate) fn run(
        self,
        thread: &DiskThread,
        pin: impl FnOnce(&FileSegment) -> Option<Pinned>,
    ) -> Result<Content, HandlerError> {
        let (content, device) = match self {
            Self::File(file) => match pin(&file) {
                Some(pinned) => return Ok(Content::Pinned(pinned)),
                None => (file.load()?.into(), file.device.clone()),
            },
            Self::Custom(device, find) => match guarded(|| find(thread))??.0 {
                Content::Unplaced(segment) if let Some(pinned) = pin(&segment) => {
                    return Ok(Content::Pinned(pinned));
                }
                content => (content, device),
            },
        };
        Ok(match content {
            Content::Unplaced(segment) => Content::File(DeviceFile::new(segment, device)),
            other => other,
        })
    }
}
