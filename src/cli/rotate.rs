//! `certkeel rotate`: records a request for the leader, and can follow it to the end.

use serde_json::json;

use super::{Given, discover::Webhook, status, terminal};
use crate::{
    Error,
    cluster::{Kind, View, secrets::ROTATE},
    plan::{self, CaRequest, Object, Origin, Stage},
    text::some_of,
};

pub async fn run(given: &Given<'_>) -> Result<(), Error> {
    let (ca, force, wait, timeout) =
        (given.is_on("ca")?, given.is_on("force")?, given.is_on("wait")?, given.timeout()?);
    if force && !ca {
        return Err(Error::Settings("--force needs --ca, as in: certkeel rotate --ca --force".into()));
    }
    let webhook = Webhook::find(given).await?;
    let (cache, _watches) = webhook.watch();
    let mut views = cache.subscribe();
    let mut awaited = String::from("the API server");
    let follow = async {
        let (object, before) = loop {
            drop(views.wait_for(|view| view.is_complete(&webhook.settings)).await);
            let view = views.borrow_and_update().clone();
            if let Some(object) = request(&webhook, &view, ca, force).await? {
                break (object, view);
            }
            drop(views.changed().await);
        };
        terminal::print(if ca { "A new CA is requested.\n" } else { "A new certificate is requested.\n" })?;
        if let Some(problem) = status::unrenewed_lease(&before, &webhook.settings, webhook.api.now().wall) {
            terminal::say(&format!("warning: {}", problem.message));
        }
        if !wait {
            return Ok(());
        }
        drop(views.wait_for(|view| view.world.version(object) != before.world.version(object)).await);
        loop {
            let Some(next) = progress(&webhook, &views.borrow_and_update(), ca) else {
                return terminal::print("Done.\n");
            };
            if next != awaited {
                terminal::print(&format!("{}\n", crate::text::plain(&next)))?;
                awaited = next;
            }
            drop(views.changed().await);
        }
    };
    let result = tokio::time::timeout(timeout, follow).await;
    result.unwrap_or_else(|_| Err(Error::Cluster(format!("--timeout ran out, and the request stands. {awaited}"))))
}

/// Returns the Secret that now carries the request, or `None` if the view was too old.
async fn request(webhook: &Webhook, view: &View, ca: bool, force: bool) -> Result<Option<Object>, Error> {
    let (settings, world) = (&webhook.settings, &view.world);
    let refuse = |why: String| Err(Error::Cluster(why));
    if let Some(fault) = view.faults.iter().find_map(|((kind, _), fault)| (*kind == Kind::SECRET).then_some(fault)) {
        return refuse(fault.to_string());
    }
    let name = &settings.secret;
    let Some(serving) = world.serving.get() else {
        return refuse(format!(
            "Secret {name} does not exist in namespace {}: check --service and -n",
            settings.namespace
        ));
    };
    if settings.inject_only || serving.origin == Origin::Stranger && serving.pair.is_some() && !settings.adopt {
        return refuse(format!("certkeel did not issue Secret {name}: ask its issuer, or run certkeel with --adopt"));
    }
    if let Some(user) = settings.ca_secret.as_ref().filter(|_| ca) {
        return refuse(format!("the CA is your own (--ca-secret): put a new one in Secret {user}"));
    }
    // Before adoption there is no CA Secret, and a new leaf brings a new CA anyway.
    let (object, name, stored, value) = match world.store.get().filter(|_| ca) {
        Some(store) => {
            let forced = force || store.request == Some(CaRequest::Forced);
            (Object::Store, settings.ca_store(), &store.stored, if forced { "ca-force" } else { "ca" })
        }
        None if force => {
            return refuse(format!("Secret {} does not exist yet: see certkeel status", settings.ca_store()));
        }
        None => (Object::Serving, name.clone(), &serving.stored, "leaf"),
    };
    if let Some(why) = serving.stored.frozen.as_ref().or(stored.frozen.as_ref()) {
        return refuse(why.clone());
    }
    // The time makes each request a change, also when one is pending.
    let annotations = json!({ROTATE: format!("{value} {}", jiff::Timestamp::now())});
    let patch = json!({"metadata": {"resourceVersion": stored.version, "annotations": annotations}});
    match webhook.api.patch(Kind::SECRET, &name, patch).await {
        Err(fault) if fault.is_stale_read() => Ok(None),
        result => Ok(result.map(|_| Some(object))?),
    }
}

/// The stage and what it waits for, or `None` when the rotation is over.
fn progress(webhook: &Webhook, view: &View, ca: bool) -> Option<String> {
    let (world, now) = (&view.world, webhook.api.now());
    let plan = plan::observe(world, &webhook.settings, now);
    let store = world.store.get();
    let pending =
        world.serving.get().is_none_or(|it| it.renewal_requested) || ca && store.is_none_or(|it| it.request.is_some());
    let settled = plan.stage == Stage::Steady && store.is_some_and(|store| store.list.all().count() == 1);
    if pending || ca && !settled {
        let stage = if plan.awaited.is_some() { format!("{:?}", plan.stage) } else { "Requested".into() };
        return Some(format!("{stage}: waiting for {}", plan.awaited.as_deref().unwrap_or("the leader")));
    }
    let leaf = world.pair().map(|pair| pair.cert());
    let members = view.each_member().filter(|member| member.counted && member.ready && !member.terminating);
    let behind = members.filter(|member| member.pod.serves.as_ref().is_some_and(|chain| Some(chain.leaf()) != leaf));
    let behind: Vec<String> = behind.map(|member| member.pod.name.clone()).collect();
    (!ca && !behind.is_empty())
        .then(|| format!("Delivering: waiting for Pod {} to serve the new leaf", some_of(&behind)))
}
