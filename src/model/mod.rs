//! Parsed Kubernetes objects, the format that certkeel stores in them, and one webhook's view.
//!
//! Nothing here does I/O or reads a clock. `cluster` fills these types from watches, and `plan` and
//! `verdict` decide from them.
//!
//! ```text
//! JSON from a watch -> parsed objects -> WatchedObjects -> view::project -> View { Snapshot, .. }
//! ```
//!
//! A *parsed object*, such as a [`secret::Secret`] or a [`pod::PodInfo`], keeps only the fields
//! that certkeel uses. It does not depend on any webhook's settings, so webhooks can share a watch
//! cache.
//!
//! A *snapshot* ([`snapshot::Snapshot`]) is all that the rotation planner decides from: both
//! Secrets, the entries that point at the webhook, and the Pods that count. It is interpreted with
//! one webhook's settings and holds no parsed object, so tests and the simulation build it
//! directly.
//!
//! A *view* ([`view::View`]) is a snapshot together with what health checks, restarts and writes
//! also need: the Service, the Lease, the Pods, the workloads, and the errors of the watches.
//!
//! # Parsed objects
//!
//! | File | Contents |
//! |---|---|
//! | `kind` | Kinds, object references, queries and their URL paths |
//! | `name` | A namespace and a name |
//! | `meta` | Object metadata, field managers, and the version of the stored format |
//! | `watched` | The trait for objects in a watch cache |
//! | `limits` | The limits on the size of an object |
//! | `known` | Whether an object is unread, absent or present |
//! | `secret/` | Reading and writing the serving Secret and the CA Secret |
//! | `service`, `endpoint_slice`, `pod`, `workload`, `lease` | One kind each, or three for workloads |
//! | `target_object` | Webhook configurations, CRDs and APIServices |
//! | `entry` | One `clientConfig`, with the history of its bundle |
//! | `cert_manager`, `certificate/` | cert-manager's kinds, and the parsing of their specs |
//! | `json/` | Untyped manifests, mainly for `inject` and `doctor` |
//!
//! # Stored format
//!
//! Other releases read and write the same objects during an upgrade or a rollback, so Secret keys,
//! labels, annotations and JSON fields must not change. `docs/architecture.md` lists them. Besides
//! `meta`, `secret/` and `lease`, these files define them:
//!
//! | File | Contents |
//! |---|---|
//! | `labels` | certkeel's labels, and when it may set them |
//! | `report`, `problem` | The leader's report: conditions, problems and restarts |
//! | `pod_report`, `counted_pod` | What a Pod reports, and a Pod as the planner sees it |
//! | `stored_chain`, `called_port` | A certificate chain and a probed port in a Pod's report |
//!
//! # One webhook
//!
//! | File | Contents |
//! |---|---|
//! | `watched_objects` | The input of a view |
//! | `assigned`, `family` | The part of that input which the controller hands to each webhook |
//! | `consent` | Which Secrets the controller may use for a Service |
//! | `call` | The Services, ports and host names that its entries call |
//! | `target` | The entries of a target that point at the webhook |
//! | `snapshot`, `view` | See above |
//!
//! # Requests
//!
//! | File | Contents |
//! |---|---|
//! | `pending_write` | A write as a value, for `cluster` to send |
//! | `rbac`, `controller_rbac` | The RBAC rules that certkeel's requests need |

#[cfg(feature = "cli")]
pub mod assigned;
pub mod call;
pub mod called_port;
pub mod cert_manager;
#[cfg(feature = "cli")]
pub mod certificate;
pub mod consent;
#[cfg(feature = "cli")]
pub mod controller_rbac;
pub mod counted_pod;
pub mod endpoint_slice;
pub mod entry;
pub mod entry_ownership;
pub mod family;
pub mod forced_out;
pub mod json;
pub mod kind;
pub mod known;
pub mod labels;
pub mod lease;
pub mod limits;
pub mod meta;
pub mod name;
pub mod pending_write;
pub mod pod;
pub mod pod_hook;
pub mod pod_report;
pub mod problem;
pub mod rbac;
pub mod report;
pub mod secret;
pub mod service;
pub mod snapshot;
pub mod stored_chain;
pub mod target;
pub mod target_object;
pub mod view;
pub mod watched;
pub mod watched_objects;
pub mod workload;
