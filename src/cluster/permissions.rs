//! The permissions that certkeel needs, and which of them are missing.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Api, Kind};
use crate::{Settings, plan::Fault, settings::TargetKind};

const READ: &[&str] = &["get", "list", "watch"];
const UPDATE: &[&str] = &["get", "list", "watch", "patch"];

/// One RBAC rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub kind: Kind,
    /// Empty for every object, or where RBAC cannot limit by name.
    pub names: Vec<String>,
    pub verbs: Vec<&'static str>,
    /// certkeel cannot work without it.
    pub vital: bool,
}

/// The least RBAC for these settings.
pub fn needed(settings: &Settings) -> Vec<Rule> {
    let rule = |kind, names: &[&String], verbs: &[&'static str], vital| Rule {
        kind,
        names: names.iter().copied().cloned().collect(),
        verbs: verbs.to_vec(),
        vital,
    };
    let secret = &settings.secret;
    let mut rules = vec![rule(Kind::LEASE, &[secret], UPDATE, true), rule(Kind::LEASE, &[], &["create"], true)];
    if settings.inject_only {
        rules.push(rule(Kind::SECRET, &[secret], READ, true));
    } else {
        rules.push(rule(Kind::SECRET, &[secret, &settings.ca_store()], UPDATE, true));
        rules.push(rule(Kind::SECRET, &[], &["create"], true));
    }
    rules.extend(settings.ca_secret.iter().map(|name| rule(Kind::SECRET, &[name], READ, true)));
    for kind in TargetKind::ALL {
        let names: Vec<&String> = settings.targets.iter().filter(|id| id.kind == kind).map(|id| &id.name).collect();
        rules.extend((!names.is_empty()).then(|| rule(kind.into(), &names, UPDATE, true)));
    }
    rules.push(rule(Kind::SERVICE, &[&settings.service], &["list", "watch"], false));
    rules.push(rule(
        Kind::POD,
        &[],
        if settings.once { &["list", "watch"] } else { &["list", "watch", "patch"] },
        false,
    ));
    rules.push(rule(Kind::EVENT, &[], &["create"], false));
    rules
}

/// The parts of `rules` that we lack.
pub async fn missing_for_us(api: &Api, rules: Vec<Rule>) -> Result<Vec<Rule>, Fault> {
    // One request settles the usual case. Authorizers other than RBAC answer only single questions.
    let review: Value = api.create(Kind::RULES_REVIEW, json!({"spec": {"namespace": api.namespace}})).await?;
    let granted = review["status"]["resourceRules"].as_array().cloned().unwrap_or_default();
    missing(api, rules, &granted, Kind::OWN_ACCESS_REVIEW, json!({})).await
}

/// The parts of `rules` that a service account of our namespace lacks.
pub async fn missing_for(api: &Api, account: &str, rules: Vec<Rule>) -> Result<Vec<Rule>, Fault> {
    let namespace = &api.namespace;
    let who = json!({
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
    });
    missing(api, rules, &[], Kind::ACCESS_REVIEW, who).await
}

/// Names each missing verb and resource, as rules to paste.
pub fn explain(missing: &[Rule], namespace: &str) -> String {
    let line = |rule: &Rule| {
        format!("cannot {} {}: {}", rule.verbs.join(", "), rule.kind.plural, rule.how_to_grant(namespace))
    };
    missing.iter().map(line).collect::<Vec<_>>().join("\n")
}

async fn missing(api: &Api, rules: Vec<Rule>, granted: &[Value], review: Kind, who: Value) -> Result<Vec<Rule>, Fault> {
    let mut lacking = Vec::new();
    for rule in rules {
        let names = if rule.names.is_empty() { vec![String::new()] } else { rule.names.clone() };
        let mut questions: Vec<(&'static str, String, Value)> = Vec::new();
        for (verb, name) in rule.verbs.iter().flat_map(|verb| names.iter().map(move |name| (*verb, name))) {
            if !granted.iter().any(|grant| allows(grant, rule.kind, verb, name)) {
                let namespace = if rule.kind.namespaced { api.namespace.as_str() } else { "" };
                let mut spec = who.clone();
                spec["resourceAttributes"] = json!({
                    "group": rule.kind.group, "resource": rule.kind.plural, "verb": verb, "name": name, "namespace": namespace,
                });
                questions.push((verb, name.clone(), json!({"spec": spec})));
            }
        }
        let mut asked = Vec::new();
        for (verb, name, body) in questions {
            asked.push(async move {
                let answer: Value = api.create(review, body).await?;
                Ok::<_, Fault>((answer["status"]["allowed"] != true).then_some((verb, name)))
            });
        }
        let denied: Vec<_> =
            stream::iter(asked).buffered(8).try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let mut rest = rule;
        rest.verbs.retain(|verb| denied.iter().any(|(denied, _)| denied == verb));
        rest.names.retain(|name| denied.iter().any(|(_, denied)| denied == name));
        lacking.extend((!denied.is_empty()).then_some(rest));
    }
    Ok(lacking)
}

/// Whether an RBAC rule allows `verb` on the object `name`, or on all objects if that is empty.
pub fn allows(rule: &Value, kind: Kind, verb: &str, name: &str) -> bool {
    let has = |list: &str, item: &str| {
        rule[list].as_array().is_some_and(|list| list.iter().any(|it| it == item || it == "*"))
    };
    let names = rule["resourceNames"].as_array().filter(|names| !names.is_empty());
    has("apiGroups", kind.group)
        && has("resources", kind.plural)
        && has("verbs", verb)
        && names.is_none_or(|names| names.iter().any(|it| it == name))
}

impl Rule {
    pub fn how_to_grant(&self, namespace: &str) -> String {
        let place =
            if self.kind.namespaced { format!("its Role in namespace {namespace}") } else { "its ClusterRole".into() };
        format!("add to {place} the rule {}", self.to_json())
    }

    pub fn to_json(&self) -> Value {
        let mut rule = json!({"apiGroups": [self.kind.group], "resources": [self.kind.plural]});
        if !self.names.is_empty() {
            rule["resourceNames"] = json!(self.names);
        }
        rule["verbs"] = json!(self.verbs);
        rule
    }
}
