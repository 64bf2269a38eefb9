//! The webhooks of the soak, and the one controller that serves those without a sidecar.

use std::{sync::Mutex, time::Duration};

use crate::support::*;

pub const SETTLE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Sidecar,
    Library,
    Controller,
    /// The controller, through a Certificate under a CA that is one too.
    Certificate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    /// Four to a Pod, which reload one after another.
    Workers,
    NeverReloads,
}

#[derive(Debug)]
pub struct Member {
    pub runner: Runner,
    pub shape: Shape,
}

pub const FLEET: [Member; 20] = [
    Member {
        runner: Runner::Sidecar,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Sidecar,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Sidecar,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Sidecar,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Sidecar,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Sidecar,
        shape: Shape::Workers,
    },
    Member {
        runner: Runner::Sidecar,
        shape: Shape::NeverReloads,
    },
    Member {
        runner: Runner::Library,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::Workers,
    },
    Member {
        runner: Runner::Controller,
        shape: Shape::NeverReloads,
    },
    Member {
        runner: Runner::Certificate,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Certificate,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Certificate,
        shape: Shape::Plain,
    },
    Member {
        runner: Runner::Certificate,
        shape: Shape::Workers,
    },
    Member {
        runner: Runner::Certificate,
        shape: Shape::NeverReloads,
    },
];

pub struct Controller {
    pub ns: String,
    /// Held during a fault of the controller's, since all webhooks share it.
    pub turn: Mutex<()>,
}

impl Member {
    pub fn has_own_replicas(&self) -> bool {
        matches!(self.runner, Runner::Sidecar | Runner::Library)
    }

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
    /// It runs until the `Hook` is dropped.
    pub fn install() -> (Self, Hook) {
        let home = Hook::new("soak", Form::Bare, 0, "");
        let mut objects = home.cluster_wide_controller_manifests("--certificates");
        // A Certificate has no annotation for these. 20 s is longer than the slowest reload.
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
        (
            Self {
                ns: home.ns.clone(),
                turn: Mutex::default(),
            },
            home,
        )
    }

    pub fn holder(&self) -> String {
        let lease = get(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/certkeel-controller",
            self.ns
        ));
        text(&lease["spec"]["holderIdentity"]).to_owned()
    }

    /// The path of the Pod that leads.
    pub fn leader(&self) -> String {
        until("a leading controller", || !self.holder().is_empty());
        format!(
            "/api/v1/namespaces/{}/pods/{}",
            self.ns,
            self.holder().split('_').next().unwrap()
        )
    }
}
