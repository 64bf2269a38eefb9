//! Where manifests name a Secret: in fields, flags and variables whose own name says "secret".

use serde_json::Value;

use super::manifests::Manifests;
use crate::model::json::Json;

pub fn names_secret(value: &Value, secret: &str) -> bool {
    let mut probe = value.clone();
    rename(&mut probe, secret, "\0");
    probe != *value
}

/// The objects of the namespace whose spec names the Secret, apart from the Certificates that write it.
pub fn users_of<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = (usize, &'a Value)> {
    let may_use =
        |object: &Value| !matches!(object.kind(), "Certificate" | "CustomResourceDefinition");
    manifests
        .within(namespace)
        .filter(move |(_, object)| may_use(object) && names_secret(&object["spec"], secret))
}

/// In the specs and the roles of the namespace. cert-manager's own objects stay as they are.
pub fn rename_everywhere(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    before: &str,
    secret: &str,
) {
    let stays = |object: &Value| {
        object["apiVersion"].text().starts_with("cert-manager.io/")
            || object.kind() == "CustomResourceDefinition"
    };
    let indexes: Vec<usize> = manifests
        .within(namespace)
        .filter(|(_, it)| !stays(it))
        .map(|(index, _)| index)
        .collect();
    for index in indexes {
        if let Some(spec) = manifests[index].get_mut("spec") {
            rename(spec, before, secret);
        }
        for rule in manifests[index]
            .each_mut("/rules")
            .filter(|rule| rule["resources"].items() == ["secrets"])
        {
            rule.each_mut("/resourceNames")
                .filter(|name| *name == before)
                .for_each(|name| *name = secret.into());
        }
    }
}

pub fn rename(value: &mut Value, before: &str, secret: &str) {
    rename_under(value, "", before, secret);
}

/// `context` is the name that the value goes by.
fn rename_under(value: &mut Value, context: &str, before: &str, secret: &str) {
    let says_secret = |text: &str| text.to_ascii_lowercase().contains("secret");
    match value {
        Value::Array(items) => {
            let mut flag = None;
            for item in items {
                rename_under(item, flag.as_deref().unwrap_or(context), before, secret);
                flag = item
                    .as_str()
                    .filter(|word| word.starts_with('-') && !word.contains('='))
                    .map(String::from);
            }
        }
        Value::Object(members) => {
            let own_name = members
                .get("name")
                .map(Json::text)
                .unwrap_or_default()
                .to_owned();
            for (key, member) in members {
                let context = match key.as_str() {
                    "name" => context,
                    "value" => &own_name,
                    key => key,
                };
                rename_under(member, context, before, secret);
            }
        }
        Value::String(text) if text == before && says_secret(context) => *text = secret.into(),
        Value::String(text) => {
            if let Some(flag) = text
                .strip_suffix(before)
                .filter(|it| it.starts_with('-') && it.ends_with('=') && says_secret(it))
            {
                *text = format!("{flag}{secret}");
            }
        }
        _ => {}
    }
}
