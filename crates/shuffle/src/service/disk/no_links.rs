//! Opening a path without following any link in it.
//!
//! Checking a path and then opening it leaves a gap in which a link can be swapped in. Here the
//! kernel refuses links as it opens, so there is no gap.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

/// Without `NONBLOCK`, opening a FIFO would wait for a writer. Regular files ignore the flag.
const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// `PATH` needs only the right to enter a directory, not to list it.
#[cfg(target_os = "linux")]
const ENTER: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const ENTER: OFlags = OFlags::RDONLY;

pub(super) fn open(path: &Path) -> io::Result<File> {
    if let Some(opened) = open_at_once(path, READ) {
        return opened.map(File::from);
    }
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Errno::ISDIR.into());
    };
    Ok(rustix::fs::openat(open_dir(dir)?, name, READ | OFlags::NOFOLLOW, Mode::empty())?.into())
}

pub(in crate::service) fn open_dir(path: &Path) -> io::Result<OwnedFd> {
    let flags = ENTER | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    if let Some(opened) = open_at_once(path, flags) {
        return opened;
    }
    let root = rustix::fs::openat(CWD, "/", flags, Mode::empty())?;
    let enter = |dir, name| rustix::fs::openat(dir, name, flags, Mode::empty());
    Ok(path.iter().skip(1).try_fold(root, enter)?)
}

/// Has the kernel do it in one call. `None` if it cannot: before Linux 5.6, or in a sandbox.
#[cfg(target_os = "linux")]
fn open_at_once(path: &Path, flags: OFlags) -> Option<io::Result<OwnedFd>> {
    let resolve = rustix::fs::ResolveFlags::NO_SYMLINKS;
    match rustix::fs::openat2(CWD, path, flags, Mode::empty(), resolve) {
        Err(Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened.map_err(Into::into)),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_at_once(_: &Path, _: OFlags) -> Option<io::Result<OwnedFd>> {
    None
}

/// Whether an error of this module may mean that it met a link.
pub(super) fn met_link(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NOTDIR))
}
