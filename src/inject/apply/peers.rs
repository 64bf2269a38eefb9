//! Whether the webhook's Secret also serves mTLS with others under the same CA, which a leaf of certkeel's would cut off.

use super::{Notes, manifests::Manifests, source::Source};
use crate::model::json::{Json, tls_files};

const FIX: &str = "`certkeel controller --certificates` keeps them under one CA. If they never meet, pass --program plain";

/// `peers` are the Secrets that stay under the old CA.
pub fn check(manifests: &Manifests<'_>, source: &Source, peers: &[String], notes: &mut Notes) {
    let workload = &source.webhook.workloads[0];
    let (spec, container) = (
        &workload.pod(manifests)["spec"],
        workload.container(manifests),
    );
    let Some(peer) = peers.first().filter(|_| source.program.is_none()) else {
        return;
    };
    // It then has a certificate apart for those peers.
    if tls_files::mounts(spec, container)
        .iter()
        .any(|mount| peers.contains(&mount.secret) && Some(&mount.secret) != source.secret.as_ref())
    {
        return;
    }
    let is_for_people = |name: &str| {
        ["metrics", "health", "probe", "prof"]
            .iter()
            .any(|word| name.contains(word))
    };
    let ports = manifests[source.webhook.service_index]["spec"]["ports"].items();
    let serves_more = ports
        .iter()
        .filter(|port| !is_for_people(port["name"].text()))
        .count()
        > 1;
    let is_ca_file = |path: &str| {
        path.rsplit('/')
            .next()
            .is_some_and(|file| file.starts_with("ca"))
    };
    let paths = tls_files::named_paths(container);
    let reads_the_ca = paths.iter().any(|(_, path)| {
        is_ca_file(path) && source.mount.as_ref().is_some_and(|it| it.holds(path))
    });
    if serves_more || reads_the_ca {
        notes.refuse(format!("it seems to use its certificate for mTLS with the users of Secret {peer}, who would stop trusting it. {FIX}"));
    } else {
        notes.doubt(format!(
            "the users of Secret {peer} will no longer share a CA with Service {}. {FIX}",
            source.webhook.service
        ));
    }
}
