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
mod marks;
mod parsed;
mod serving;
mod update;

pub use annotations::{ALLOWS_INJECTION, GENERATION, REVISION, ROTATE};
pub use marks::Marks;
pub use parsed::Secret;
pub use update::{Rotation, SecretUpdate};
