//! The real files. They lie in directories that the application may change at any time.
//!
//! No descriptor outlives a call, and no link is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use emberwire_transport::DiskThread;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, renameat, unlinkat};

use super::job::{Files, Written};
use crate::service::disk::open_dir;

/// Without `NONBLOCK`, opening a FIFO would wait for a reader.
const APPEND: OFlags = OFlags::WRONLY
    .union(OFlags::APPEND)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);
/// No more blocks join a write of this size, so that a slow disk is not taken for one that hangs.
const LONG_WRITE: usize = 2 << 20;

pub(super) struct LocalFiles<'a>(pub(super) &'a DiskThread);

impl Files for LocalFiles<'_> {
    fn append(
        &self,
        path: &Path,
        known: Option<Written>,
        content: &[Bytes],
        sync: bool,
    ) -> io::Result<Written> {
        let (dir, name) = self.enter(path)?;
        let flags = if known.is_some() { APPEND } else { APPEND | OFlags::CREATE | OFlags::EXCL };
        let mut file = File::from(openat(dir, name, flags, Mode::from_raw_mode(0o666))?);
        let metadata = file.metadata()?;
        let mut found = Written { inode: (metadata.dev(), metadata.ino()), len: metadata.len() };
        if !metadata.is_file() || metadata.nlink() != 1 || known.is_some_and(|it| it != found) {
            return Err(io::Error::other("something else has changed the file"));
        }

        let mut slices: Vec<_> = content.iter().map(|bytes| IoSlice::new(bytes)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let mut len = 0;
            let fits = |slice: &&IoSlice<'_>| {
                len += slice.len();
                len - slice.len() < LONG_WRITE
            };
            let count = rest.iter().take_while(fits).count();
            match file.write_vectored(&rest[..count]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    found.len += written as u64;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            self.0.end_step();
        }
        if sync {
            file.sync_all()?;
        }
        Ok(found)
    }

    fn rename(&self, path: &Path, name: &str) -> io::Result<()> {
        let (dir, old) = self.enter(path)?;
        Ok(renameat(&dir, old, &dir, name)?)
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(&str)) -> io::Result<()> {
        let (parent, name) = self.enter(dir)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        for entry in Dir::new(openat(parent, name, flags, Mode::empty())?)? {
            entry?.file_name().to_str().into_iter().for_each(&mut *each);
            self.0.end_step();
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (dir, name) = self.enter(path)?;
        Ok(unlinkat(dir, name, AtFlags::empty())?)
    }
}

impl LocalFiles<'_> {
    /// The directory that holds `path`, and the name in it.
    fn enter<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        self.0.end_step();
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((open_dir(dir)?, name))
    }
}
