//! A file that appears whole or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, fchmod, openat, renameat, statat, unlinkat};
use rustix::io::Errno;
use uuid::Uuid;

/// A hidden file beside its target, which it replaces on [`commit`](Self::commit). Dropping it
/// instead removes it. Every call here may wait for a disk.
#[derive(Debug)]
pub(crate) struct Partial {
    file: Arc<File>,
    folder: OwnedFd,
    /// Gone once the file has been renamed.
    hidden: Option<String>,
    target: OsString,
}

impl Partial {
    /// Starts the file at `path`. If that is a link to a file, the link stays.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let path = match path.canonicalize() {
            Ok(resolved) => resolved,
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(Errno::ISDIR.into());
            }
            Err(_) => std::path::absolute(path)?,
        };
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
        Self::create_in(rustix::fs::open(folder, Self::FOLDER, Mode::empty())?, name)
    }

    /// Starts the file `name` in `folder`. It takes the permissions of a file that it will replace.
    pub(crate) fn create_in(folder: OwnedFd, name: &OsStr) -> io::Result<Self> {
        let old_mode = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(old) => match FileType::from_raw_mode(old.st_mode) {
                FileType::RegularFile => Some(Mode::from_raw_mode(old.st_mode & 0o777)),
                FileType::Directory => return Err(Errno::ISDIR.into()),
                _ => return Err(io::Error::other("it exists, and is not a regular file")),
            },
            Err(Errno::NOENT) => None,
            Err(errno) => return Err(errno.into()),
        };
        let hidden = format!(".emberwire-{}", Uuid::new_v4().simple());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&folder, &hidden, flags, old_mode.unwrap_or(Mode::from_raw_mode(0o666)))?;
        if let Some(mode) = old_mode {
            // This only undoes the umask, and some file systems have no permissions to set.
            let _ = fchmod(&file, mode);
        }
        Ok(Self { file: Arc::new(file.into()), folder, hidden: Some(hidden), target: name.into() })
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.file
    }

    /// Gives the file its name. It is not synced, so a power failure may still lose it.
    pub(crate) fn commit(mut self) -> io::Result<()> {
        if let Some(hidden) = &self.hidden {
            renameat(&self.folder, hidden, &self.folder, &self.target)?;
        }
        self.hidden = None;
        Ok(())
    }

    /// How to open a folder only to name files in it, which on Linux needs no right to list it.
    #[cfg(target_os = "linux")]
    pub(crate) const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC).union(OFlags::PATH);
    #[cfg(not(target_os = "linux"))]
    pub(crate) const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
}

impl Drop for Partial {
    fn drop(&mut self) {
        if let Some(hidden) = &self.hidden
            && let Err(error) = unlinkat(&self.folder, hidden, AtFlags::empty())
        {
            tracing::warn!(%error, "cannot remove the partial file {hidden}");
        }
    }
}
