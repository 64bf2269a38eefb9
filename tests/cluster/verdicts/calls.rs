//! Makes the API server call a webhook, which is the truth that the verdicts are compared with.

use crate::support::*;

/// With three endpoints, this many calls miss a given one about once in 3,000 times.
const CALLS_PER_ENTRY: usize = 20;

/// A request that makes the API server call one entry.
pub enum Caller {
    /// The entry whose `objectSelector` has this value for the label `probe`.
    Admission(String),
    Conversion,
    ApiService,
}

/// The error of the first call that fails, after enough calls to have reached every endpoint.
pub fn first_failure(ns: &str, callers: &[Caller]) -> Option<String> {
    for _ in 0..CALLS_PER_ENTRY {
        for caller in callers {
            if let Err(error) = caller.call(ns) {
                return Some(error);
            }
        }
    }
    None
}

impl Caller {
    fn call(&self, ns: &str) -> Result<(), String> {
        match self {
            // A denial shows that the webhook was called, even by an entry that fails open.
            Self::Admission(label) => check_admission(&CLIENT, ns, label, Expected::Denied),
            Self::Conversion => {
                let version = format!("{ns}.example.com/v2");
                let thing =
                    json!({"apiVersion": version, "kind": "Kthings", "metadata": {"name": "one"}});
                let path = format!("/apis/{version}/namespaces/{ns}/things?dryRun=All&timeout=5s");
                let stored = call("POST", &path, Some(&thing))?;
                if stored["converted"] != true {
                    return Err("it was not converted".into());
                }
                Ok(())
            }
            Self::ApiService => {
                call(
                    "GET",
                    &format!("/apis/api.{ns}.example.com/v1?timeout=5s"),
                    None,
                )?;
                Ok(())
            }
        }
    }
}
