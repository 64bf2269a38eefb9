//! What a user does to a running cluster, and what they can see of it.

use jiff::Timestamp;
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
        known::Known,
        meta::base64,
        pending_write::Request,
        problem::Cause,
        secret::{Rotation, Secret},
        snapshot::CaRequest,
    },
    pki::{Cert, Pair, certs_to_pem},
    plan::certificates::{
        objects::{CertificateObjects, WatchedSecret},
        request::{RequestPlanner, RotationGoal, RotationRequest},
        resolve::{Resolutions, resolve},
    },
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
        let _ = self.rotate(certificate, Rotation::Leaf);
    }

    /// `certkeel rotate --certificate NAME --ca`. It does nothing while the Secret is missing.
    pub fn rotate_own_ca(&mut self, certificate: &str) {
        let _ = self.rotate(certificate, Rotation::Ca(CaRequest::Staged));
    }

    /// `certkeel rotate --certificate NAME`, with the flags for `asked`.
    pub fn rotate(&mut self, certificate: &str, asked: Rotation) -> Result<RotationGoal, String> {
        self.request(|planner| planner.for_certificate(&named(certificate), asked))
    }

    /// `certkeel rotate --ca-secret <name>-tls --force`.
    pub fn force_user_ca(&mut self, name: &str) -> Result<RotationGoal, String> {
        self.request(|planner| planner.for_user_ca(&named(&format!("{name}-tls"))))
    }

    /// What `certkeel rotate --wait` waits for in the Secrets and the targets.
    pub fn awaited(&self, goal: &RotationGoal) -> Option<String> {
        let (objects, resolutions) = self.read_as_command();
        let in_secrets = goal.awaited_in_secrets(&objects, &resolutions);
        in_secrets.or_else(|| goal.awaited_in_targets(&objects, &resolutions, None))
    }

    fn request(
        &mut self,
        plan: impl Fn(&RequestPlanner<'_>) -> Result<RotationRequest, String>,
    ) -> Result<RotationGoal, String> {
        let (objects, resolutions) = self.read_as_command();
        let request = plan(&RequestPlanner {
            objects: &objects,
            resolutions: &resolutions,
            now: Timestamp::from_second(self.api.now().wall).unwrap(),
        })?;
        let Request::Patch(patch) = request.write.request else {
            unreachable!("a request is a patch");
        };
        self.api.patch(&request.write.object, patch, USER).unwrap();
        Ok(request.goal)
    }

    fn read_as_command(&self) -> (CertificateObjects, Resolutions) {
        let mut objects = self.controller.read(&self.api);
        for (name, secret) in &self.api.secrets {
            let watched = WatchedSecret {
                secret: Known::Present(secret.clone()),
                watch_error: None,
            };
            objects.secrets.insert(name.clone(), watched);
        }
        let resolutions = resolve(&objects, &self.controller.scope);
        (objects, resolutions)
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

    /// Puts a new CA into a Secret that the user keeps, and returns it.
    pub fn put_new_user_ca(&mut self, name: &str) -> Pair {
        let ca = self.foreign_ca(3650, None);
        self.put_pair(name, &ca, &[]);
        ca
    }

    /// Puts a pair from a new CA into the webhook's Secret, as another tool would.
    ///
    /// The kubelet's own sync could deliver it at once, which nobody can prevent. So could a wake
    /// that was made before the pair came. Those wakes are finished first and the sync is put off,
    /// so that only a later wake can do harm.
    pub fn plant_pair(&mut self, webhook: &str, days: i64) {
        for workload in &mut self.workloads {
            workload.finish_wakes(&mut self.api);
        }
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
