//! Finds a webhook's settings in the cluster from the name of its Service, for the commands that
//! are not given them.
//!
//! These sources are tried in order:
//!
//! 1. the flags that the controller has published on the Service;
//! 2. the flags that a leader has published in its Lease;
//! 3. the flags of a certkeel container in the Pod templates behind the Service;
//! 4. a guess from the mounted Secrets and from the targets that call the Service.
//!
//! | File | Job |
//! |---|---|
//! | `discovery` | [`Discovery`]: the connection, and the names that the user gave |
//! | `find` | Tries the sources in order, and checks the result |
//! | `published` | Sources 1 and 2 |
//! | `inferred` | Sources 3 and 4 |
//! | `webhook` | [`DiscoveredWebhook`]: the result |
//! | `running_watcher` | Watches the objects of a webhook that was found |

mod discovery;
mod find;
mod inferred;
mod published;
mod running_watcher;
mod webhook;

pub use discovery::Discovery;
pub use find::FindError;
pub use running_watcher::RunningWatcher;
pub use webhook::DiscoveredWebhook;
