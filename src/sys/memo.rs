//! Work that is done once for each key, however many threads ask for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::anyhow;

type Slot<V> = Arc<Mutex<Option<V>>>;

/// A thread waits while another works on the same key. Work that runs on one of rayon's threads must not call rayon,
/// which may meanwhile give that thread a job that asks for the same key.
pub struct Memo<K, V>(Mutex<BTreeMap<K, Slot<V>>>);

/// A memo that also keeps the message of each failure.
pub type Outcomes<K, V> = Memo<K, Result<V, String>>;

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V> Memo<K, V> {
    /// Gives `work` the key's value to read or to change, and keeps other threads from it meanwhile.
    pub fn with<T>(&self, key: K, work: impl FnOnce(&mut Option<V>) -> T) -> T {
        let slot = locked(&self.0).entry(key).or_default().clone();
        work(&mut locked(&slot))
    }
}

impl<K: Ord + Clone, V: Clone> Memo<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        let slot = locked(&self.0).get(key)?.clone();
        locked(&slot).clone()
    }

    pub fn insert(&self, key: K, value: V) {
        self.with(key, |slot| *slot = Some(value));
    }

    /// After a failure, the next caller tries again.
    pub fn get_or_try<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        self.with(key, |slot| match slot {
            Some(value) => Ok(value.clone()),
            None => Ok(slot.insert(make()?).clone()),
        })
    }

    pub fn to_map(&self) -> BTreeMap<K, V> {
        let slots = locked(&self.0).clone().into_iter();
        slots
            .filter_map(|(key, slot)| Some((key, locked(&slot).clone()?)))
            .collect()
    }
}

impl<K: Ord, V: Clone> Outcomes<K, V> {
    /// After a failure, each later caller gets its message.
    pub fn once(&self, key: K, make: impl FnOnce() -> anyhow::Result<V>) -> anyhow::Result<V> {
        self.with(key, |slot| {
            if let Some(outcome) = slot {
                return outcome.clone().map_err(|message| anyhow!(message));
            }
            let outcome = make();
            *slot = Some(outcome.as_ref().cloned().map_err(|it| format!("{it:#}")));
            outcome
        })
    }
}
