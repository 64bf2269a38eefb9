//! Runs the `certkeel` binary with a kubeconfig and environment variables that a test chooses.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::server::certificate_authority_data;

const KUBECONFIG_NAME: &str = "config";

/// The kubeconfig and the environment of a run of the binary.
pub struct ClientSetup {
    /// The kubeconfig's only `cluster`.
    pub cluster: Value,
    /// The kubeconfig's only `user`.
    pub user: Value,
    directory: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

impl ClientSetup {
    /// Connects to this URL with a token, and trusts the fake servers' certificate.
    pub fn new(server_url: &str) -> Self {
        Self {
            cluster: json!({
                "server": server_url,
                "certificate-authority-data": certificate_authority_data(),
            }),
            user: json!({"token": "plain"}),
            directory: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        }
    }

    /// Connects to this port on loopback, with HTTPS.
    pub fn for_port(port: u16) -> Self {
        Self::new(&format!("https://127.0.0.1:{port}"))
    }

    /// Sets an environment variable, in place of any earlier value.
    pub fn with_variable(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    /// Writes a temporary file and returns its path.
    pub fn write_file(&self, name: &str, text: &str) -> String {
        let path = self.path_of(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Returns the path at which `run` writes the kubeconfig.
    pub fn kubeconfig_path(&self) -> String {
        self.path_of(KUBECONFIG_NAME)
    }

    /// Runs a subcommand for the Service `hook`, and returns its standard output and error.
    pub fn run(&self, arguments: &str) -> String {
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": self.cluster}],
            "users": [{"name": "u", "user": self.user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        });
        let kubeconfig_path = self.write_file(KUBECONFIG_NAME, &kubeconfig.to_string());
        let output = Command::new(env!("CARGO_BIN_EXE_certkeel"))
            .args(arguments.split(' '))
            .args(["--service", "hook"])
            .env_clear()
            .env("KUBECONFIG", kubeconfig_path)
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null())
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Asserts that the subcommand reports a missing object, which it can only have learned from
    /// the API server.
    #[track_caller]
    pub fn assert_reaches_the_cluster(&self, arguments: &str) {
        let printed = self.run(arguments);
        assert!(printed.contains("does not exist"), "{printed}");
    }

    fn path_of(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }
}
