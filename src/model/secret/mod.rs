//! The stored form of the serving Secret and the CA Secret.
//!
//! The serving Secret holds the pair and the CA list, under the key names of the settings. The CA
//! Secret holds `next`, `current` and `old`, each as a `.crt` and a `.key`.
//!
//! `parsed` reads any Secret, with no regard to what it is for. `serving`, `ca` and `certified`
//! interpret it for one purpose each. `update` and `marks` build the contents of writes.

mod annotations;
mod ca;
mod certified;
mod ends;
mod marks;
mod parsed;
mod serving;
mod update;

#[cfg(feature = "cli")]
pub use annotations::{ALLOWS_INJECTION, FORCED_OUT, ROTATE};
pub use annotations::{GENERATION, REVISION};
pub use marks::Marks;
pub use parsed::Secret;
#[cfg(feature = "cli")]
pub use update::Rotation;
pub use update::SecretUpdate;
