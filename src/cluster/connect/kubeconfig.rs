//! Finding the cluster: the kubeconfig's files, or else the Pod's service account.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::proxy;
use crate::{Error, env::variable, text::sanitize};

pub async fn load(context: Option<&str>) -> Result<Config, Error> {
    let paths = paths();
    // kubectl skips the files that do not exist, where `Kubeconfig::read` stops at the first.
    let present: Vec<&PathBuf> = paths.iter().filter(|path| path.exists()).collect();
    let cause = match read(&present) {
        Ok(kubeconfig) => match from_kubeconfig(kubeconfig, context).await {
            Ok(config) => return config,
            Err(_) if present.is_empty() => {
                let names: Vec<String> = paths
                    .iter()
                    .map(|path| path.display().to_string())
                    .collect();
                format!("there is no kubeconfig at {}", names.join(" or "))
            }
            Err(error) => error.to_string(),
        },
        Err(error) => error.to_string(),
    };
    // A Pod's proxy variables are meant for its own calls out, and its API server is near.
    if let (None, Ok(config)) = (context, Config::incluster()) {
        return Ok(config);
    }
    // A YAML error goes on to quote the kubeconfig, which may hold a key.
    let cause = sanitize(cause.lines().next().unwrap_or_default());
    Err(Error::Cluster(format!(
        "found no cluster: {cause}. Set KUBECONFIG, or mount a service account token"
    )))
}

fn paths() -> Vec<PathBuf> {
    match variable("KUBECONFIG") {
        Some(list) => std::env::split_paths(&list)
            .filter(|path| !path.as_os_str().is_empty())
            .collect(),
        None => vec![
            std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/config"),
        ],
    }
}

fn read(paths: &[&PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    paths
        .iter()
        .try_fold(Kubeconfig::default(), |merged, path| {
            merged.merge(Kubeconfig::read_from(path)?)
        })
}

/// The outer error says that the kubeconfig names no cluster, and the inner one that its proxy is unusable.
async fn from_kubeconfig(
    mut kubeconfig: Kubeconfig,
    context: Option<&str>,
) -> Result<Result<Config, Error>, KubeconfigError> {
    // kube reads the proxy variables unless the cluster names a proxy, so a marker keeps it from that.
    const UNSET: &str = "unset://proxy/";
    for cluster in kubeconfig
        .clusters
        .iter_mut()
        .filter_map(|named| named.cluster.as_mut())
    {
        if cluster.proxy_url.as_deref().is_none_or(str::is_empty) {
            cluster.proxy_url = Some(UNSET.into());
        }
    }
    let options = KubeConfigOptions {
        context: context.map(Into::into),
        ..KubeConfigOptions::default()
    };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    config.apply_debug_overrides();
    if config.proxy_url.as_ref().is_some_and(|url| url != UNSET) {
        return Ok(Ok(config));
    }
    if let Some(cluster) = config
        .auth_info
        .exec
        .as_mut()
        .and_then(|exec| exec.cluster.as_mut())
    {
        cluster.proxy_url = None;
    }
    Ok(
        proxy::from_variables(&config.cluster_url, variable).map(|proxy_url| {
            config.proxy_url = proxy_url;
            config
        }),
    )
}
