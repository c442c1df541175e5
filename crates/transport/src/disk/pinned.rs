//! A file's pages, held in a pipe, so that an event loop can send them without touching the file.
//!
//! A device could send the file itself. But each time that the socket filled, the work would go to
//! the event loop and back, and the two threads would contend for the socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use emberwire_buffer::FileSegment;

use crate::core::SMALL;

/// The most that Linux lets a pipe hold, unless it is told otherwise.
const PIPE_SIZE: u64 = 1 << 20;
/// A quarter of what all pipes of one user may hold before new ones are kept small.
const MAX_PIPES: usize = 16;

static OPEN_PIPES: AtomicUsize = AtomicUsize::new(0);

/// Pins files one after another. They share pipes, and so must be sent in that order.
#[derive(Default)]
pub(crate) struct Pinner {
    filling: Option<Filling>,
    has_failed: bool,
}

struct Filling {
    pipe: Arc<Pipe>,
    inlet: OwnedFd,
    room: u64,
}

/// Bytes that are next in a pipe once those pinned before them have been sent.
pub(crate) struct Pinned {
    pipe: Arc<Pipe>,
    len: u64,
}

struct Pipe {
    outlet: OwnedFd,
    _place: Place,
}

/// One of [`MAX_PIPES`].
struct Place;

impl Pinner {
    /// Reads the file, which may wait for the disk. `None` if it is too small or too large, no pipe
    /// is to be had, or the read fails.
    pub(crate) fn pin(&mut self, file: &FileSegment) -> Option<Pinned> {
        // A pipe holds whole pages.
        let page = rustix::param::page_size() as u64;
        let span = (file.offset() % page + file.len()).next_multiple_of(page);
        if self.has_failed || span > PIPE_SIZE || file.len() < SMALL as u64 {
            return None;
        }
        let filling = self.filling.take().filter(|filling| filling.room >= span);
        let filled = filling.or_else(Filling::new).and_then(|mut filling| {
            sys::fill(&filling.inlet, file).ok()?;
            filling.room -= span;
            Some(filling)
        });
        self.has_failed = filled.is_none();
        self.filling = filled;
        Some(Pinned { pipe: self.filling.as_ref()?.pipe.clone(), len: file.len() })
    }

    pub(crate) fn is_used(&self) -> bool {
        self.filling.is_some()
    }
}

impl Filling {
    fn new() -> Option<Self> {
        let one_more = |open| Some(open + 1).filter(|open| *open <= MAX_PIPES);
        let place = OPEN_PIPES.try_update(Relaxed, Relaxed, one_more).map(|_| Place).ok()?;
        let (outlet, inlet) = sys::pipe().ok()?;
        Some(Self { pipe: Arc::new(Pipe { outlet, _place: place }), inlet, room: PIPE_SIZE })
    }
}

impl Pinned {
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Sends some of it, and never waits. `more` says that other bytes follow at once.
    pub(crate) fn send_to(&mut self, socket: impl AsFd, more: bool) -> io::Result<usize> {
        let sent = sys::drain(&self.pipe.outlet, socket, self.len as usize, more)?;
        self.len -= sent as u64;
        if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(sent) }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        OPEN_PIPES.fetch_sub(1, Relaxed);
    }
}

#[cfg(target_os = "linux")]
mod sys {
    use rustix::io::retry_on_intr;
    use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

    use super::{AsFd, FileSegment, OwnedFd, PIPE_SIZE, io};

    pub(super) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&inlet, PIPE_SIZE as usize)?;
        Ok((outlet, inlet))
    }

    pub(super) fn fill(inlet: &OwnedFd, segment: &FileSegment) -> io::Result<()> {
        let Some(file) = segment.file() else { return fill(inlet, &segment.open()?) };
        let (mut offset, mut left) = (segment.offset(), segment.len() as usize);
        while left > 0 {
            match splice(file, Some(&mut offset), inlet, None, left, SpliceFlags::NONBLOCK)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                moved => left -= moved,
            }
        }
        Ok(())
    }

    pub(super) fn drain(
        outlet: &OwnedFd,
        socket: impl AsFd,
        len: usize,
        more: bool,
    ) -> io::Result<usize> {
        let flags = if more { SpliceFlags::MORE } else { SpliceFlags::empty() };
        Ok(retry_on_intr(|| splice(outlet, None, &socket, None, len, flags))?)
    }
}

#[cfg(not(target_os = "linux"))]
mod sys {
    use super::{AsFd, FileSegment, OwnedFd, io};

    pub(super) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn fill(_: &OwnedFd, _: &FileSegment) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn drain(_: &OwnedFd, _: impl AsFd, _: usize, _: bool) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn pinned_bytes_outlive_their_file_and_a_failed_read_spoils_none_before_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let content = Vec::from_iter((0..=250).cycle().take(1_500_000));
        std::fs::write(&file, &content).unwrap();
        let ranges = [4095..604_096, 1..20_002, 700_001..1_400_000];
        let segment = |start: usize, end: usize| {
            FileSegment::new(file.path(), start as u64, (end - start) as u64)
        };

        let mut pinner = Pinner::default();
        assert!(
            pinner.pin(&segment(1, 1 + PIPE_SIZE as usize)).is_none(),
            "it spans a page too many"
        );
        let pinned =
            ranges.clone().map(|range| pinner.pin(&segment(range.start, range.end)).unwrap());
        assert!(pinner.pin(&segment(1_490_000, 1_510_000)).is_none(), "the file is too short");
        drop(file);

        let (socket, mut peer) = UnixStream::pair().unwrap();
        let sender = std::thread::spawn(move || {
            for mut pinned in pinned {
                while pinned.len() > 0 {
                    pinned.send_to(&socket, false).unwrap();
                }
            }
        });
        let mut received = Vec::new();
        peer.read_to_end(&mut received).unwrap();
        sender.join().unwrap();
        assert!(received == ranges.map(|range| &content[range]).concat());
    }
}
