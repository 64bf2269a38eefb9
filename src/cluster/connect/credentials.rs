//! Logs in with token files, exec plugins and client certificates.
//!
//! kube's auth layer handles the other ways to log in, but not these. It sends a token file's
//! newline along, and it runs a plugin on the calling thread for each client and each TLS setup.

use std::{
    io::IsTerminal,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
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
    cluster::mutex::lock,
    model::meta::unbase64,
    pki::Key,
};

/// How often a token file is read. The kubelet replaces a Pod's token well before it expires.
const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);
/// Credentials that have failed or expired are not fetched again sooner than this.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(10);

/// One user's credentials, which are fetched again when they expire or are rejected.
pub struct Credentials {
    source: Option<CredentialSource>,
    user: AuthInfo,
    /// The latest fetch, which may still be running. It is shared, so that neither concurrent
    /// requests nor a cancelled one start a second plugin.
    latest: Mutex<Option<Shared<BoxFuture<'static, FetchedLogin>>>>,
}

impl Credentials {
    /// Takes the token file and the plugin out of `user`, so that kube's auth layer ignores them.
    pub fn take_from(user: &mut AuthInfo) -> Result<Self, ApiError> {
        let token_file = user.token_file.take();
        let plugin = user.exec.take();
        // The precedence is kubectl's: the token file, then an inline token, then the plugin.
        let source = if let Some(path) = token_file {
            // An unreadable file is reported at the start, and not on the first request.
            read_token_file(&path)?;
            user.token = None;
            Some(CredentialSource::TokenFile(path))
        } else if user.token.is_some() {
            None
        } else {
            plugin.map(|plugin| CredentialSource::Plugin(Box::new(plugin)))
        };
        Ok(Self {
            source,
            user: user.clone(),
            latest: Mutex::default(),
        })
    }

    /// The `Authorization` header, if the token comes from a file or a plugin.
    pub async fn header(&self) -> Result<Option<HeaderValue>, ApiError> {
        let Some(source) = &self.source else {
            return Ok(None);
        };
        let fetch = {
            let mut latest = lock(&self.latest);
            latest.take_if(|fetch| fetch.peek().is_some_and(FetchedLogin::needs_refresh));
            let fetch = latest.get_or_insert_with(|| source.clone().fetch().boxed().shared());
            fetch.clone()
        };
        let login = fetch.await.login?;
        Ok(login.header)
    }

    /// After a 401, has the next request fetch the credentials again, unless they are very new.
    pub fn note_rejection(&self) {
        let mut latest = lock(&self.latest);
        latest.take_if(|fetch| fetch.peek().is_some_and(FetchedLogin::may_refresh));
    }

    /// The plugin's client certificate, or else the kubeconfig's.
    pub fn client_certificate(&self) -> Result<Option<Arc<CertifiedKey>>, ApiError> {
        if let Some(certificate) = self.certificate_from_plugin() {
            return Ok(Some(certificate));
        }
        let user = &self.user;
        let inline_certs = user.client_certificate_data.as_deref();
        let certs = inline_or_file(inline_certs, user.client_certificate.as_deref())?;
        let inline_key = user
            .client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret);
        let key = inline_or_file(inline_key, user.client_key.as_deref())?;
        match (certs, key) {
            (Some(certs), Some(key)) => certified_key(&certs, &key).map(Some),
            _ => Ok(None),
        }
    }

    fn certificate_from_plugin(&self) -> Option<Arc<CertifiedKey>> {
        let latest = lock(&self.latest);
        let fetched = latest.as_ref()?.peek()?;
        let login = fetched.login.as_ref().ok()?;
        login.client_certificate.clone()
    }
}

#[derive(Clone)]
enum CredentialSource {
    TokenFile(String),
    Plugin(Box<ExecConfig>),
}

impl CredentialSource {
    async fn fetch(self) -> FetchedLogin {
        let login = match self {
            Self::TokenFile(path) => read_token_file(&path),
            Self::Plugin(plugin) => {
                let task = tokio::task::spawn_blocking(move || run_plugin(&plugin));
                task.await.unwrap_or_else(|error| Err(refused(error)))
            }
        };
        FetchedLogin {
            login,
            fetched_at: Instant::now(),
        }
    }
}

/// What a token file or a plugin provides.
#[derive(Clone, Default)]
struct Login {
    header: Option<HeaderValue>,
    client_certificate: Option<Arc<CertifiedKey>>,
    expires: Option<Timestamp>,
}

#[derive(Clone)]
struct FetchedLogin {
    login: Result<Login, ApiError>,
    fetched_at: Instant,
}

impl FetchedLogin {
    fn needs_refresh(&self) -> bool {
        let is_unusable = match &self.login {
            Ok(login) => login
                .expires
                .is_some_and(|expires| expires <= Timestamp::now()),
            Err(_) => true,
        };
        is_unusable && self.may_refresh()
    }

    fn may_refresh(&self) -> bool {
        self.fetched_at.elapsed() >= MIN_FETCH_INTERVAL
    }
}

fn read_token_file(path: &str) -> Result<Login, ApiError> {
    let token = std::fs::read_to_string(path)
        .map_err(|error| refused(format!("token file {path}: {error}")))?;
    Ok(Login {
        header: Some(bearer_header(&token)?),
        client_certificate: None,
        expires: Some(Timestamp::now() + TOKEN_FILE_LIFETIME),
    })
}

/// What a plugin prints.
#[derive(Deserialize)]
struct ExecCredentialJson {
    status: ExecCredentialStatusJson,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredentialStatusJson {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Blocks until the plugin has ended.
fn run_plugin(plugin: &ExecConfig) -> Result<Login, ApiError> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |why: String| {
        refused(format!(
            "the kubeconfig's credential plugin {program} {why}"
        ))
    };
    let output = plugin_command(program, plugin).output().map_err(|error| {
        let hint = plugin.install_hint.as_deref();
        let hint = hint.unwrap_or("Install it, or correct its path");
        failed(format!("cannot be run: {error}. {hint}"))
    })?;
    if !output.status.success() {
        return Err(failed(format!("ended with {}", output.status)));
    }
    let Ok(ExecCredentialJson { status }) = serde_json::from_slice(&output.stdout) else {
        return Err(failed("printed no ExecCredential".into()));
    };

    let mut login = Login {
        expires: status.expiration_timestamp,
        ..Login::default()
    };
    if let Some(token) = &status.token {
        login.header = Some(bearer_header(token)?);
    }
    if let Some(certs) = &status.client_certificate_data
        && let Some(key) = &status.client_key_data
    {
        login.client_certificate = Some(certified_key(certs.as_bytes(), key.as_bytes())?);
    }
    Ok(login)
}

fn plugin_command(program: &str, plugin: &ExecConfig) -> Command {
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let mut exec_info = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive},
    });
    if plugin.provide_cluster_info {
        exec_info["spec"]["cluster"] = json!(plugin.cluster);
    }

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.env("KUBERNETES_EXEC_INFO", exec_info.to_string());
    for variable in plugin.env.iter().flatten() {
        if let Some(name) = variable.get("name")
            && let Some(value) = variable.get("value")
        {
            command.env(name, value);
        }
    }
    let stdin = if is_interactive {
        Stdio::inherit()
    } else {
        Stdio::null()
    };
    command.stdin(stdin);
    command.stderr(Stdio::inherit());
    command
}

/// A kubeconfig holds a certificate or a key either inline as base64, or as the path of a file.
fn inline_or_file(inline: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>, ApiError> {
    if let Some(encoded) = inline {
        return Ok(Some(unbase64(encoded)));
    }
    let Some(path) = path else {
        return Ok(None);
    };
    let contents = std::fs::read(path).map_err(|error| refused(format!("{path}: {error}")))?;
    Ok(Some(contents))
}

fn bearer_header(token: &str) -> Result<HeaderValue, ApiError> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| refused("the token is not one line of text"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn certified_key(certs_pem: &[u8], key_pem: &[u8]) -> Result<Arc<CertifiedKey>, ApiError> {
    let key =
        Key::from_pem(key_pem).map_err(|error| refused(format!("in the client key, {error}")))?;
    let certs = CertificateDer::pem_slice_iter(certs_pem)
        .flatten()
        .collect();
    Ok(Arc::new(CertifiedKey::new(certs, key.signer())))
}

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ApiErrorKind::Refused, why)
}
