//! Reads a Service's `certkeel.io/` annotations as flags.

use std::sync::LazyLock;

use crate::{
    model::{
        problem::{Cause, Problem},
        service::Service,
    },
    settings::{Flags, flags},
    text::sanitize,
};

/// The annotation `certkeel.io/NAME` stands for the flag `--NAME`.
pub const PREFIX: &str = "certkeel.io/";

/// The annotations under the prefix that the controller itself writes.
const WRITTEN_BY_CONTROLLER: [&str; 2] = ["settings", "report"];

/// The flags that the user has set by annotation.
pub fn annotated_flags(service: &Service) -> Flags {
    let mut annotated = Flags::default();
    for (flag, text) in prefixed_annotations(service) {
        if may_be_annotated(flag) {
            annotated.insert(flag, text);
        }
    }
    annotated
}

/// The flags that the controller last ran the Service with, as it published them on the Service.
///
/// Whoever may edit the Service can forge these, so only those that an annotation could set count.
pub fn published_flags(service: &Service) -> Flags {
    let mut published = service.published_flags().unwrap_or_default();
    published.retain(|flag, _| may_be_annotated(flag));
    published
}

/// A warning about the first annotation under the prefix that means nothing.
pub fn unknown_annotation(service: &Service) -> Option<Problem> {
    let (flag, _) = prefixed_annotations(service)
        .find(|(flag, _)| !may_be_annotated(flag) && !WRITTEN_BY_CONTROLLER.contains(flag))?;
    let message = format!(
        "annotation {PREFIX}{} means nothing and is ignored: check its spelling",
        sanitize(flag)
    );
    Some(Problem::new(Cause::InvalidAnnotation, flag, message))
}

/// Each key without the prefix, and its trimmed value.
fn prefixed_annotations(service: &Service) -> impl Iterator<Item = (&str, &str)> {
    let annotations = service.metadata.annotations.iter();
    annotations.filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.trim())))
}

fn may_be_annotated(flag: &str) -> bool {
    // Describing a flag allocates, and this runs for every annotation in every pass.
    static CERTIFICATE_FLAGS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let declared = flags::CERTIFICATE.iter();
        declared.map(|flag| flag.describe().name).collect()
    });
    flag == flags::SECRET.name
        || flag == flags::RESTART_AFTER.name
        || CERTIFICATE_FLAGS.contains(&flag)
}
