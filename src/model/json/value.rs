//! Accessors for JSON values that never fail.

#[cfg(feature = "cli")]
use std::slice::IterMut;

use serde_json::Value;

/// Lenient access to a JSON value. A value that is missing or has another type reads as empty.
pub trait Json {
    /// The value as a string.
    fn text(&self) -> &str;
    /// The value as an array.
    fn items(&self) -> &[Value];
    /// The object's `metadata.name`.
    #[cfg(feature = "cli")]
    fn name(&self) -> &str;
    /// The object's `kind`.
    #[cfg(feature = "cli")]
    fn kind(&self) -> &str;
    /// The field `key`, which is added if it is missing. A value that is not an object is first
    /// replaced by an empty one.
    #[cfg(feature = "cli")]
    fn at(&mut self, key: &str) -> &mut Value;
    /// The value as an array to change. A value that is not an array is replaced by an empty one.
    #[cfg(feature = "cli")]
    fn list(&mut self) -> &mut Vec<Value>;
    /// The items of the array at a JSON pointer, if there is one.
    #[cfg(feature = "cli")]
    fn each_mut(&mut self, pointer: &str) -> IterMut<'_, Value>;
    /// Removes `key` from the object at a JSON pointer, and keeps the order of the other keys.
    #[cfg(feature = "cli")]
    fn take_out(&mut self, pointer: &str, key: &str) -> Option<Value>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    #[cfg(feature = "cli")]
    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    #[cfg(feature = "cli")]
    fn kind(&self) -> &str {
        self["kind"].text()
    }

    #[cfg(feature = "cli")]
    fn at(&mut self, key: &str) -> &mut Value {
        // Mutable indexing turns a null into an object, and panics on any other type.
        if !self.is_object() {
            *self = Value::Null;
        }
        &mut self[key]
    }

    #[cfg(feature = "cli")]
    fn list(&mut self) -> &mut Vec<Value> {
        match self {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list()
            }
        }
    }

    #[cfg(feature = "cli")]
    fn each_mut(&mut self, pointer: &str) -> IterMut<'_, Value> {
        match self.pointer_mut(pointer) {
            Some(Value::Array(items)) => items.iter_mut(),
            _ => IterMut::default(),
        }
    }

    #[cfg(feature = "cli")]
    fn take_out(&mut self, pointer: &str, key: &str) -> Option<Value> {
        let object = self.pointer_mut(pointer)?.as_object_mut()?;
        object.shift_remove(key)
    }
}
