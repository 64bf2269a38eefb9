//! Parses an object once, however many watches deliver it.
//!
//! Each selector has a watch of its own. Without this, twenty Services that select the same Pods
//! would hold twenty copies of each.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use super::{mutex::lock, watch::UnparsedObject};
use crate::model::watched::Watched;

/// The type of an object, and its namespace, name and version.
type ObjectVersion = (TypeId, Box<str>);

#[derive(Default)]
pub struct SharedObjects(Mutex<HashMap<ObjectVersion, Weak<dyn Any + Send + Sync>>>);

impl SharedObjects {
    /// The copy that another cache holds, or else a new one. The error is that of [`Watched::read`].
    pub fn read<T: Watched>(&self, unparsed: &UnparsedObject) -> Result<Arc<T>, String> {
        let version = unparsed
            .metadata
            .resource_version
            .as_deref()
            .unwrap_or_default();
        let identity = format!("{} {} {version}", unparsed.namespace(), unparsed.name());
        let key = (TypeId::of::<T>(), identity.into());
        let mut objects = lock(&self.0);
        if let Some(existing) = objects.get(&key).and_then(Weak::upgrade)
            && let Ok(object) = existing.downcast()
        {
            return Ok(object);
        }
        let object = Arc::new(T::read(unparsed.json.get())?);
        // Dead entries are dropped only when the map would otherwise grow, so that most inserts
        // make no sweep.
        if objects.len() == objects.capacity() {
            objects.retain(|_, object| object.strong_count() > 0);
        }
        objects.insert(key, Arc::downgrade(&object) as Weak<dyn Any + Send + Sync>);
        Ok(object)
    }
}
