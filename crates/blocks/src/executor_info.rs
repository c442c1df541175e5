use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::layout;

/// Where an executor keeps its files: what it tells the service when it registers.
///
/// ```
/// use emberwire_blocks::ExecutorShuffleInfo;
///
/// let info = ExecutorShuffleInfo::new(["/d0", "/d1", "/d2"]);
/// assert_eq!(info.path("rdd_7_0"), Some("/d1/1e/rdd_7_0".into()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutorShuffleInfo {
    /// The directories over which the files are spread. Their order matters.
    pub local_dirs: Vec<String>,
    /// The subdirectories in each of them (`spark.diskStore.subDirectories`); 64 by default.
    pub sub_dirs_per_local_dir: i32,
    /// The class of the shuffle manager; Spark's sort-based one by default.
    pub shuffle_manager: String,
}

impl ExecutorShuffleInfo {
    /// An executor with these directories and Spark's defaults.
    pub fn new(local_dirs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            local_dirs: local_dirs.into_iter().map(Into::into).collect(),
            sub_dirs_per_local_dir: 64,
            shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
        }
    }

    /// Makes the service of this host a merger of pushed blocks, once this has been registered.
    ///
    /// As Spark's executors do, it makes a directory `merge_manager`, or `merge_manager_<attempt>`,
    /// beside each local one, with subdirectories that their group may write to. It then names
    /// them in [`shuffle_manager`](Self::shuffle_manager). This waits for the disk.
    ///
    /// # Errors
    ///
    /// If a directory cannot be made.
    pub fn create_merge_dirs(&mut self, attempt: Option<i32>) -> io::Result<()> {
        let suffix = attempt.map(|attempt| format!("_{attempt}")).unwrap_or_default();
        let name = format!("merge_manager{suffix}");
        for dir in &self.local_dirs {
            for sub_dir in 0..self.sub_dirs_per_local_dir {
                let path = Path::new(dir).with_file_name(&name).join(format!("{sub_dir:02x}"));
                if !path.is_dir() {
                    fs::create_dir_all(&path)?;
                    fs::set_permissions(&path, Permissions::from_mode(0o770))?;
                }
            }
        }
        let class = self.shuffle_manager.split(':').next().unwrap_or_default();
        let attempt = attempt.map(|id| format!(r#","attemptId":"{id}""#)).unwrap_or_default();
        self.shuffle_manager = format!(r#"{class}:{{"mergeDir":"{name}"{attempt}}}"#);
        Ok(())
    }

    /// Where the executor stores the file of this name, such as `shuffle_0_17_0.index`.
    ///
    /// There is no such place if the name is not a plain file name, or if the executor has no
    /// directories or no subdirectories.
    pub fn path(&self, file_name: &str) -> Option<PathBuf> {
        self.path_among(&self.local_dirs, file_name)
    }

    /// Like [`path`](Self::path), with `dirs` standing in for the local directories, such as
    /// their resolved forms.
    pub fn path_among(&self, dirs: &[impl AsRef<Path>], name: &str) -> Option<PathBuf> {
        layout::path(dirs, self.sub_dirs_per_local_dir, name)
    }
}
