//! When to wake the Pods that mount a Certificate's Secret.
//!
//! They may use it for anything, so no handshake shows whether they have the new files. They are
//! all woken at each change of the leaf, of `ca.crt` or of a further file such as a keystore.

use super::{context::DeliveryContext, load, pod_agent::LONGEST_DELIVERY};
use crate::{
    model::{secret::Secret, snapshot::ManagedObject, view::View},
    pki::Cert,
};

/// Which of the Pods that mount the Secret to wake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WakeRound {
    /// The Pods that an entry calls, while a bundle would refuse the Secret's pair.
    pub except: Vec<String>,
}

/// Remembers what the Pods were last woken for, during one term of the leader.
#[derive(Default)]
pub struct Waker {
    /// It is `None` until the first decision.
    last: Option<WokenFor>,
}

#[derive(PartialEq)]
struct WokenFor {
    /// The leaf and the certificates of `ca.crt`.
    certificates: Vec<Cert>,
    /// The Secret's record of its further files, which changes with each of them.
    extra_files: Option<String>,
    has_spared_called_pods: bool,
}

impl Waker {
    /// The round of wakes to begin now, if one is due. It replaces any that is under way.
    pub fn decide(&mut self, view: &View, context: &mut DeliveryContext<'_>) -> Option<WakeRound> {
        let snapshot = &view.snapshot;
        // Which Pods an entry calls is known only from a complete view.
        if !view.is_complete {
            return None;
        }
        let is_safe = snapshot
            .pair()
            .is_none_or(|pair| load::is_safe_for_any_pod(pair.chain(), context));
        let certificates = snapshot.leaf().into_iter().chain(snapshot.ca_crt());
        let current = WokenFor {
            certificates: certificates.cloned().collect(),
            extra_files: view
                .secret(&ManagedObject::ServingSecret)
                .and_then(Secret::extra_files_record),
            has_spared_called_pods: !is_safe,
        };
        let is_due = match &self.last {
            Some(last) => {
                last.certificates != current.certificates
                    || last.extra_files != current.extra_files
                    || (last.has_spared_called_pods && is_safe)
            }
            // The last leader may have stopped between its write and the wakes.
            None => view
                .last_write()
                .is_some_and(|at| context.now.wall < at + LONGEST_DELIVERY),
        };
        let has_files = !current.certificates.is_empty();
        self.last = Some(current);
        if !is_due || !has_files {
            return None;
        }
        let mut except = Vec::new();
        if !is_safe {
            except.extend(view.each_selected_pod().map(|pod| pod.name.clone()));
        }
        Some(WakeRound { except })
    }
}
