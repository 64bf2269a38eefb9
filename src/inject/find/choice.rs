//! Picks the only candidate, or asks the user to choose with a flag.

use crate::{error::Error, text::sanitize};

/// Returns the only candidate for `what`. With none or several, the error asks for `flag`.
pub fn exactly_one<T: ToString>(
    candidates: impl IntoIterator<Item = T>,
    what: &str,
    flag: &str,
) -> Result<T, Error> {
    let mut candidates: Vec<T> = candidates.into_iter().collect();
    if candidates.len() > 1 {
        return Err(ambiguous(&candidates, what, flag));
    }
    candidates
        .pop()
        .ok_or_else(|| Error::Settings(format!("cannot find {what}: name it with --{flag}")))
}

/// The error for several candidates.
pub fn ambiguous<T: ToString>(candidates: &[T], what: &str, flag: &str) -> Error {
    let names: Vec<String> = candidates.iter().map(T::to_string).collect();
    let names = sanitize(&names.join(", "));
    Error::Settings(format!(
        "cannot tell {what} ({names}): pick one with --{flag}"
    ))
}
