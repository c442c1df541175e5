//! The system calls, and what stands in for them on systems other than Linux.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

pub(crate) use imp::{open_cached, read_cached, send};

/// Without `NONBLOCK`, opening a FIFO would wait for a writer. Regular files ignore the flag.
const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

pub(crate) fn open(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, READ, Mode::empty())?.into())
}

/// `sendfile` reports the troubles of both its descriptors. These are the socket's.
pub(crate) fn is_socket_error(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(
        error.kind(),
        WouldBlock
            | BrokenPipe
            | ConnectionReset
            | ConnectionAborted
            | NotConnected
            | TimedOut
            | HostUnreachable
            | NetworkUnreachable
    )
}

#[cfg(target_os = "linux")]
mod imp {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::os::fd::BorrowedFd;
    use std::os::unix::fs::FileExt;
    use std::path::Path;

    use rustix::fs::{CWD, FsWord, Mode, ResolveFlags};
    use rustix::io::{Errno, ReadWriteFlags};

    const TMPFS_MAGIC: FsWord = 0x0102_1994;
    /// The most that one `sendfile` moves.
    const MAX_SEND: u64 = 0x7fff_f000;

    /// Opens a file if the kernel can resolve its path from memory.
    pub(crate) fn open_cached(path: &Path) -> io::Result<Option<File>> {
        match rustix::fs::openat2(CWD, path, super::READ, Mode::empty(), ResolveFlags::CACHED) {
            Ok(file) => Ok(Some(file.into())),
            // Not cached; a kernel before 5.12; or a sandbox that forbids the call.
            Err(Errno::AGAIN | Errno::INVAL | Errno::NOSYS | Errno::PERM) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Fills `out` if that needs no disk. Any failure is left for a blocking read to report.
    pub(crate) fn read_cached(file: &File, out: &mut [u8], offset: u64) -> bool {
        // An offset of -1 would mean the descriptor's own position.
        if out.is_empty() || i64::try_from(offset).is_err() {
            return false;
        }
        let len = out.len();
        let flags = ReadWriteFlags::NOWAIT;
        match rustix::io::preadv2(file, &mut [IoSliceMut::new(out)], offset, flags) {
            Ok(read) => read == len,
            // tmpfs refuses the flag, but has no disk to wait for.
            Err(Errno::OPNOTSUPP) => {
                rustix::fs::fstatfs(file).is_ok_and(|stats| stats.f_type == TMPFS_MAGIC)
                    && file.read_exact_at(out, offset).is_ok()
            }
            Err(_) => false,
        }
    }

    pub(crate) fn send(
        socket: BorrowedFd,
        file: &File,
        offset: u64,
        len: u64,
    ) -> io::Result<usize> {
        let mut offset = i64::try_from(offset).map_err(|_| io::ErrorKind::InvalidInput)?;
        let len = len.min(MAX_SEND) as usize;
        loop {
            match nix::sys::sendfile::sendfile64(socket, file, Some(&mut offset), len) {
                Err(nix::errno::Errno::EINTR) => {}
                result => return Ok(result?),
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::fs::File;
    use std::io;
    use std::os::fd::BorrowedFd;
    use std::os::unix::fs::FileExt;
    use std::path::Path;

    pub(crate) fn open_cached(_: &Path) -> io::Result<Option<File>> {
        Ok(None)
    }

    pub(crate) fn read_cached(_: &File, _: &mut [u8], _: u64) -> bool {
        false
    }

    pub(crate) fn send(
        socket: BorrowedFd,
        file: &File,
        offset: u64,
        len: u64,
    ) -> io::Result<usize> {
        let mut piece = vec![0; len.min(64 << 10) as usize];
        let read = file.read_at(&mut piece, offset)?;
        Ok(rustix::io::retry_on_intr(|| rustix::io::write(socket, &piece[..read]))?)
    }
}
