//! Tells an object that is absent from one that has not been read.

use std::sync::Arc;

/// What is known of one object. A failed read is not a missing object.
#[derive(Debug, Default)]
pub enum Known<T> {
    #[default]
    Unread,
    Absent,
    Present(Arc<T>),
}

impl<T> Known<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Present(object) => Some(object),
            _ => None,
        }
    }

    pub fn map<U>(&self, change: impl FnOnce(&T) -> U) -> Known<U> {
        match self {
            Self::Unread => Known::Unread,
            Self::Absent => Known::Absent,
            Self::Present(object) => Known::Present(Arc::new(change(object))),
        }
    }

    pub fn is_read(&self) -> bool {
        !matches!(self, Self::Unread)
    }
}

impl<T> From<Option<T>> for Known<T> {
    fn from(object: Option<T>) -> Self {
        object.map_or(Self::Absent, |object| Self::Present(Arc::new(object)))
    }
}

impl<T> Clone for Known<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Unread => Self::Unread,
            Self::Absent => Self::Absent,
            Self::Present(object) => Self::Present(object.clone()),
        }
    }
}
