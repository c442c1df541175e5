//! Choosing which peers to close while the budget is spent.

use std::collections::BTreeMap;
use std::task::Waker;

use rustc_hash::FxHashMap;

/// Where a connection stands with the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Fine,
    /// It waits for the budget.
    Waiting,
    /// Its peer lags, and it holds this many bytes.
    Lagging(usize),
}

#[derive(Debug, Default)]
pub(super) struct Laggards {
    waiters: usize,
    /// By what they hold, and their account's number.
    candidates: BTreeMap<(usize, u64), Waker>,
    /// Those that were chosen and have not closed yet, with what they hold.
    chosen: FxHashMap<u64, usize>,
}

impl Laggards {
    /// Records an account's standing, and says whether it must close. `waker` wakes it if it is
    /// chosen later. The budget is spent until `excess` bytes come back.
    pub(super) fn update(
        &mut self,
        account: u64,
        [before, now]: [Standing; 2],
        waker: &Waker,
        excess: usize,
    ) -> bool {
        match before {
            Standing::Fine => {}
            Standing::Waiting => self.waiters -= 1,
            Standing::Lagging(held) => drop(self.candidates.remove(&(held, account))),
        }
        // The choice is made afresh: it may have caught up, or the waiters may have gone.
        self.chosen.remove(&account);
        match now {
            Standing::Fine => {}
            Standing::Waiting => self.waiters += 1,
            Standing::Lagging(held) => drop(self.candidates.insert((held, account), waker.clone())),
        }

        let mut leaving: usize = self.chosen.values().sum();
        while self.waiters > 0
            && leaving < excess
            && let Some(((held, largest), waker)) = self.candidates.pop_last()
        {
            leaving += held;
            self.chosen.insert(largest, held);
            if largest != account {
                waker.wake();
            }
        }
        self.chosen.contains_key(&account)
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Fine, Lagging, Waiting};
    use super::*;

    #[test]
    fn the_largest_go_and_only_as_many_as_a_waiter_needs() {
        let mut laggards = Laggards::default();
        let mut update = |account, change| laggards.update(account, change, Waker::noop(), 450);
        for (account, held) in [(1, 100), (2, 300), (3, 200)] {
            assert!(!update(account, [Fine, Lagging(held)]), "nobody waits yet");
        }
        assert!(!update(4, [Fine, Waiting]));
        let closes = [(1, 100), (2, 300), (3, 200)].map(|(id, n)| update(id, [Lagging(n); 2]));
        assert_eq!(closes, [false, true, true]);
    }

    #[test]
    fn a_peer_that_catches_up_is_spared_and_the_next_is_chosen() {
        let mut laggards = Laggards::default();
        let mut update = |account, change| laggards.update(account, change, Waker::noop(), 50);
        update(1, [Fine, Lagging(100)]);
        update(2, [Fine, Lagging(300)]);
        update(3, [Fine, Waiting]);
        assert!(!update(2, [Lagging(300), Fine]));
        assert!(update(1, [Lagging(100); 2]));
    }
}
