//! Whether a webhook works. `status`, `doctor`, the leader's conditions and the metrics all show the
//! result of [`calls::judge`], and differ only in how much [`evidence::Evidence`] they give it.
//!
//! The verdict follows each entry's call as an API server makes it, in five steps. A step passes
//! only on evidence of that step. With none it is *unknown*, which is neither health nor failure.
//! `docs/operations.md` describes the steps for users.
//!
//! | File | Contents |
//! |---|---|
//! | `finding`, `codes` | A finding, and the table of each one's name, severity and fix |
//! | `evidence`, `reports` | The verdict's input, and the part of it that Pods' reports give |
//! | `route` | The steps Destination and Endpoints |
//! | `endpoint` | The steps Connection, Certificate and Trust, for one endpoint |
//! | `calls` | All five steps, for every entry |
//! | `readiness`, `provisioning`, `rollout` | `Ready`, which also needs the Secret and the workload |
//! | `renewal`, `renewers` | Whether anything will renew the certificate in time |
//! | `setup`, `hooks` | Mistakes in manifests that fail no call yet, for `doctor` |
//! | `assessment` | All of the above for one webhook, as a command sees it |
//! | `summary`, `survey` | What `status` prints for one webhook, and for many |
//! | `monitoring` | What the controller's metrics say of every webhook |
//! | `rotation` | How far a rotation has come, for `rotate` |

#[cfg(feature = "cli")]
pub mod assessment;
pub mod calls;
#[cfg(feature = "cli")]
pub mod cert_manager_removal;
pub mod codes;
mod endpoint;
pub mod evidence;
pub mod finding;
#[cfg(feature = "cli")]
pub mod hooks;
#[cfg(feature = "cli")]
pub mod monitoring;
pub mod provisioning;
pub mod readiness;
#[cfg(feature = "cli")]
pub mod renewal;
#[cfg(feature = "cli")]
pub mod renewers;
pub mod reports;
mod rollout;
#[cfg(feature = "cli")]
pub mod rotation;
pub mod route;
#[cfg(feature = "cli")]
pub mod setup;
#[cfg(feature = "cli")]
pub mod summary;
#[cfg(feature = "cli")]
pub mod survey;
#[cfg(test)]
mod tests;
