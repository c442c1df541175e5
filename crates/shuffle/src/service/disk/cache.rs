//! The map outputs that were read lately, kept open because opening costs more than reading.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::RwLock;

use super::map_output::MapOutput;

/// An entry may be out of date: check it at each use.
///
/// A full cache evicts nothing, and takes nothing new until it is cleared. Reducers visit map
/// outputs in a cycle, so evicting the oldest would evict exactly the one that is wanted next.
#[derive(Debug)]
pub(in crate::service) struct Cache {
    content: RwLock<Content>,
    max_outputs: usize,
    max_size: u64,
}

#[derive(Debug, Default)]
struct Content {
    outputs: HashMap<MapKey, Arc<MapOutput>>,
    size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MapKey {
    /// The serial number of the registration.
    pub(super) executor: u64,
    pub(super) shuffle_id: i32,
    pub(super) map_id: i64,
}

impl Cache {
    pub(in crate::service) fn new(max_files: usize, max_size: u64) -> Self {
        Self { content: RwLock::default(), max_outputs: max_files / 2, max_size }
    }

    pub(super) fn get(&self, key: MapKey) -> Option<Arc<MapOutput>> {
        self.content.read().outputs.get(&key).cloned()
    }

    pub(super) fn offer(&self, key: MapKey, output: &Arc<MapOutput>) {
        let Content { outputs, size } = &mut *self.content.write();
        let fits = outputs.len() < self.max_outputs && *size + output.size() <= self.max_size;
        if fits
            && output.is_trackable()
            && let Entry::Vacant(entry) = outputs.entry(key)
        {
            *size += entry.insert(output.clone()).size();
        }
    }

    pub(super) fn remove(&self, key: MapKey) -> Option<Arc<MapOutput>> {
        let mut content = self.content.write();
        let output = content.outputs.remove(&key)?;
        content.size -= output.size();
        Some(output)
    }

    /// Closes all files. This may wait for a disk, as deleted files now give their space back.
    pub(in crate::service) fn clear(&self) {
        let content = std::mem::take(&mut *self.content.write());
        drop(content);
    }

    pub(in crate::service) fn files(&self) -> usize {
        self.content.read().outputs.len() * 2
    }

    pub(in crate::service) fn size(&self) -> u64 {
        self.content.read().size
    }
}

impl MapKey {
    pub(super) fn file_name(self, extension: &str) -> String {
        format!("shuffle_{}_{}_0.{extension}", self.shuffle_id, self.map_id)
    }
}
