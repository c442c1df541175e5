//! How much memory the page cache of this process can have.

use std::fs;
use std::path::Path;

/// The least of the host's memory and the limits of the process's control groups. `None` on a
/// system that tells neither.
pub(super) fn available() -> Option<u64> {
    available_below(Path::new("/"))
}

fn available_below(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let host = read("proc/meminfo".as_ref()).lines().find_map(|line| {
        let kib = line.strip_prefix("MemTotal:")?.strip_suffix("kB")?;
        Some(kib.trim().parse::<u64>().ok()? << 10)
    });

    let mut limits = Vec::from_iter(host);
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // A group is held to the limits of those above it. No limit reads as `max`.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let limit = |group| read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>();
        limits.extend(groups.filter_map(|group| limit(group).ok()));
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            available_below(root.path())
        };
        assert_eq!(write("proc/self/cgroup", "4:memory:/docker/1\n0::/pod/service\n"), None);
        assert_eq!(write("proc/meminfo", "MemTotal:       8 kB\n"), Some(8192));
        assert_eq!(write("sys/fs/cgroup/pod/service/memory.max", "max\n"), Some(8192));
        assert_eq!(write("sys/fs/cgroup/pod/memory.max", "5000\n"), Some(5000));
        assert_eq!(write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"), Some(4000));
    }
}
