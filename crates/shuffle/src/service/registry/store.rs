//! The registrations on disk.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::Executor;
use crate::ExecutorShuffleInfo;
use crate::service::error::StateError;

const FILE_NAME: &str = "registry.redb";
/// Raised whenever an older release would misread the tables.
const FORMAT_VERSION: u32 = 1;

const FORMAT: TableDefinition<&str, u32> = TableDefinition::new("format");
const EXECUTORS: TableDefinition<Key, Record> = TableDefinition::new("executors");

/// The application and the executor.
type Key = (&'static str, &'static str);
/// The directories as registered and as resolved, their subdirectories, and the shuffle manager.
type Record = (Vec<&'static str>, Vec<&'static [u8]>, i32, &'static str);

/// Every call waits for the disk, and a write that has returned survives a power cut.
#[derive(Debug)]
pub(super) struct Store {
    path: PathBuf,
    /// `None` after a failed write, which leaves a database unusable until it is opened again.
    database: Option<Database>,
}

impl Store {
    /// Opens the store in a directory, or makes an empty one, and gives all that it holds.
    pub(super) fn open(dir: &Path) -> Result<(Self, Vec<Executor>), StateError> {
        let path = dir.join(FILE_NAME);
        let loaded = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(dir, &path),
            _ => Ok(()),
        };
        let database = loaded.and_then(|()| open(&path)).map_err(|error| explain(&path, error))?;
        match format_version(&database).map_err(|error| explain(&path, error))? {
            FORMAT_VERSION => {}
            found => return Err(StateError::Version { path, found, supported: FORMAT_VERSION }),
        }
        let executors = load(&database).map_err(|error| explain(&path, error))?;
        Ok((Self { path, database: Some(database) }, executors))
    }

    pub(super) fn insert(&mut self, executor: &Executor) -> Result<(), StateError> {
        let Executor { app_id, exec_id, info, resolved_dirs, .. } = executor;
        let record = (
            info.local_dirs.iter().map(String::as_str).collect(),
            resolved_dirs.iter().map(|dir| dir.as_os_str().as_bytes()).collect(),
            info.sub_dirs_per_local_dir,
            info.shuffle_manager.as_str(),
        );
        self.write(|table| table.insert((app_id.as_str(), exec_id.as_str()), record).map(drop))
    }

    pub(super) fn remove<'a>(
        &mut self,
        executors: impl IntoIterator<Item = &'a Executor>,
    ) -> Result<(), StateError> {
        self.write(|table| {
            executors.into_iter().try_for_each(|executor| {
                table.remove((executor.app_id.as_str(), executor.exec_id.as_str())).map(drop)
            })
        })
    }

    fn write(
        &mut self,
        change: impl FnOnce(&mut Table<Key, Record>) -> redb::Result<()>,
    ) -> Result<(), StateError> {
        let write = || {
            let database = self.database.take().map_or_else(|| open(&self.path), Ok)?;
            let mut transaction = database.begin_write()?;
            // With one phase, damage to the last commit looks like a crash during it, and the
            // registration that it acknowledged would be dropped in silence.
            transaction.set_two_phase_commit(true);
            change(&mut transaction.open_table(EXECUTORS)?)?;
            transaction.commit()?;
            self.database = Some(database);
            Ok(())
        };
        write().map_err(|error| explain(&self.path, error))
    }
}

/// The file appears only when it is complete, so an empty one can only be a damaged one.
fn create(dir: &Path, path: &Path) -> Result<(), redb::Error> {
    let draft = path.with_extension("new");
    File::create(&draft)?;
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(FORMAT)?.insert("version", FORMAT_VERSION)?;
    transaction.open_table(EXECUTORS)?;
    transaction.commit()?;
    database.close()?;
    fs::rename(&draft, path)?;
    // The state directory may be as new as the file.
    dir.ancestors().take(2).try_for_each(|dir| Ok(File::open(dir)?.sync_all()?))
}

fn open(path: &Path) -> Result<Database, redb::Error> {
    Ok(Database::builder().set_cache_size(1 << 20).set_check_integrity_on_open(true).open(path)?)
}

fn format_version(database: &Database) -> Result<u32, redb::Error> {
    let table = database.begin_read()?.open_table(FORMAT)?;
    let version = table.get("version")?.map(|version| version.value());
    version.ok_or_else(|| redb::Error::Corrupted("it has no format version".into()))
}

fn load(database: &Database) -> Result<Vec<Executor>, redb::Error> {
    let mut executors = Vec::new();
    for entry in database.begin_read()?.open_table(EXECUTORS)?.iter()? {
        let (key, record) = entry?;
        let ((app_id, exec_id), (dirs, resolved, sub_dirs, manager)) =
            (key.value(), record.value());
        let info = ExecutorShuffleInfo {
            local_dirs: dirs.into_iter().map(String::from).collect(),
            sub_dirs_per_local_dir: sub_dirs,
            shuffle_manager: manager.into(),
        };
        let resolved = resolved.into_iter().map(|dir| OsStr::from_bytes(dir).into()).collect();
        executors.push(Executor::new(app_id.into(), exec_id.into(), info, resolved));
    }
    Ok(executors)
}

fn explain(path: &Path, error: redb::Error) -> StateError {
    let path = path.into();
    match error {
        redb::Error::DatabaseAlreadyOpen => StateError::Locked { path },
        redb::Error::Io(cause) if cause.raw_os_error().is_some() => StateError::Io { path, cause },
        error => StateError::Damaged { path, reason: error.to_string() },
    }
}
