//! The connections of a server, so that it can count them and end them.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::client::TransportClient;
use crate::core::Phase;
use crate::error::ErrorKind;

#[derive(Default)]
pub(super) struct Roster {
    state: Mutex<State>,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    next_id: u64,
    entries: HashMap<u64, Entry>,
    handshaking: BTreeSet<u64>,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Serving,
    Retiring(Duration),
    Draining,
    Stopped,
}

#[derive(Default)]
struct Entry {
    task: Option<AbortHandle>,
    peer: Option<TransportClient>,
}

impl Roster {
    pub(super) fn len(&self) -> usize {
        self.state.lock().entries.len()
    }

    /// Makes an entry for a connection whose task is about to start.
    pub(super) fn add(&self, handshaking: bool) -> u64 {
        let mut state = self.state.lock();
        state.next_id += 1;
        let id = state.next_id;
        state.entries.insert(id, Entry::default());
        state.handshaking.extend(handshaking.then_some(id));
        id
    }

    pub(super) fn started(&self, id: u64, task: AbortHandle) {
        let mut state = self.state.lock();
        if state.stage == Stage::Stopped {
            drop(state);
            task.abort();
        } else if let Some(entry) = state.entries.get_mut(&id) {
            entry.task = Some(task);
        }
    }

    pub(super) fn established(&self, id: u64, peer: &TransportClient) {
        let mut state = self.state.lock();
        state.handshaking.remove(&id);
        if let Some(entry) = state.entries.get_mut(&id) {
            entry.peer = Some(peer.clone());
        }
        state.stage.apply(peer);
    }

    pub(super) fn remove(&self, id: u64) {
        let mut state = self.state.lock();
        state.handshaking.remove(&id);
        state.entries.remove(&id);
        if state.entries.is_empty() {
            self.emptied.notify_waiters();
        }
    }

    /// Ends the oldest handshake if there are more than `limit`, and says whether it did.
    pub(super) fn evict_handshake(&self, limit: usize) -> bool {
        let mut state = self.state.lock();
        let oldest =
            if state.handshaking.len() > limit { state.handshaking.pop_first() } else { None };
        let task = oldest.and_then(|id| state.entries.get(&id)?.task.clone());
        drop(state);
        task.inspect(AbortHandle::abort).is_some()
    }

    /// Ends the handshakes, and lets the other connections finish what they have started.
    pub(super) fn drain(&self) {
        self.enter(Stage::Draining);
        while self.evict_handshake(0) {}
    }

    /// Has every connection close once it has been quiet for so long.
    pub(super) fn retire(&self, quiet: Duration) {
        self.enter(Stage::Retiring(quiet));
    }

    fn enter(&self, stage: Stage) {
        let mut state = self.state.lock();
        state.stage = stage;
        state.entries.values().flat_map(|entry| &entry.peer).for_each(|peer| stage.apply(peer));
    }

    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        state.stage = Stage::Stopped;
        let tasks: Vec<_> =
            state.entries.values_mut().filter_map(|entry| entry.task.take()).collect();
        drop(state);
        tasks.iter().for_each(AbortHandle::abort);
    }

    pub(super) async fn emptied(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.len() == 0 {
                return;
            }
            emptied.await;
        }
    }
}

impl Stage {
    fn apply(self, peer: &TransportClient) {
        let connection = peer.connection();
        connection.advance(match self {
            Self::Serving => return,
            Self::Retiring(quiet) => Phase::Retiring(quiet),
            Self::Draining | Self::Stopped => {
                Phase::Draining(connection.error(ErrorKind::Closed, "the server is shutting down"))
            }
        });
    }
}
