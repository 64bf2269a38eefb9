//! Token files, exec plugins and client certificates. kube's layer handles the other ways to log in.
//!
//! kube sends a token file's newline along, and runs a plugin on the calling thread for each client and each TLS setup.

use std::{
    io::IsTerminal,
    process::{Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use rustls::{
    pki_types::{CertificateDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::meta::unbase64,
    pki::Key,
};

/// The kubelet replaces a Pod's token well before it ends.
const TOKEN_FILE_LIFE: Duration = Duration::from_secs(60);
/// Credentials that fail are not fetched again sooner than this.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);

pub struct Credentials {
    source: Option<Source>,
    user: AuthInfo,
    /// Shared, so that requests which come together, or give up, start no second plugin.
    latest: Mutex<Option<Shared<BoxFuture<'static, Fetched>>>>,
}

#[derive(Clone)]
enum Source {
    TokenFile(String),
    Plugin(Box<ExecConfig>),
}

#[derive(Clone)]
struct Fetched {
    login: Result<Login, ApiError>,
    at: Instant,
}

#[derive(Clone, Default)]
struct Login {
    header: Option<HeaderValue>,
    identity: Option<Arc<CertifiedKey>>,
    expires: Option<Timestamp>,
}

#[derive(Deserialize)]
struct PluginOutput {
    status: PluginStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credentials {
    /// Takes out of `user` what kube's layer is not to handle.
    pub fn take_from(user: &mut AuthInfo) -> Result<Self, ApiError> {
        let source = match (user.token_file.take(), user.exec.take()) {
            (Some(path), _) => {
                read_token_file(&path)?;
                // As for kubectl, the file wins.
                user.token = None;
                Some(Source::TokenFile(path))
            }
            (None, Some(plugin)) if user.token.is_none() => Some(Source::Plugin(Box::new(plugin))),
            _ => None,
        };
        Ok(Self {
            source,
            user: user.clone(),
            latest: Mutex::default(),
        })
    }

    /// The `Authorization` header, if it is ours to set.
    pub async fn header(&self) -> Result<Option<HeaderValue>, ApiError> {
        let Some(source) = &self.source else {
            return Ok(None);
        };
        let fetching = {
            let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
            latest.take_if(|latest| latest.peek().is_some_and(Fetched::has_run_out));
            latest
                .get_or_insert_with(|| source.clone().fetch().boxed().shared())
                .clone()
        };
        Ok(fetching.await.login?.header)
    }

    /// The API server has answered 401.
    pub fn rejected(&self) {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|latest| {
            latest
                .peek()
                .is_some_and(|fetched| fetched.at.elapsed() >= SHORTEST_LIFE)
        });
    }

    /// The client certificate: the plugin's, or else the kubeconfig's.
    pub fn identity(&self) -> Result<Option<Arc<CertifiedKey>>, ApiError> {
        let latest = self
            .latest
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        if let Some(Ok(Login {
            identity: Some(identity),
            ..
        })) = latest.and_then(|it| Some(it.peek()?.login.clone()))
        {
            return Ok(Some(identity));
        }
        let read = |inline: Option<&str>, path: Option<&String>| match (inline, path) {
            (Some(text), _) => Ok(Some(unbase64(text))),
            (None, Some(path)) => std::fs::read(path)
                .map(Some)
                .map_err(|error| refused(format!("{path}: {error}"))),
            (None, None) => Ok(None),
        };
        let certs = read(
            self.user.client_certificate_data.as_deref(),
            self.user.client_certificate.as_ref(),
        )?;
        let key = self
            .user
            .client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret);
        match (certs, read(key, self.user.client_key.as_ref())?) {
            (Some(certs), Some(key)) => identity(&certs, &key).map(Some),
            _ => Ok(None),
        }
    }
}

impl Source {
    async fn fetch(self) -> Fetched {
        let login = match self {
            Self::TokenFile(path) => read_token_file(&path),
            Self::Plugin(plugin) => {
                let run = tokio::task::spawn_blocking(move || run_plugin(&plugin));
                run.await.unwrap_or_else(|error| Err(refused(error)))
            }
        };
        Fetched {
            login,
            at: Instant::now(),
        }
    }
}

impl Fetched {
    fn has_run_out(&self) -> bool {
        let is_useless = match &self.login {
            Ok(login) => login
                .expires
                .is_some_and(|expires| expires <= Timestamp::now()),
            Err(_) => true,
        };
        is_useless && self.at.elapsed() >= SHORTEST_LIFE
    }
}

fn read_token_file(path: &str) -> Result<Login, ApiError> {
    let token = std::fs::read_to_string(path)
        .map_err(|error| refused(format!("token file {path}: {error}")))?;
    Ok(Login {
        header: Some(bearer(&token)?),
        identity: None,
        expires: Some(Timestamp::now() + TOKEN_FILE_LIFE),
    })
}

fn run_plugin(plugin: &ExecConfig) -> Result<Login, ApiError> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let mut request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .env("KUBERNETES_EXEC_INFO", request.to_string());
    command.envs(
        plugin
            .env
            .iter()
            .flatten()
            .filter_map(|variable| variable.get("name").zip(variable.get("value"))),
    );
    command
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stderr(Stdio::inherit());

    let failed = |why: String| {
        refused(format!(
            "the kubeconfig's credential plugin {program} {why}"
        ))
    };
    let hint = plugin
        .install_hint
        .as_deref()
        .unwrap_or("Install it, or correct its path");
    let output = command
        .output()
        .map_err(|error| failed(format!("cannot be run: {error}. {hint}")))?;
    if !output.status.success() {
        return Err(failed(format!("ended with {}", output.status)));
    }
    let output = serde_json::from_slice::<PluginOutput>(&output.stdout);
    let status = output
        .map_err(|_| failed("printed no ExecCredential".into()))?
        .status;
    let mut login = Login {
        expires: status.expiration_timestamp,
        ..Login::default()
    };
    if let Some(token) = &status.token {
        login.header = Some(bearer(token)?);
    }
    if let (Some(certs), Some(key)) = (&status.client_certificate_data, &status.client_key_data) {
        login.identity = Some(identity(certs.as_bytes(), key.as_bytes())?);
    }
    Ok(login)
}

fn bearer(token: &str) -> Result<HeaderValue, ApiError> {
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut header = header.map_err(|_| refused("the token is not one line of text"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn identity(certs: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, ApiError> {
    let key = Key::from_pem(key).map_err(|error| refused(format!("in the client key, {error}")))?;
    Ok(Arc::new(CertifiedKey::new(
        CertificateDer::pem_slice_iter(certs).flatten().collect(),
        key.signer(),
    )))
}

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ApiErrorKind::Refused, why)
}
