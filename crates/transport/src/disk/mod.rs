//! Everything that may wait for a disk runs here, on threads that belong to that disk.
//!
//! No probe can tell for certain that a read will not wait, so there is no fast path on an event
//! loop. Work is handed over in batches instead, and comes back as bytes or as pinned pages.

mod device;
mod disks;
mod mounts;
mod pinned;
mod pool;
mod schedule;
mod thread;
mod workers;

pub use device::{Device, DeviceError};
pub(crate) use device::{DeviceFile, Job};
pub use disks::Disks;
pub(crate) use disks::folder_of;
pub(crate) use pinned::{Pinned, Pinner};
pub use pool::DiskPool;
pub use thread::DiskThread;
pub use workers::DeviceStats;
