//! Finds the cluster in the kubeconfig's files, or else by the Pod's service account.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::proxy;
use crate::{env::variable, error::Error, text::sanitize};

/// Stands in for "no `proxy-url`" while kube reads a kubeconfig. For a cluster without one, kube
/// would read the proxy variables by its own rules, which differ from kubectl's.
const PROXY_PLACEHOLDER: &str = "unset://proxy/";

/// The configuration for `context`, or for the current context. With no `context` and no usable
/// kubeconfig, it is the in-cluster configuration.
pub async fn load(context: Option<&str>) -> Result<Config, Error> {
    let cause = match from_files(context).await {
        Ok(config) => return replace_proxy_placeholder(config),
        Err(cause) => cause,
    };
    // The proxy variables are ignored here. In a Pod, they are meant for calls out of the cluster.
    if context.is_none()
        && let Ok(config) = Config::incluster()
    {
        return Ok(config);
    }
    // After its first line, a YAML error quotes the kubeconfig, which may hold a key.
    let cause = sanitize(cause.lines().next().unwrap_or_default());
    Err(Error::Cluster(format!(
        "found no cluster: {cause}. Set KUBECONFIG, or mount a service account token"
    )))
}

/// The error says why the files name no cluster.
async fn from_files(context: Option<&str>) -> Result<Config, String> {
    let paths = kubeconfig_paths();
    // kubectl skips the files that do not exist, where `Kubeconfig::read` fails on the first.
    let existing: Vec<&PathBuf> = paths.iter().filter(|path| path.exists()).collect();
    let mut kubeconfig = read_and_merge(&existing).map_err(|error| error.to_string())?;
    insert_proxy_placeholders(&mut kubeconfig);
    let options = KubeConfigOptions {
        context: context.map(Into::into),
        ..KubeConfigOptions::default()
    };
    match Config::from_custom_kubeconfig(kubeconfig, &options).await {
        Ok(mut config) => {
            config.apply_debug_overrides();
            Ok(config)
        }
        Err(_) if existing.is_empty() => {
            let names: Vec<String> = paths
                .iter()
                .map(|path| path.display().to_string())
                .collect();
            Err(format!("there is no kubeconfig at {}", names.join(" or ")))
        }
        Err(error) => Err(error.to_string()),
    }
}

fn kubeconfig_paths() -> Vec<PathBuf> {
    let Some(list) = variable("KUBECONFIG") else {
        let home = std::env::home_dir().unwrap_or_default();
        return vec![home.join(".kube/config")];
    };
    std::env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect()
}

fn read_and_merge(paths: &[&PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = merged.merge(Kubeconfig::read_from(path)?)?;
    }
    Ok(merged)
}

fn insert_proxy_placeholders(kubeconfig: &mut Kubeconfig) {
    for named in &mut kubeconfig.clusters {
        if let Some(cluster) = &mut named.cluster
            && cluster.proxy_url.as_deref().is_none_or(str::is_empty)
        {
            cluster.proxy_url = Some(PROXY_PLACEHOLDER.into());
        }
    }
}

/// Takes the proxy from the environment, unless the kubeconfig has named one.
fn replace_proxy_placeholder(mut config: Config) -> Result<Config, Error> {
    if config
        .proxy_url
        .as_ref()
        .is_some_and(|url| url != PROXY_PLACEHOLDER)
    {
        return Ok(config);
    }
    // A credential plugin may be given the cluster's details, and must not see the placeholder.
    if let Some(plugin) = &mut config.auth_info.exec
        && let Some(cluster) = &mut plugin.cluster
    {
        cluster.proxy_url = None;
    }
    config.proxy_url = proxy::from_variables(&config.cluster_url, variable)?;
    Ok(config)
}
