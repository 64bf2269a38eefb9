//! The rule "One writer": chooses, among those with a claim on an entry, who writes its bundle.

use std::sync::Arc;

use super::{claims::EntryClaims, objects::CertificateObjects, resolved::ResolvedCertificate};
use crate::{clock::Unix, model::pod::PodInfo, pki::verify};

/// Who writes an entry, and whose leaves its Pods serve.
pub struct EntryRoles<'a> {
    pub writer: EntryWriter<'a>,
    /// The Certificates whose leaf answers the entry. Their tasks check and restart its Pods.
    pub serving: Vec<&'a ResolvedCertificate>,
}

/// Who writes an entry's bundle.
#[derive(Clone, Copy)]
pub enum EntryWriter<'a> {
    Certificate(&'a ResolvedCertificate),
    /// The tasks of the labelled Service.
    Label,
    /// certkeel does not issue into the source. The controller's pass over all Certificates copies
    /// its `ca.crt`, and no task is involved.
    CopiedFromSecret,
    /// The bundle is set by hand.
    User,
    /// Nobody, until the Pods have been listed.
    Undecided,
}

/// `pods` are those of the entry's Service. They are `None` until they have been listed, and
/// matter only if the entry [depends on them](EntryClaims::depends_on_pods).
pub fn choose<'a>(
    claims: &EntryClaims<'a>,
    pods: Option<&[Arc<PodInfo>]>,
    objects: &CertificateObjects,
    now: Unix,
) -> EntryRoles<'a> {
    if !claims.depends_on_pods() {
        let serving = serving_without_pods(claims, objects, now);
        let writer = writer_among(claims, &serving);
        return EntryRoles { writer, serving };
    }
    let Some(pods) = pods else {
        // Any of them may turn out to serve, so none may switch without the entry meanwhile.
        let writer = if claims.labelled_secret.is_some() {
            EntryWriter::Label
        } else {
            EntryWriter::Undecided
        };
        let serving = claims.candidates.clone();
        return EntryRoles { writer, serving };
    };

    let is_mounted = |secret: &str| pods.iter().any(|pod| !pod.ended && pod.mounts(secret));
    let mut serving = claims.candidates.clone();
    serving.retain(|certificate| is_mounted(&certificate.secret.name));
    if let Some(labelled) = claims.labelled_secret {
        // If the label names a Certificate's own Secret, the two do not compete.
        let has_own_secret = !serving
            .iter()
            .any(|certificate| certificate.secret.name == labelled);
        let source = claims.source.as_ref();
        let is_source_mounted = source.is_some_and(|source| is_mounted(&source.secret.name));
        let is_other_mounted = is_source_mounted || !serving.is_empty();
        let label_is_unopposed = source.is_none() || !is_other_mounted;
        let pods_mount_labels_secret = has_own_secret && is_mounted(labelled);
        if label_is_unopposed || pods_mount_labels_secret {
            let writer = EntryWriter::Label;
            return EntryRoles { writer, serving };
        }
    }
    if serving.is_empty() {
        serving.extend(evident_candidate(claims));
    }
    let writer = writer_among(claims, &serving);
    EntryRoles { writer, serving }
}

/// The first serving Certificate that may write, or else the source.
fn writer_among<'a>(
    claims: &EntryClaims<'a>,
    serving: &[&'a ResolvedCertificate],
) -> EntryWriter<'a> {
    let Some(source) = &claims.source else {
        return EntryWriter::User;
    };
    let mut serving = serving.iter().copied();
    let below_source = serving.find(|certificate| claims.may_be_written_by(certificate));
    below_source
        .or(source.certificate)
        .map_or(EntryWriter::CopiedFromSecret, EntryWriter::Certificate)
}

fn serving_without_pods<'a>(
    claims: &EntryClaims<'a>,
    objects: &CertificateObjects,
    now: Unix,
) -> Vec<&'a ResolvedCertificate> {
    if claims.source.is_some() {
        return Vec::from_iter(evident_candidate(claims));
    }
    // This is a `url` with a bundle set by hand, and only that bundle says whose leaf it expects.
    let mut trusted = claims.candidates.clone();
    trusted.retain(|certificate| {
        let secret = objects.secret(&certificate.secret);
        let pair = secret.get().and_then(|secret| secret.tls_pair().ok());
        pair.is_some_and(|pair| verify(pair.chain(), None, &claims.entry.cas, now).may_work())
    });
    trusted
}

/// The source's own Certificate if it is a candidate, or else the only candidate below the source.
fn evident_candidate<'a>(claims: &EntryClaims<'a>) -> Option<&'a ResolvedCertificate> {
    let source = claims.source.as_ref()?;
    let candidates = claims.candidates.iter().copied();
    let mut allowed = candidates.filter(|certificate| claims.may_be_written_by(certificate));
    let first = allowed.next()?;
    (first.secret == source.secret || allowed.next().is_none()).then_some(first)
}
