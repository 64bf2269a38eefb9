//! Runs certkeel as a local process instead of in a Pod, so that a test can signal it and read its
//! log and exit code directly.

use std::{path::Path, process::Command};

use super::*;

/// certkeel, or a webhook on the library, as a local process. It is killed when dropped.
pub struct LocalReplica {
    pub process: Process,
    /// Where its health and metrics server listens.
    pub health_address: String,
}

impl TestWebhook {
    /// Installs everything but the Deployment. If a port is given, the Service is left out too, and
    /// the webhook configuration calls that port on 127.0.0.1.
    pub fn install_without_pods(&self, port: Option<u16>) {
        let mut objects = self.manifests();
        objects.retain(|object| object["kind"] != "Deployment");
        if let Some(port) = port {
            objects.retain(|object| object["kind"] != "Service");
            let entry =
                &mut find_kind(&mut objects, "ValidatingWebhookConfiguration")["webhooks"][0];
            entry["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}/validate")});
        }
        apply(&objects);
    }

    /// Starts `command` with the permissions of the webhook's ServiceAccount and with certkeel's
    /// variables set for this webhook.
    pub fn start_as_replica(&self, command: &mut Command) -> LocalReplica {
        let kubeconfig = self.files.path().join("kubeconfig");
        if !kubeconfig.exists() {
            self.write_kubeconfig(&kubeconfig);
        }
        let health_address = format!("127.0.0.1:{}", free_port());
        command
            .env("KUBECONFIG", kubeconfig)
            .env("CERTKEEL_HEALTH_ADDR", &health_address)
            .env("CERTKEEL_SERVICE", "hook")
            .env("CERTKEEL_NAMESPACE", &self.ns)
            .env("CERTKEEL_VALIDATING", &self.ns);
        LocalReplica {
            process: Process::start(command),
            health_address,
        }
    }

    /// Writes a copy of the admin's kubeconfig that has a token of the webhook's ServiceAccount.
    fn write_kubeconfig(&self, path: &Path) {
        let request = create(
            &self.path("serviceaccounts/hook/token"),
            &json!({"spec": {"expirationSeconds": 36000}}),
        );
        let token = text(&request["status"]["token"]);
        let admin = std::fs::read_to_string(format!("{}/admin.conf", lab_dir())).unwrap();
        let (before, after) = admin.split_once("token: ").unwrap();
        let rest = &after[after.find('}').unwrap()..];
        std::fs::write(path, format!("{before}token: {token}{rest}")).unwrap();
    }

    /// Starts a certkeel subcommand, such as `run`, as a local process with `self.flags`.
    pub fn start_local(&self, line: &str) -> LocalReplica {
        self.start_as_replica(
            built_program("certkeel")
                .args(line.split_whitespace())
                .args(&self.flags),
        )
    }
}
