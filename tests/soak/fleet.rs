//! The webhooks of the soak, and the one controller that serves those without a sidecar.

use std::{sync::Mutex, time::Duration};

use crate::support::*;

/// The `--settle` of every webhook: how long certkeel gives API servers to see a new bundle.
pub const SETTLE: Duration = Duration::from_secs(5);

/// What manages a webhook's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    Sidecar,
    Library,
    Controller,
    /// The controller, through a chain of Certificates.
    Certificate(Chain),
    /// Another tool, which keeps the old CA in the bundle. The controller only assists.
    OtherIssuer,
}

/// The CA Certificates above a webhook's Certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chain {
    Root,
    Intermediate,
}

/// How a webhook reloads its certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reloading {
    /// It reloads at once.
    Plain,
    /// Each Pod has four workers, which reload one after another.
    Workers,
    /// It has to be restarted for each new leaf.
    NeverReloads,
}

/// The kind of one webhook in the soak.
#[derive(Debug)]
pub struct WebhookKind {
    pub manager: Manager,
    pub reloading: Reloading,
}

/// The webhooks that the soak runs.
pub const FLEET: [WebhookKind; 20] = [
    WebhookKind::new(Manager::Sidecar, Reloading::Plain),
    WebhookKind::new(Manager::Sidecar, Reloading::Plain),
    WebhookKind::new(Manager::Sidecar, Reloading::Plain),
    WebhookKind::new(Manager::Sidecar, Reloading::Workers),
    WebhookKind::new(Manager::Sidecar, Reloading::NeverReloads),
    WebhookKind::new(Manager::Library, Reloading::Plain),
    WebhookKind::new(Manager::Controller, Reloading::Plain),
    WebhookKind::new(Manager::Controller, Reloading::Plain),
    WebhookKind::new(Manager::Controller, Reloading::Workers),
    WebhookKind::new(Manager::Controller, Reloading::NeverReloads),
    WebhookKind::new(Manager::Certificate(Chain::Root), Reloading::Plain),
    WebhookKind::new(Manager::Certificate(Chain::Root), Reloading::Plain),
    WebhookKind::new(Manager::Certificate(Chain::Root), Reloading::Plain),
    WebhookKind::new(Manager::Certificate(Chain::Root), Reloading::Workers),
    WebhookKind::new(Manager::Certificate(Chain::Root), Reloading::NeverReloads),
    WebhookKind::new(Manager::Certificate(Chain::Intermediate), Reloading::Plain),
    WebhookKind::new(Manager::Certificate(Chain::Intermediate), Reloading::Plain),
    WebhookKind::new(Manager::Certificate(Chain::Intermediate), Reloading::Plain),
    WebhookKind::new(Manager::OtherIssuer, Reloading::Plain),
    WebhookKind::new(Manager::OtherIssuer, Reloading::Workers),
];

/// The controller that serves every webhook of the soak that does not run certkeel itself.
pub struct Controller {
    pub ns: String,
    /// Held during a fault of the controller, so that two webhooks do not inject one at once.
    pub fault_lock: Mutex<()>,
}

impl WebhookKind {
    const fn new(manager: Manager, reloading: Reloading) -> Self {
        Self { manager, reloading }
    }

    /// Whether certkeel runs in the webhook's own Pods.
    pub fn has_own_replicas(&self) -> bool {
        matches!(self.manager, Manager::Sidecar | Manager::Library)
    }

    pub fn has_certificate(&self) -> bool {
        matches!(self.manager, Manager::Certificate(_))
    }

    /// Whether certkeel keeps a CA Secret for it, and `certkeel rotate --ca` replaces that CA.
    pub fn has_ca_secret(&self) -> bool {
        self.has_own_replicas() || self.manager == Manager::Controller
    }

    /// Installs the webhook, and waits until it is called.
    pub fn install(&self) -> TestWebhook {
        let mode = match self.manager {
            Manager::Sidecar => Mode::Sidecar,
            Manager::Library => Mode::Library,
            Manager::Controller | Manager::Certificate(_) | Manager::OtherIssuer => Mode::Bare,
        };
        let manager = match self.manager {
            Manager::Certificate(chain) => format!("{chain:?}"),
            other => format!("{other:?}"),
        };
        let label = format!("{manager}-{:?}", self.reloading).to_lowercase();
        let mut hook =
            TestWebhook::new(&label, mode, 2, &format!("--settle={}s", SETTLE.as_secs()));
        match self.reloading {
            Reloading::Plain => {}
            Reloading::Workers => {
                hook.webhook_flags = &["--workers=4"];
                hook.reload_delay = "2s";
            }
            Reloading::NeverReloads => {
                hook.replicas = 1;
                hook.reload_delay = "1h";
                hook.flags.push("--restart-after=3s".into());
            }
        }
        match self.manager {
            Manager::Sidecar | Manager::Library => apply(&hook.manifests()),
            Manager::Controller => {
                apply(&hook.manifests());
                hook.label_for_controller("hook");
            }
            Manager::Certificate(chain) => {
                apply(&[certificates(&hook, chain), hook.annotated_manifests()].concat());
            }
            Manager::OtherIssuer => {
                hook.install_unmanaged();
            }
        }
        hook.wait_until_admitting();
        hook
    }
}

/// The Certificate of the webhook, and the Issuers and Certificates above it.
fn certificates(hook: &TestWebhook, chain: Chain) -> Vec<Value> {
    let mut objects = hook.ca_chain();
    match chain {
        Chain::Root => objects.push(hook.certificate("hook", "ca", json!({}))),
        Chain::Intermediate => {
            let ca_fields = json!({"isCA": true, "commonName": "middle", "dnsNames": null});
            objects.push(hook.certificate("middle", "ca", ca_fields));
            objects.push(hook.issuer("middle", Some("middle-tls")));
            objects.push(hook.certificate("hook", "middle", json!({})));
        }
    }
    objects
}

impl Controller {
    /// Installs the controller. It runs until the returned `TestWebhook`, which owns its namespace,
    /// is dropped.
    pub fn install() -> (Self, TestWebhook) {
        let home = TestWebhook::new("soak", Mode::Bare, 0, "");
        let mut objects =
            home.cluster_wide_controller_manifests("--certificates --unmanaged assist");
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
        home.wait_for_ready_pods(CONTROLLER_PODS, 2);
        let controller = Self {
            ns: home.ns.clone(),
            fault_lock: Mutex::default(),
        };
        (controller, home)
    }

    /// The holder of the controller's Lease, or an empty string if there is none.
    pub fn lease_holder(&self) -> String {
        let lease = get(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/certkeel-controller",
            self.ns
        ));
        text(&lease["spec"]["holderIdentity"]).to_owned()
    }

    /// Waits until the controller has a leader, and returns the API path of its Pod.
    pub fn leader(&self) -> String {
        wait_until("a leading controller", || !self.lease_holder().is_empty());
        format!(
            "/api/v1/namespaces/{}/pods/{}",
            self.ns,
            self.lease_holder().split('_').next().unwrap()
        )
    }
}
