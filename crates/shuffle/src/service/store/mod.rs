//! The state on disk.
//!
//! `files` is one folder's content, which `tables` and `secret_file` make up. `home` chooses a
//! folder and keeps it in order, and `keeper` is the thread that does all this for a service.

mod files;
mod home;
mod keeper;
mod offline;
mod secret_file;
mod state_dir;
mod tables;

pub(super) use self::home::{AdminSocket, Home};
pub(super) use self::keeper::Keeper;
pub use self::offline::StoredState;
pub(super) use self::state_dir::{FileId, socket_path};
pub(super) use self::tables::FORMAT_VERSION;
