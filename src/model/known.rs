//! Tells an object that is absent from one that has not been read.

use std::sync::Arc;

/// What is known of one object.
///
/// This is not an `Option`, because a failed read must never pass for a missing object.
#[derive(Debug, Default)]
pub enum Known<T> {
    /// No read has succeeded, so nothing may be decided from this object.
    #[default]
    Unread,
    /// The API server has said that the object does not exist.
    Absent,
    Present(Arc<T>),
}

impl<T> Known<T> {
    /// The object, if it is present.
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Present(object) => Some(object),
            Self::Unread | Self::Absent => None,
        }
    }

    /// Converts a present object, and keeps the other two states.
    pub fn map<U>(&self, convert: impl FnOnce(&T) -> U) -> Known<U> {
        match self {
            Self::Unread => Known::Unread,
            Self::Absent => Known::Absent,
            Self::Present(object) => Known::Present(Arc::new(convert(object))),
        }
    }

    /// Whether the object is known to be either present or absent.
    pub fn is_read(&self) -> bool {
        !matches!(self, Self::Unread)
    }
}

/// Converts the result of a successful read, in which `None` means absent.
impl<T> From<Option<T>> for Known<T> {
    fn from(object: Option<T>) -> Self {
        match object {
            Some(object) => Self::Present(Arc::new(object)),
            None => Self::Absent,
        }
    }
}

// A derived `Clone` would require `T: Clone`, which the `Arc` makes unnecessary.
impl<T> Clone for Known<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Unread => Self::Unread,
            Self::Absent => Self::Absent,
            Self::Present(object) => Self::Present(object.clone()),
        }
    }
}
