//! The stored form of the serving Secret and the CA Secret.
//!
//! The serving Secret holds the pair and the CA list, under the key names of the settings. The CA
//! Secret holds `next`, `current` and `old`, each as a `.crt` and a `.key`.
//!
//! `parsed` reads any Secret, with no regard to what it is for. `serving`, `stale`, `ca` and `certified`
//! interpret it for one purpose each, and `protected` and `ownership` find other writers' data.
//! `update`, `marks`, `ends` and `extra_files` build the
//! contents of writes. `search` finds another tool's pair. `passwords` reads a Secret that holds a keystore's password.

mod annotations;
mod ca;
mod certified;
mod ends;
#[cfg(feature = "cli")]
mod extra_files;
mod marks;
mod ownership;
mod parsed;
#[cfg(feature = "cli")]
mod passwords;
mod protected;
#[cfg(feature = "cli")]
mod search;
mod serving;
mod stale;
mod update;

#[cfg(feature = "cli")]
pub use annotations::{ALLOWS_INJECTION, FORCED_OUT, ROTATE};
pub use annotations::{GENERATION, REVISION};
pub use marks::Marks;
pub use parsed::Secret;
#[cfg(feature = "cli")]
pub use passwords::{LONGEST_PASSWORD, Passwords};
#[cfg(feature = "cli")]
pub use update::Rotation;
pub use update::SecretUpdate;
