//! Finds the serving Secret of a labelled Service.

use super::{
    annotations::PREFIX,
    labelled::{LabelledService, MAX_MOUNTED_SECRETS},
};
use crate::{
    model::{
        json::tls_files,
        known::Known,
        problem::{Cause, Problem},
    },
    text::list_first_few,
};

/// The Secret that the Service names, or else the only mounted one that could be meant.
pub fn serving_secret(labelled: &LabelledService) -> Result<String, Problem> {
    if let Some(name) = labelled.named_secret() {
        return Ok(name);
    }
    let mut candidates = labelled.mounted_secrets();
    if candidates.len() <= MAX_MOUNTED_SECRETS {
        candidates.retain(|name| could_be_serving_secret(labelled, name));
    }
    match candidates.as_slice() {
        [only] => Ok(only.clone()),
        _ => Err(ask_for_name(labelled, &candidates)),
    }
}

/// A serving Secret is missing, is empty, or has the keys of a certificate and a private key.
fn could_be_serving_secret(labelled: &LabelledService, name: &str) -> bool {
    match labelled.secrets.get(name) {
        Some(Known::Present(secret)) => {
            let keys: Vec<&str> = secret.keys().collect();
            !secret.holds_data() || tls_files::layout_of(&keys).is_some()
        }
        Some(Known::Absent | Known::Unread) => true,
        None => false,
    }
}

fn ask_for_name(labelled: &LabelledService, candidates: &[String]) -> Problem {
    let why = if !candidates.is_empty() {
        format!(
            "the Service's Pods mount several Secrets that could be meant ({})",
            list_first_few(candidates)
        )
    } else if labelled.pods.is_empty() {
        "the Service has no Pod yet, so its Secret is unknown".into()
    } else {
        "the Service's Pods mount no missing or TLS Secret".into()
    };
    let service = labelled.name();
    let namespace = &labelled.service.metadata.namespace;
    let command = format!("kubectl annotate service {service} -n {namespace} {PREFIX}secret=NAME");
    let message = format!("{why}. To name it, run: {command}");
    Problem::new(Cause::SecretUnknown, candidates.join(","), message)
}
