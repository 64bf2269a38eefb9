//! Decides what the controller does for each Service that has the label `certkeel.io/managed`.
//!
//! Nothing here does I/O. `runtime::controller` gathers a [`labelled::LabelledService`] for each
//! such Service, with its Pods and the Secrets that it may use, and calls [`assign::assign`] once
//! for each namespace. That takes these steps:
//!
//! 1. `secret_name` finds the Service's serving Secret.
//! 2. `spec` builds a `WebhookSpec` from the controller's defaults, the settings of a former
//!    sidecar, and the Service's `annotations`.
//! 3. [`assign`] stands back where a sidecar runs, and decides which of the Services that name the
//!    same Secret may share its leaf.
//!
//! `plan::rotation` then issues and rotates from the spec. `docs/controller.md` describes the
//! behaviour.

pub mod annotations;
pub mod assign;
pub mod labelled;
pub mod other_controller;
mod secret_name;
mod spec;
#[cfg(test)]
mod tests;
