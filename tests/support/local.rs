//! Replicas as local processes.

use std::process::Command;

use super::*;

impl Hook {
    /// Everything but the Pods, for a webhook that runs as local processes. With a port, the hook calls that.
    pub fn install_without_pods(&self, port: Option<u16>) {
        let mut objects = self.manifests();
        objects.retain(|object| object["kind"] != "Deployment");
        if let Some(port) = port {
            objects.retain(|object| object["kind"] != "Service");
            let entry = &mut find(&mut objects, "ValidatingWebhookConfiguration")["webhooks"][0];
            entry["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}/validate")});
        }
        apply(&objects);
    }

    /// Runs `command` with the rights of our service account and our settings. Returns its health address too.
    pub fn as_replica(&self, command: &mut Command) -> (Process, String) {
        let kubeconfig = self.files.path().join("kubeconfig");
        if !kubeconfig.exists() {
            let token = create(
                &self.path("serviceaccounts/hook/token"),
                &json!({"spec": {"expirationSeconds": 36000}}),
            );
            let admin = std::fs::read_to_string(format!("{}/admin.conf", lab_dir())).unwrap();
            let (before, after) = admin.split_once("token: ").unwrap();
            let rest = &after[after.find('}').unwrap()..];
            std::fs::write(
                &kubeconfig,
                format!("{before}token: {}{rest}", text(&token["status"]["token"])),
            )
            .unwrap();
        }
        let health = format!("127.0.0.1:{}", free_port());
        command
            .env("KUBECONFIG", kubeconfig)
            .env("CERTKEEL_HEALTH_ADDR", &health)
            .env("CERTKEEL_SERVICE", "hook");
        (
            Process::start(
                command
                    .env("CERTKEEL_NAMESPACE", &self.ns)
                    .env("CERTKEEL_VALIDATING", &self.ns),
            ),
            health,
        )
    }

    /// A command of certkeel as a local process, with our flags.
    pub fn local(&self, line: &str) -> (Process, String) {
        self.as_replica(
            program("certkeel")
                .args(line.split_whitespace())
                .args(&self.flags),
        )
    }
}
