//! Reading environment variables.

use crate::settings::{Declared, Flags, counts_as_unset};

/// The value of an environment variable, unless it is missing or [`counts_as_unset`].
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().into_owned();
    if counts_as_unset(&value) {
        None
    } else {
        Some(value)
    }
}

impl Flags {
    /// Reads the `CERTKEEL_<FLAG>` variable of each of these flags.
    pub fn from_env<'a>(declared: impl IntoIterator<Item = &'a &'a dyn Declared>) -> Self {
        let mut flags = Self::default();
        for flag in declared {
            let flag = flag.describe();
            if let Some(text) = variable(&flag.variable()) {
                flags.insert(flag.name, text);
            }
        }
        flags
    }
}
