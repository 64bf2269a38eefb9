//! Reading Kubernetes objects of any shape, for `inject` and `doctor`. No I/O, and no panic on odd input.

pub mod pod;
pub mod tls_files;

use serde_json::Value;

/// What is missing or of another type reads as empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn name(&self) -> &str;
    fn kind(&self) -> &str;
    /// The member `key`, which is added if need be. A value that is no object becomes one.
    fn at(&mut self, key: &str) -> &mut Value;
    /// A value that is no array becomes one.
    fn list(&mut self) -> &mut Vec<Value>;
    /// The items of the array at a JSON pointer, if there is one.
    fn each_mut(&mut self, pointer: &str) -> std::slice::IterMut<'_, Value>;
    /// Takes `key` out of the object at a JSON pointer.
    fn take_out(&mut self, pointer: &str, key: &str) -> Option<Value>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn kind(&self) -> &str {
        self["kind"].text()
    }

    fn at(&mut self, key: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Null;
        }
        &mut self[key]
    }

    fn list(&mut self) -> &mut Vec<Value> {
        match self {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list()
            }
        }
    }

    fn each_mut(&mut self, pointer: &str) -> std::slice::IterMut<'_, Value> {
        self.pointer_mut(pointer)
            .and_then(Value::as_array_mut)
            .map(|items| items.iter_mut())
            .unwrap_or_default()
    }

    fn take_out(&mut self, pointer: &str, key: &str) -> Option<Value> {
        self.pointer_mut(pointer)?
            .as_object_mut()?
            .shift_remove(key)
    }
}

/// Whether a Service selects a Pod or a Pod template.
pub fn selects(service: &Value, pod: &Value) -> bool {
    let selector = service["spec"]["selector"]
        .as_object()
        .filter(|selector| !selector.is_empty());
    selector.is_some_and(|selector| {
        selector
            .iter()
            .all(|(key, value)| pod["metadata"]["labels"][key] == *value)
    })
}

/// Whether a label selector matches. An absent or empty one matches everything.
pub fn matches(selector: &Value, labels: &Value) -> bool {
    let mut exact = selector["matchLabels"].as_object().into_iter().flatten();
    exact.all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(|term| {
            let label = &labels[term["key"].text()];
            match term["operator"].text() {
                "In" => term["values"].items().contains(label),
                "NotIn" => !term["values"].items().contains(label),
                "Exists" => !label.is_null(),
                _ => label.is_null(),
            }
        })
}
