//! `certkeel rotate` for a Certificate, or for the Certificates under a CA that the user keeps.
//!
//! One request may concern Secrets in many namespaces, so this polls and opens no watch.

use std::time::Duration;

use super::stage::PrintedStage;
use crate::{
    api_error::ApiError,
    cli::{discover::Discovery, examine::renewal::find_renewers, terminal},
    cluster::{
        certificates::{read_passwords, read_resources, read_secrets},
        lookup,
        write::send_pending,
    },
    error::Error,
    model::{
        certificate::spec,
        kind::{Kind, Query},
        name::NamespacedName,
        secret::Rotation,
        snapshot::CaRequest,
    },
    pki::Cert,
    plan::certificates::{
        objects::CertificateObjects,
        progress::awaited_in_pods,
        request::{RequestPlanner, RotationGoal, ca_secret_of},
        resolve::{Resolution, Resolutions, resolve},
        scope::CertificateScope,
    },
    settings::flags,
    text::sanitize,
    verdict::renewers::{ControllerState, Renewers},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What to rotate, by its name in the namespace of `-n`.
pub enum RotationSubject {
    Certificate(String),
    /// The Secret of a CA that the user keeps.
    UserCa(String),
}

pub struct RotateCertificates<'a> {
    pub discovery: &'a mut Discovery,
    pub subject: RotationSubject,
    pub rotation: Rotation,
    pub stage: &'a mut PrintedStage,
}

impl RotationSubject {
    pub fn name(&self) -> &str {
        match self {
            Self::Certificate(name) | Self::UserCa(name) => name,
        }
    }
}

impl RotateCertificates<'_> {
    /// Requests the rotation and, with `wait`, prints its stages until it is complete.
    pub async fn run(&mut self, wait: bool) -> Result<(), Error> {
        self.discovery.list_targets().await?;
        let scope = self.scope_of_controller().await?;
        let (goal, replaced_ca) = self.write_request(&scope).await?;
        if !wait {
            return Ok(());
        }
        while let Some(stage) = self.awaited(&goal, replaced_ca.as_ref(), &scope).await? {
            self.stage.enter(stage)?;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        terminal::print("Done.\n")
    }

    fn is_forced(&self) -> bool {
        self.rotation == Rotation::Ca(CaRequest::Forced)
    }

    /// The Certificates that the controller serves, or all if it does not say.
    async fn scope_of_controller(&self) -> Result<CertificateScope, Error> {
        let renewers = find_renewers(self.discovery).await;
        let controller = renewers.controller_for_certificates(self.discovery.namespace(), true);
        if let Some(warning) = self.check_controller(&renewers, controller)? {
            terminal::print_stderr(&format!("warning: {warning}"));
        }
        Ok(match controller {
            Some(controller) => controller.certificate_scope(),
            None => {
                CertificateScope::whole_cluster(&flags::CLUSTER_RESOURCE_NAMESPACE.default_value())
            }
        })
    }

    /// Fails if the controller would not carry the request out. Returns a warning if it may not.
    fn check_controller(
        &self,
        renewers: &Renewers,
        controller: Option<&ControllerState>,
    ) -> Result<Option<&'static str>, Error> {
        if renewers.controllers.is_none() {
            return Ok(Some(
                "Leases cannot be listed, so it is unknown which release of the controller runs",
            ));
        }
        if let Some(reason) = renewers.why_stand_back_in(self.discovery.namespace()) {
            let message = format!("certkeel stands back from these Certificates, since {reason}");
            return Err(Error::Cluster(message));
        }
        if let Some(controller) = controller
            && controller.certificates.is_none()
            && self.is_forced()
        {
            return Err(Error::Cluster(format!(
                "an earlier release leads the controller in namespace {}, and it cannot force a CA \
                 out: finish the upgrade first",
                controller.namespace
            )));
        }
        if controller.is_some_and(|controller| controller.running) {
            return Ok(None);
        }
        Ok(Some(
            "no controller with --certificates runs for this namespace, so the request waits for one",
        ))
    }

    /// Returns the goal, and the CA that signed the Secret's pair before.
    async fn write_request(
        &self,
        scope: &CertificateScope,
    ) -> Result<(RotationGoal, Option<Cert>), Error> {
        let api = &self.discovery.api;
        let name = NamespacedName::new(self.discovery.namespace(), self.subject.name());
        loop {
            let (objects, resolutions) = self.read(scope).await?;
            let planner = RequestPlanner {
                objects: &objects,
                resolutions: &resolutions,
                now: jiff::Timestamp::from_second(api.now().wall).unwrap_or_default(),
            };
            let request = match self.subject {
                RotationSubject::Certificate(_) => planner.for_certificate(&name, self.rotation),
                RotationSubject::UserCa(_) => planner.for_user_ca(&name),
            };
            let request = request.map_err(|why| Error::Cluster(sanitize(&why)))?;
            match send_pending(api, &request.write).await {
                Ok(()) => {}
                Err(error) if error.is_stale_read() => continue,
                Err(error) => return Err(error.into()),
            }
            let what = match (&self.subject, self.rotation) {
                (RotationSubject::UserCa(_), _) => "The removal of the old CA",
                (_, Rotation::Ca(_)) => "A new CA",
                (_, Rotation::Leaf) => "A new certificate",
            };
            terminal::print(&format!("{what} is requested.\n"))?;
            for remark in &request.remarks {
                terminal::print(&format!("{}\n", sanitize(remark)))?;
            }
            let mut replaced = None;
            if let RotationSubject::Certificate(_) = self.subject {
                let secret = objects.secret(&request.goal.secret);
                replaced = secret
                    .get()
                    .and_then(|secret| secret.ca_crt().first().cloned());
            }
            return Ok((request.goal, replaced));
        }
    }

    /// What the rotation still waits for, or `None` once it is complete.
    async fn awaited(
        &mut self,
        goal: &RotationGoal,
        replaced_ca: Option<&Cert>,
        scope: &CertificateScope,
    ) -> Result<Option<String>, Error> {
        let (mut objects, resolutions) = self.read(scope).await?;
        if let Some(stage) = goal.awaited_in_secrets(&objects, &resolutions) {
            return Ok(Some(stage));
        }
        if !self.is_forced() {
            return Ok(self.awaited_from_pods(goal, &objects, &resolutions).await?);
        }
        self.discovery.list_targets().await?;
        let mut unread = self.discovery.unlisted_kinds().to_vec();
        for (name, resolution) in &resolutions {
            if matches!(resolution, Resolution::Pending) {
                return Ok(Some(format!(
                    "Waiting to read the Secret of Certificate {name}"
                )));
            }
        }
        for (name, watched) in &objects.secrets {
            if name.namespace == goal.secret.namespace
                || goal.secret.namespace == scope.resource_namespace
            {
                unread.extend(
                    watched
                        .refused_read()
                        .map(|error| format!("Secret {name}: {error}")),
                );
            }
        }
        if let Some(what) = unread.first() {
            return Err(Error::Cluster(format!(
                "the request stands, but it cannot be checked that the old CA is trusted nowhere: {what}"
            )));
        }
        objects.targets = self.discovery.targets();
        Ok(goal.awaited_in_targets(&objects, &resolutions, replaced_ca))
    }

    async fn awaited_from_pods(
        &self,
        goal: &RotationGoal,
        objects: &CertificateObjects,
        resolutions: &Resolutions,
    ) -> Result<Option<String>, ApiError> {
        let members: Vec<&NamespacedName> = goal
            .members(resolutions)
            .map(|member| &member.secret)
            .collect();
        for neighbours in members.chunk_by(|left, right| left.namespace == right.namespace) {
            let pods = lookup::pods(
                &self.discovery.api,
                &Kind::POD.within(&neighbours[0].namespace),
            )
            .await?;
            for name in neighbours {
                if let Some(stage) = objects
                    .secret(name)
                    .get()
                    .and_then(|secret| awaited_in_pods(secret, &pods))
                {
                    return Ok(Some(stage));
                }
            }
        }
        Ok(None)
    }

    /// Reads the namespace's objects. A CA in the resource namespace may sign in all the others.
    async fn read(
        &self,
        scope: &CertificateScope,
    ) -> Result<(CertificateObjects, Resolutions), ApiError> {
        let api = &self.discovery.api;
        let namespace = self.discovery.namespace();
        let mut objects = CertificateObjects {
            targets: self.discovery.targets(),
            ..CertificateObjects::default()
        };
        for kind in [Kind::CERTIFICATE, Kind::ISSUER] {
            read_resources(api, &kind.within(namespace), &mut objects).await?;
        }
        let name = NamespacedName::new(namespace, self.subject.name());
        let subject = objects.certificates.get(&name);
        let is_about_a_ca = self.rotation != Rotation::Leaf
            || subject.is_some_and(|subject| subject.spec["isCA"] == true);
        if is_about_a_ca && namespace == scope.resource_namespace {
            for kind in [Kind::CERTIFICATE, Kind::ISSUER] {
                for query in Query::in_each(kind, &scope.namespaces) {
                    read_resources(api, &query, &mut objects).await?;
                }
            }
        }
        let mut certificates = objects.certificates.values();
        if certificates.any(|certificate| certificate.spec["issuerRef"]["kind"] == "ClusterIssuer")
        {
            read_resources(api, &Kind::CLUSTER_ISSUER.everywhere(), &mut objects).await?;
            // The CAs of ClusterIssuers may be Certificates too. They serve only to word advice.
            for kind in [Kind::CERTIFICATE, Kind::ISSUER] {
                let _ = read_resources(api, &kind.within(&scope.resource_namespace), &mut objects)
                    .await;
            }
        }

        let mut secrets = objects.secrets_to_read(scope);
        match self.subject {
            RotationSubject::UserCa(_) => secrets.push(name),
            RotationSubject::Certificate(_) => {
                let secret = objects
                    .certificates
                    .get(&name)
                    .and_then(|certificate| spec::secret_of(certificate));
                secrets.extend(secret.as_ref().map(ca_secret_of));
            }
        }
        read_secrets(api, secrets, &mut objects).await;
        read_passwords(api, &mut objects).await;
        let resolutions = resolve(&objects, scope);
        Ok((objects, resolutions))
    }
}
