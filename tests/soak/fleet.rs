//! The webhooks of the soak, and the one controller that serves those without a sidecar.

use std::{sync::Mutex, time::Duration};

use crate::support::*;

/// The `--settle` of every webhook: how long certkeel gives API servers to see a new bundle.
pub const SETTLE: Duration = Duration::from_secs(5);

/// What manages a webhook's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Sidecar,
    Library,
    Controller,
    /// The controller, through a Certificate whose CA is a Certificate too.
    Certificate,
}

/// How a webhook reloads its certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// It reloads at once.
    Plain,
    /// Each Pod has four workers, which reload one after another.
    Workers,
    /// It has to be restarted for each new leaf.
    NeverReloads,
}

/// The kind of one webhook in the soak.
#[derive(Debug)]
pub struct Member {
    pub runner: Runner,
    pub shape: Shape,
}

/// The webhooks that the soak runs.
pub const FLEET: [Member; 20] = [
    Member::new(Runner::Sidecar, Shape::Plain),
    Member::new(Runner::Sidecar, Shape::Plain),
    Member::new(Runner::Sidecar, Shape::Plain),
    Member::new(Runner::Sidecar, Shape::Plain),
    Member::new(Runner::Sidecar, Shape::Plain),
    Member::new(Runner::Sidecar, Shape::Workers),
    Member::new(Runner::Sidecar, Shape::NeverReloads),
    Member::new(Runner::Library, Shape::Plain),
    Member::new(Runner::Controller, Shape::Plain),
    Member::new(Runner::Controller, Shape::Plain),
    Member::new(Runner::Controller, Shape::Plain),
    Member::new(Runner::Controller, Shape::Plain),
    Member::new(Runner::Controller, Shape::Plain),
    Member::new(Runner::Controller, Shape::Workers),
    Member::new(Runner::Controller, Shape::NeverReloads),
    Member::new(Runner::Certificate, Shape::Plain),
    Member::new(Runner::Certificate, Shape::Plain),
    Member::new(Runner::Certificate, Shape::Plain),
    Member::new(Runner::Certificate, Shape::Workers),
    Member::new(Runner::Certificate, Shape::NeverReloads),
];

/// The controller that serves every webhook of the soak that does not run certkeel itself.
pub struct Controller {
    pub ns: String,
    /// Held during a fault of the controller, so that two webhooks do not inject one at once.
    pub fault_lock: Mutex<()>,
}

impl Member {
    const fn new(runner: Runner, shape: Shape) -> Self {
        Self { runner, shape }
    }

    /// Whether certkeel runs in the webhook's own Pods.
    pub fn has_own_replicas(&self) -> bool {
        matches!(self.runner, Runner::Sidecar | Runner::Library)
    }

    /// Installs the webhook, and waits until it is called.
    pub fn install(&self) -> Hook {
        let form = match self.runner {
            Runner::Sidecar => Form::Sidecar,
            Runner::Library => Form::Library,
            Runner::Controller | Runner::Certificate => Form::Bare,
        };
        let label = format!("{:?}-{:?}", self.runner, self.shape).to_lowercase();
        let mut hook = Hook::new(&label, form, 2, &format!("--settle={}s", SETTLE.as_secs()));
        match self.shape {
            Shape::Plain => {}
            Shape::Workers => {
                hook.webhook_flags = &["--workers=4"];
                hook.reload_delay = "2s";
            }
            Shape::NeverReloads => {
                hook.replicas = 1;
                hook.reload_delay = "1h";
                hook.flags.push("--restart-after=3s".into());
            }
        }
        match self.runner {
            Runner::Sidecar | Runner::Library => apply(&hook.manifests()),
            Runner::Controller => {
                apply(&hook.manifests());
                hook.hand_over("hook");
            }
            Runner::Certificate => {
                let leaf = hook.certificate("hook", "ca", json!({}));
                apply(&[hook.ca_chain(), vec![leaf], hook.annotated_manifests()].concat());
            }
        }
        hook.until_admitting();
        hook
    }
}

impl Controller {
    /// Installs the controller. It runs until the returned `Hook`, which owns its namespace, is
    /// dropped.
    pub fn install() -> (Self, Hook) {
        let home = Hook::new("soak", Form::Bare, 0, "");
        let mut objects = home.cluster_wide_controller_manifests("--certificates");
        // A Certificate has no annotations for these settings, so they are the controller's
        // defaults. 20 s is longer than the slowest reload.
        let defaults = [
            format!("--settle={}s", SETTLE.as_secs()),
            "--restart-after=20s".into(),
        ];
        pod_spec(&mut objects)["containers"][0]["args"]
            .as_array_mut()
            .unwrap()
            .extend(defaults.map(Value::from));
        apply(&objects);
        home.until_ready_pods(CONTROLLER_PODS, 2);
        let controller = Self {
            ns: home.ns.clone(),
            fault_lock: Mutex::default(),
        };
        (controller, home)
    }

    /// The holder of the controller's Lease, or an empty string if there is none.
    pub fn holder(&self) -> String {
        let lease = get(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/certkeel-controller",
            self.ns
        ));
        text(&lease["spec"]["holderIdentity"]).to_owned()
    }

    /// Waits until the controller has a leader, and returns the API path of its Pod.
    pub fn leader(&self) -> String {
        until("a leading controller", || !self.holder().is_empty());
        format!(
            "/api/v1/namespaces/{}/pods/{}",
            self.ns,
            self.holder().split('_').next().unwrap()
        )
    }
}
