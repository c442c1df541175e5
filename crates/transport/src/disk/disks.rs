//! Finding the device of a path.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use emberwire_buffer::FileSegment;
use parking_lot::Mutex;

use super::device::{Device, DeviceError, DeviceFile};
use super::mounts::Mounts;
use crate::conf::TransportConf;

/// How long the table of mounts is trusted.
const MOUNTS_LIFETIME: Duration = Duration::from_secs(1);
/// When this many folders are remembered, all are forgotten.
const MAX_FOLDERS: usize = 4096;
/// Linux gives up on a path after as many.
const MAX_LINKS: usize = 40;

/// A [`Device`] for each of the host's file systems. Clones share them.
#[derive(Clone)]
pub struct Disks(Arc<Shared>);

struct Shared {
    threads: usize,
    timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    mounts: Mounts,
    mounts_read: Option<Instant>,
    /// By the number of the file system.
    devices: HashMap<String, Device>,
    folders: HashMap<PathBuf, Device>,
}

impl Disks {
    /// Devices with the [threads](TransportConf::with_disk_threads) and the
    /// [timeout](TransportConf::with_disk_timeout) of `conf`.
    pub fn new(conf: &TransportConf) -> Self {
        let (threads, timeout) = (conf.disk_threads(), conf.disk_timeout());
        Self(Arc::new(Shared { threads, timeout, state: Mutex::default() }))
    }

    /// The device of an absolute path that has no links in it. This touches no disk.
    pub fn device_at(&self, path: &Path) -> Device {
        self.with_mounts(|state| {
            let (point, number) = state.mounts.find(path);
            let new = || Device::new(point, self.0.threads, self.0.timeout);
            state.devices.entry(number.into()).or_insert_with(new).clone()
        })
    }

    /// The device of any path, which need not exist. Each link on the way is read by the device
    /// that holds it, so a disk that hangs takes no thread of another.
    ///
    /// # Errors
    ///
    /// If one of those devices is hung.
    pub async fn device(&self, path: &Path) -> Result<Device, DeviceError> {
        let mut resolved = PathBuf::from("/");
        let mut rest = names(&std::path::absolute(path).unwrap_or_default());
        let mut links = 0;
        while let Some(name) = rest.pop() {
            if name == ".." {
                resolved.pop();
                continue;
            }
            let next = resolved.join(name);
            let mut target = None;
            if links < MAX_LINKS && !self.with_mounts(|state| state.mounts.leads_to_mount(&next)) {
                let link = next.clone();
                target = self.device_at(&next).run(|_| fs::read_link(link).ok()).await?;
            }
            let Some(target) = target else {
                resolved = next;
                continue;
            };
            links += 1;
            rest.extend(names(&target));
            if target.is_absolute() {
                resolved = "/".into();
            }
        }
        Ok(self.device_at(&resolved))
    }

    /// The device of the files in `folder`, if [`device_of_folder`](Self::device_of_folder) has
    /// found it before.
    pub(crate) fn known_folder(&self, folder: &Path) -> Option<Device> {
        self.0.state.lock().folders.get(folder).cloned()
    }

    /// Like [`device`](Self::device), but the answer is remembered.
    pub(crate) async fn device_of_folder(&self, folder: &Path) -> Result<Device, DeviceError> {
        if let Some(device) = self.known_folder(folder) {
            return Ok(device);
        }
        let device = self.device(&Path::new(".").join(folder)).await?;
        let folders = &mut self.0.state.lock().folders;
        if folders.len() >= MAX_FOLDERS {
            folders.clear();
        }
        folders.insert(folder.into(), device.clone());
        Ok(device)
    }

    /// Opens a segment on its device, and checks that the file holds all of it.
    pub(crate) async fn open(&self, segment: FileSegment) -> io::Result<DeviceFile> {
        let device = self.device_of_folder(folder_of(&segment)).await?;
        let file = DeviceFile::new(segment, device.clone());
        Ok(device
            .run(move |_| file.open().map(|open| DeviceFile::new(open, file.device.clone())))
            .await??)
    }

    fn with_mounts<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        if state.mounts_read.is_none_or(|read| read.elapsed() >= MOUNTS_LIFETIME) {
            // With no descriptor to spare it cannot be read, and the old one is the better guess.
            if let Some(mounts) = Mounts::read() {
                state.mounts = mounts;
            }
            state.mounts_read = Some(Instant::now());
        }
        action(&mut state)
    }
}

impl fmt::Debug for Disks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.state.lock().devices.values()).finish()
    }
}

/// The folder whose device a segment is taken to be on.
pub(crate) fn folder_of(segment: &FileSegment) -> &Path {
    segment.path().parent().unwrap_or(segment.path())
}

/// The names in a path, last first.
fn names(path: &Path) -> Vec<OsString> {
    let is_name =
        |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_name).rev().map(|name| name.as_os_str().into()).collect()
}
