//! Deleting an application's directories, and nothing else.
//!
//! Anyone can register any path below a root, so a registration alone proves nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use emberwire_transport::DiskThread;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

use super::application::Application;
use super::disk::open_dir;

/// Each level holds a descriptor and a stack frame. Spark's directories are one level deep.
const MAX_DEPTH: usize = 64;

/// What must survive. All paths are resolved.
#[derive(Debug)]
pub(super) struct Protected {
    pub(super) roots: Vec<PathBuf>,
    pub(super) state_dirs: Vec<PathBuf>,
    pub(super) applications: Vec<Arc<Application>>,
}

impl Protected {
    /// Gives each directory with the reason to keep it, if there is one. This touches no disk.
    pub(super) fn judge(&self, dirs: BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Option<String>> {
        let mut verdicts: BTreeMap<PathBuf, _> =
            dirs.iter().map(|dir| (dir.clone(), self.reason_in_layout(dir))).collect();

        let others: Vec<_> =
            self.applications.iter().map(|app| (app, app.holders_of_files())).collect();
        // Their directories, and every folder that holds one of those.
        let (mut theirs, mut holders) = (HashMap::new(), HashMap::new());
        for (app, executors) in &others {
            for dir in executors.iter().flat_map(|executor| &executor.dirs) {
                theirs.insert(dir.path(), &app.id);
                let below_ours = dir.path().ancestors().filter(|dir| verdicts.contains_key(*dir));
                holders.extend(below_ours.map(|dir| (dir, &app.id)));
            }
        }
        for (dir, verdict) in &mut verdicts {
            let around = || dir.ancestors().find_map(|dir| theirs.get(dir));
            if let Some(other) = holders.get(dir.as_path()).or_else(around) {
                verdict.get_or_insert_with(|| format!("it overlaps a directory of {other:?}"));
            }
        }
        verdicts
    }

    fn reason_in_layout(&self, dir: &Path) -> Option<String> {
        let overlaps = |state: &PathBuf| state.starts_with(dir) || dir.starts_with(state);
        let reason = if self.roots.iter().any(|root| root.starts_with(dir)) {
            "it is a root, or holds one"
        } else if self.state_dirs.iter().any(overlaps) {
            "it holds the service's state"
        } else if !self.roots.iter().any(|root| dir.starts_with(root)) {
            "it is not below a root"
        } else {
            return None;
        };
        Some(reason.into())
    }
}

/// The directories that an application's executors have registered.
pub(super) fn registered_dirs(application: &Application) -> BTreeSet<PathBuf> {
    let executors = application.executors();
    executors.iter().flat_map(|executor| &executor.dirs).map(|dir| dir.path().into()).collect()
}

/// Each `ROOT/APP_ID` that is or holds one of those. The id is compared with a name in a resolved
/// path and never joined to one, so an id such as `..` leads nowhere.
pub(super) fn own_folders(application: &Application, roots: &[PathBuf]) -> BTreeSet<PathBuf> {
    let is_own = |folder: &&Path| {
        folder.file_name().is_some_and(|name| name == &*application.id)
            && roots.iter().any(|root| folder.parent() == Some(root))
    };
    let dirs = registered_dirs(application);
    dirs.iter().flat_map(|dir| dir.ancestors().filter(is_own)).map(Into::into).collect()
}

/// Deletes a directory with all that is in it, as far as it can, and gives the first failure. It
/// follows no link, in `dir` or below, and enters no other mount. This waits for the disk.
pub(super) fn remove_tree(dir: &Path, thread: &DiskThread) -> io::Result<()> {
    let (Some(parent), Some(name)) = (dir.parent(), dir.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let removed = open_dir(parent)
        .and_then(|parent| remove_dir(parent.as_fd(), name, mount_of(parent.as_fd())?, 0, thread));
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::LOOP | Errno::NOTDIR)) => {
            Err(io::Error::other("its path leads through a link, or to no directory"))
        }
        removed => removed,
    }
}

fn remove_dir(
    parent: BorrowedFd<'_>,
    name: &OsStr,
    mount: Mount,
    depth: usize,
    thread: &DiskThread,
) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let dir = openat(parent, name, flags, Mode::empty())?;
    if mount_of(dir.as_fd())? != mount {
        return Err(io::Error::other(format!("{name:?} is a mount point")));
    }
    if depth == MAX_DEPTH {
        return Err(io::Error::other(format!("it is more than {MAX_DEPTH} levels deep")));
    }
    let mut outcome = Ok(());
    for entry in Dir::read_from(&dir)? {
        thread.end_step();
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let removed = match unlinkat(&dir, name, AtFlags::empty()) {
            // Linux and macOS differ in how they say that it is a directory.
            Err(Errno::ISDIR | Errno::PERM) => {
                remove_dir(dir.as_fd(), name, mount, depth + 1, thread)
            }
            removed => removed.map_err(Into::into),
        };
        if removed.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            outcome = outcome.and(removed);
        }
    }
    outcome.and_then(|()| Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?))
}

/// A device and, on Linux, the id of a mount, which tells a bind mount from its surroundings.
type Mount = (u64, Option<u64>);

fn mount_of(dir: BorrowedFd<'_>) -> io::Result<Mount> {
    let device = fs::File::from(dir.try_clone_to_owned()?).metadata()?.dev();
    if !cfg!(target_os = "linux") {
        return Ok((device, None));
    }
    // `statx` has this only from Linux 5.8 on.
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", dir.as_raw_fd()))
        .map_err(|error| io::Error::other(format!("cannot tell its mount: {error}")))?;
    Ok((device, info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())))
}
