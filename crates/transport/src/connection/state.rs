//! The application's own values for one connection, one of each type.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

type Value = Arc<dyn Any + Send + Sync>;

/// `None` once it is closed.
pub(crate) struct States(Mutex<Option<Vec<Value>>>);

impl States {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub(crate) fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let find = |values: &[Value]| values.iter().find(|v| v.is::<T>())?.clone().downcast().ok();
        if let Some(value) = self.0.lock().as_deref().and_then(find) {
            return value;
        }
        // Made without the lock, since it may ask for another.
        let new = Arc::new(T::default());
        let mut values = self.0.lock();
        values.as_deref().and_then(find).unwrap_or_else(|| {
            values.iter_mut().for_each(|values| values.push(new.clone()));
            new.clone()
        })
    }

    /// Drops the values. One that holds a client would otherwise keep itself alive.
    pub(crate) fn close(&self) {
        let values = self.0.lock().take();
        drop(values);
    }
}
