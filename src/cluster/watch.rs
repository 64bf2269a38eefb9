//! Following objects: one list, then one long watch.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::{
    Api, Kind,
    api::{Status, parse, unavailable},
    kind::escape,
    meta::{Meta, Object},
};
use crate::{
    clock::backoff,
    plan::{Fault, FaultKind, Version},
};

/// A CRD can be a megabyte, so only a few lists are in memory at once.
static LISTS: Semaphore = Semaphore::const_new(6);

pub enum Update<T> {
    /// Everything there is. Changes before it may have been missed.
    Reset(Vec<T>),
    Put(T),
    Gone(T),
    Failed(Fault),
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: Meta,
}

/// Reports every change to the objects that `query` selects. It never ends.
pub async fn follow<T: Object>(api: &Api, kind: Kind, query: &str, report: &mut (dyn FnMut(Update<T>) + Send)) {
    let client = api.watch_client();
    let mut failures = 0;
    loop {
        let began = api.now().mono;
        if let Err(fault) = list_and_watch(api, &client, kind, query, report).await {
            report(Update::Failed(fault));
        }
        failures = if api.now().mono > began + Duration::from_secs(30) { 0 } else { failures + 1 };
        let pause = backoff(Duration::from_millis(100), failures, Duration::from_secs(8));
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Ends without a fault when a new list is needed.
async fn list_and_watch<T: Object>(
    api: &Api,
    client: &Client,
    kind: Kind,
    query: &str,
    report: &mut (dyn FnMut(Update<T>) + Send),
) -> Result<(), Fault> {
    let turn = LISTS.acquire().await;
    let list = api.list_with_version(kind, query).await?;
    drop(turn);
    let mut version = list.metadata.resource_version;
    report(Update::Reset(list.items.unwrap_or_default()));
    loop {
        let seconds = fastrand::u32(4 * 3600..8 * 3600);
        let from = escape(&version);
        let tail = format!("?{query}&watch=1&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={from}");
        let opened = api.now().mono;
        let mut body = api.open_watch(client, kind, &tail).await?;
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|error| unavailable(&error))?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let Some(next) = read_line(&std::mem::take(&mut line), report)? else { return Ok(()) };
                    version = next;
                }
            }
        }
        if api.now().mono < opened + Duration::from_secs(1) {
            return Ok(());
        }
    }
}

/// Returns the version reached, or `None` if ours is too old to go on from.
fn read_line<T: Object>(line: &[u8], report: &mut (dyn FnMut(Update<T>) + Send)) -> Result<Option<Version>, Fault> {
    let broken = |_| Fault::new(FaultKind::Unavailable, "a watch sent something that is no event");
    let line: Line<'_> = serde_json::from_slice(line).map_err(broken)?;
    let json = line.object.get().as_bytes();
    match line.r#type {
        "BOOKMARK" => Ok(Some(parse::<Bookmark>(json)?.metadata.resource_version)),
        "ERROR" => match parse::<Status>(json)? {
            Status { code: 410, .. } => Ok(None),
            status => Err(Fault::new(FaultKind::Unavailable, status.message)),
        },
        change => {
            let object: T = parse(json)?;
            let version = object.meta().resource_version.clone();
            report(if change == "DELETED" { Update::Gone(object) } else { Update::Put(object) });
            Ok(Some(version))
        }
    }
}
