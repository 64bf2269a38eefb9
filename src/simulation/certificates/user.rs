//! What a user does to a running cluster, and what they can see of it.

use serde_json::{Value, json};

use super::{
    api::USER,
    controller::ModelController,
    objects::{named, object, target_of},
    world::World,
};
use crate::{
    model::{
        kind::Kind,
        meta::base64,
        problem::Cause,
        secret::{ROTATE, Secret},
    },
    pki::{Cert, Pair, certs_to_pem},
    settings::TargetKind,
};

impl World {
    /// Runs a new install until its calls work.
    #[track_caller]
    pub fn start(&mut self) {
        self.run(40 + self.clock_lag as u64);
        assert!(self.is_checking_every_target(), "the install does not work");
    }

    /// `certkeel rotate --certificate NAME`. It does nothing while the Secret is missing.
    pub fn renew(&mut self, certificate: &str) {
        self.request(&format!("{certificate}-tls"), "leaf");
    }

    /// `certkeel rotate --certificate NAME --ca`, for a `selfSigned` leaf.
    pub fn rotate_own_ca(&mut self, certificate: &str) {
        self.request(&format!("{certificate}-tls.certkeel"), "ca");
    }

    /// Leaves a request of `certkeel rotate` on a Secret, if that exists.
    pub fn request(&mut self, secret: &str, what: &str) {
        let request = format!("{what} {}", self.api.second);
        let patch = json!({"metadata": {"annotations": {ROTATE: request}}});
        let _ = self.api.patch(&object(Kind::SECRET, secret), patch, USER);
    }

    /// Ends the leader. The next one begins after `seconds`, and remembers nothing.
    pub fn replace_leader(&mut self, seconds: u64) {
        self.controller = ModelController::new();
        self.leaderless_until = self.api.second + seconds;
    }

    /// Merges `patch` into an object.
    pub fn change(&mut self, kind: Kind, name: &str, patch: Value) {
        self.api.patch(&object(kind, name), patch, USER).unwrap();
    }

    /// Sets the webhook's bundle by hand.
    pub fn set_bundle(&mut self, webhook: &str, cas: &[Cert]) {
        let value = base64(certs_to_pem(cas).as_bytes());
        let patch =
            json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": value}]);
        self.api.patch(&target_of(webhook), patch, USER).unwrap();
    }

    /// Puts a pair from a new CA into the webhook's Secret, as another tool would.
    ///
    /// The kubelet's own sync could deliver it at once, which nobody can prevent. So that sync is
    /// put off, and only a wake can do harm.
    pub fn plant_pair(&mut self, webhook: &str, days: i64) {
        let ca = self.foreign_ca(days, None);
        let leaf = self.foreign_leaf(webhook, days, &ca);
        self.put_pair(webhook, &leaf, &[ca.cert().clone()]);
        for pod in self
            .workloads
            .iter_mut()
            .flat_map(|workload| &mut workload.pods)
        {
            pod.next_sync = self.api.second + 60;
        }
    }

    /// The Secret `<name>-tls`.
    pub fn secret(&self, name: &str) -> &Secret {
        &self.api.secrets[&named(&format!("{name}-tls"))]
    }

    pub fn pair(&self, name: &str) -> Pair {
        self.secret(name).tls_pair().unwrap()
    }

    pub fn bundle(&self, webhook: &str) -> Vec<Cert> {
        let id = TargetKind::Validating.named(target_of(webhook).name);
        self.api.targets[&id].object.target.cas().cloned().collect()
    }

    /// The message of the problem with this cause, from the tasks that keep `secret`.
    pub fn problem(&self, secret: &str, cause: Cause) -> Option<&str> {
        let problems = &self.controller.tasks[&named(secret)].problems;
        let problem = problems.iter().find(|problem| problem.cause == cause)?;
        Some(&problem.message)
    }

    /// Whether every Pod of the first workload serves the leaf in its Secret.
    pub fn serves_latest_leaf(&self) -> bool {
        let workload = &self.workloads[0];
        let secret = named(&format!("{}/{}", workload.name.namespace, workload.secret));
        let pair = self.api.secrets[&secret].tls_pair().unwrap();
        let mut loaded = workload.pods.iter().map(|pod| pod.loaded.as_ref());
        loaded.all(|files| files.is_some_and(|files| files.chain == *pair.chain()))
    }
}
