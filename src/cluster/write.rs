//! From a planned write to a conditional request.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Api, Kind, View, meta, secrets::Contents, targets};
use crate::{
    Settings,
    plan::{Fault, FaultKind, Write},
    settings::KeyNames,
};

/// Makes the write, on the condition that its object is still as `view` shows it.
pub async fn write(api: &Api, settings: &Settings, view: &View, write: &Write) -> Result<(), Fault> {
    let contents = match write {
        Write::Bundles { target, entries } => {
            let slot = &view.world.targets[*target];
            let target = slot.known.get().ok_or_else(|| Fault::new(FaultKind::NotFound, "the target is gone"))?;
            let patch = targets::patch(slot.id.kind, target, entries);
            return api.patch(slot.id.kind.into(), &slot.id.name, patch).await.map(drop);
        }
        Write::Store { list, answers } => Contents::store(list, *answers),
        Write::Leaf { pair, cas } => Contents::leaf(pair, cas, &settings.keys),
        Write::Publish(cas) => Contents::published(cas, &settings.keys),
        Write::Adopt(leaf) => Contents::adopted(leaf),
    };
    let is_store = matches!(write, Write::Store { .. });
    let (name, stored) = match is_store {
        true => (settings.ca_store(), view.world.store.get().map(|secret| &secret.stored)),
        false => (settings.secret.clone(), view.world.serving.get().map(|secret| &secret.stored)),
    };
    let mut metadata = meta::ours(&name, &settings.service, stored.map(|stored| &stored.version), view.owner.as_ref());
    // In a new object, a null would become an empty value.
    let wanted = |map: Value| {
        let entries = map.as_object().cloned().unwrap_or_default().into_iter();
        entries.filter(|(_, value)| stored.is_some() || !value.is_null())
    };
    wanted(contents.annotations).for_each(|(key, value)| metadata["annotations"][key] = value);
    let mut secret = json!({"metadata": metadata, "data": Value::Object(wanted(contents.data).collect())});
    if stored.is_some() {
        return api.patch(Kind::SECRET, &name, secret).await.map(drop);
    }
    let usual = KeyNames::default();
    let is_tls = !is_store && settings.keys.cert == usual.cert && settings.keys.key == usual.key;
    secret["type"] = if is_tls { "kubernetes.io/tls" } else { "Opaque" }.into();
    api.create::<IgnoredAny>(Kind::SECRET, secret).await.map(drop)
}
