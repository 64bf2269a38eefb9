//! From a Service's name to the settings of its webhook.

use std::sync::Arc;

use serde_json::Value;
use tokio::task::JoinSet;

use super::{
    Given,
    objects::{self, Json, pod, tls_files},
};
use crate::{
    Error, Settings,
    cluster::{Api, Cache, Kind, lease, secrets::RawSecret, targets::RawTarget},
    plan::Fault,
    settings::{Flags, TargetKind},
};

/// A webhook, as far as the cluster tells of it.
pub struct Webhook {
    pub api: Arc<Api>,
    pub settings: Arc<Settings>,
    /// The flags in its Lease.
    pub published: Option<Flags>,
    pub uses_certkeel: bool,
}

impl Webhook {
    /// Asks the Lease, then the Pod templates, and then looks for whatever points at the Service.
    pub async fn find(given: &Given<'_>) -> Result<Self, Error> {
        let mut asked = given.settings()?;
        let api = Api::connect(&mut asked).await?;
        let published = match lease::published(&api, &asked.service).await {
            Err(fault) if fault.is_refusal() => {
                api.get::<lease::Lease>(Kind::LEASE, &asked.secret).await?.and_then(|lease| lease.flags())
            }
            published => published?,
        };
        let published =
            published.filter(|flags| given.text("secret").is_none_or(|name| flags.get("secret") == Some(&name)));
        let (mut flags, uses_certkeel) = match &published {
            Some(flags) => (flags.clone(), true),
            None => guess(&api, &asked, given.text("secret")).await?,
        };
        flags.extend([("service".into(), asked.service.clone()), ("namespace".into(), asked.namespace.clone())]);
        let settings = Settings::from_flags(|flag| flags.get(flag).cloned()).and_then(|it| it.check().map(|()| it));
        let settings =
            settings.map_err(|error| Error::Cluster(format!("the webhook's own settings are wrong: {error}")))?;
        Ok(Self { api, settings: Arc::new(Settings { pod_name: None, ..settings }), published, uses_certkeel })
    }

    /// Everything that a leader would watch. The watches end with the `JoinSet`.
    pub fn watch(&self) -> (Cache, JoinSet<()>) {
        let (cache, mut tasks) = (Cache::new(self.api.clone(), self.settings.clone()), JoinSet::new());
        cache.watch_for_replica(&mut tasks);
        cache.watch_for_leader(&mut tasks);
        (cache, tasks)
    }
}

/// The Pod templates that a Service selects, or else its bare Pods.
pub async fn templates(api: &Api, service: &Value) -> Result<Vec<Value>, Fault> {
    let mut found = Vec::new();
    for kind in Kind::WORKLOADS {
        let workloads = api.list::<Value>(kind, "").await?;
        found.extend(
            workloads.iter().map(|it| it["spec"]["template"].clone()).filter(|it| objects::selects(service, it)),
        );
    }
    if found.is_empty() {
        found.extend(api.list::<Value>(Kind::POD, "").await?.into_iter().filter(|pod| objects::selects(service, pod)));
    }
    Ok(found)
}

async fn guess(api: &Api, asked: &Settings, secret: Option<String>) -> Result<(Flags, bool), Fault> {
    let service: Value = api.get(Kind::SERVICE, &asked.service).await?.unwrap_or_default();
    let templates = templates(api, &service).await.unwrap_or_default();
    let containers =
        || templates.iter().flat_map(|template| pod::containers(&template["spec"]).map(move |it| (template, it)));
    let configured = containers().find_map(|(_, container)| pod::certkeel_flags(container, &asked.service));
    let uses_certkeel = configured.is_some();
    let mut flags = configured.unwrap_or_default();
    flags.retain(|flag, value| flag != "health-addr" && !value.contains("$("));
    if !uses_certkeel {
        let mounts =
            containers().flat_map(|(template, container)| tls_files::likely_mounts(&template["spec"], container));
        flags.extend(mounts.take(1).map(|mount| ("secret".into(), mount.secret)));
    }
    flags.extend(secret.map(|name| ("secret".into(), name)));
    if !uses_certkeel
        && let Some(secret) = api.get::<RawSecret>(Kind::SECRET, flags.get("secret").unwrap_or(&asked.secret)).await?
    {
        let keys = tls_files::layout_of(&secret.keys().collect::<Vec<_>>()).unwrap_or_default();
        flags.extend([("cert-name".into(), keys.cert), ("key-name".into(), keys.key), ("ca-name".into(), keys.ca)]);
    }
    if TargetKind::ALL.iter().all(|kind| !flags.contains_key(kind.flag())) {
        for kind in TargetKind::ALL {
            let mut objects = api.list::<RawTarget>(kind.into(), "").await?;
            objects.retain_mut(|object| object.take_entries().iter().any(|entry| entry.points_at(asked)));
            let names: Vec<String> = objects.into_iter().map(|object| object.metadata.name).collect();
            flags.extend((!names.is_empty()).then(|| (kind.flag().into(), names.join(","))));
        }
    }
    Ok((flags, uses_certkeel))
}

/// The service account of a Pod template.
pub fn account_of(template: &Value) -> &str {
    let names = [template["spec"]["serviceAccountName"].text(), template["spec"]["serviceAccount"].text()];
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}
