//! The objects of the input as one editable list, which can be printed back in the input's form.

use std::ops::{Index, IndexMut};

use serde_json::Value;

use super::stream::{Document, ManifestStream, is_separator, objects_in};
use crate::model::json::{Json, pod};

/// Every object of a stream, with `List`s flattened.
///
/// An object is addressed by its index, which stays valid when others are added or removed.
pub struct Manifests<'a> {
    /// The input's objects in their order, followed by the added ones.
    objects: Vec<TrackedObject<'a>>,
}

/// A container or init container, with the workload that has it.
pub struct WorkloadContainer<'a> {
    pub workload_index: usize,
    /// The JSON pointer to the workload's Pod template.
    pub template_pointer: &'static str,
    pub pod_spec: &'a Value,
    pub container: &'a Value,
}

struct TrackedObject<'a> {
    /// The object with all edits so far, or `Null` once it is removed.
    value: Value,
    /// The object as it was read, or `None` if it was added.
    original: Option<&'a Value>,
    /// The index of its document. An added object is printed in front of that document.
    document: usize,
}

impl<'a> Manifests<'a> {
    pub fn from_stream(stream: &'a ManifestStream<'_>) -> Self {
        let mut objects = Vec::new();
        for (index, document) in stream.documents.iter().enumerate() {
            for value in objects_in(&document.value) {
                objects.push(TrackedObject {
                    value: value.clone(),
                    original: Some(value),
                    document: index,
                });
            }
        }
        Self { objects }
    }

    /// Iterates over the objects that have not been removed, each with its index.
    pub fn all(&self) -> impl Iterator<Item = (usize, &Value)> {
        let values = self.objects.iter().map(|object| &object.value);
        values.enumerate().filter(|(_, value)| value.is_object())
    }

    /// Iterates over the objects of a namespace. That includes those that name no namespace, since
    /// they end up in whichever one they are applied to.
    pub fn in_namespace<'s>(
        &'s self,
        namespace: &'s str,
    ) -> impl Iterator<Item = (usize, &'s Value)> {
        self.all().filter(move |(_, object)| {
            ["", namespace].contains(&object["metadata"]["namespace"].text())
        })
    }

    /// Iterates over the objects of a namespace that have this kind, in any API group.
    pub fn of_kind<'s>(
        &'s self,
        kind: &'s str,
        namespace: &'s str,
    ) -> impl Iterator<Item = (usize, &'s Value)> {
        self.in_namespace(namespace)
            .filter(move |(_, object)| object.kind() == kind)
    }

    /// Returns the index of an object.
    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<usize> {
        self.of_kind(kind, namespace)
            .find(|(_, object)| object.name() == name)
            .map(|(index, _)| index)
    }

    pub fn contains(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.find(kind, namespace, name).is_some()
    }

    /// Returns an object, or `Null` if the input lacks it.
    pub fn get_or_null(&self, kind: &str, namespace: &str, name: &str) -> &Value {
        match self.find(kind, namespace, name) {
            Some(index) => &self[index],
            None => &Value::Null,
        }
    }

    /// Returns the Pod template of a workload, or `Null` for any other object.
    pub fn template(&self, index: usize) -> &Value {
        pod::template(&self[index]).unwrap_or(&Value::Null)
    }

    /// Lists the containers and init containers of all workloads in a namespace.
    pub fn containers<'s>(&'s self, namespace: &'s str) -> Vec<WorkloadContainer<'s>> {
        let mut containers = Vec::new();
        for (workload_index, object) in self.in_namespace(namespace) {
            let Some(template_pointer) = pod::template_pointer(object) else {
                continue;
            };
            let pod_spec = &self.template(workload_index)["spec"];
            for container in pod::containers(pod_spec) {
                containers.push(WorkloadContainer {
                    workload_index,
                    template_pointer,
                    pod_spec,
                    container,
                });
            }
        }
        containers
    }

    /// Removes an annotation, and the map of annotations if that leaves it empty. Returns whether
    /// the annotation was there.
    pub fn remove_annotation(&mut self, index: usize, key: &str) -> bool {
        let object = &mut self[index];
        if object.take_out("/metadata/annotations", key).is_none() {
            return false;
        }
        let remaining = object["metadata"]["annotations"].as_object();
        if remaining.is_some_and(serde_json::Map::is_empty) {
            object.take_out("/metadata", "annotations");
        }
        true
    }

    /// Removes an object and returns it.
    pub fn remove(&mut self, index: usize) -> Value {
        self[index].take()
    }

    /// Replaces all but the metadata of the object with the same kind and name. If there is none,
    /// adds `object` in front of the one at index `before`.
    pub fn upsert(&mut self, mut object: Value, before: usize) {
        let namespace = object["metadata"]["namespace"].text();
        if let Some(index) = self.find(object.kind(), namespace, object.name()) {
            object["metadata"] = self[index]["metadata"].take();
            self[index] = object;
        } else {
            let document = self.objects[before].document;
            self.objects.push(TrackedObject {
                value: object,
                original: None,
                document,
            });
        }
    }

    /// Returns a line for each object that was added, edited or removed.
    pub fn describe_changes(&self) -> Vec<String> {
        self.objects
            .iter()
            .filter_map(TrackedObject::describe_change)
            .collect()
    }

    /// Prints the objects. A document that has not changed keeps its text byte for byte.
    pub fn render(&self, stream: &ManifestStream<'_>) -> String {
        let read_count = self
            .objects
            .partition_point(|object| object.original.is_some());
        let (mut unprinted, all_added) = self.objects.split_at(read_count);
        let mut output = String::new();
        for (index, document) in stream.documents.iter().enumerate() {
            let count = unprinted.partition_point(|object| object.document == index);
            let (objects, later) = unprinted.split_at(count);
            unprinted = later;
            let added: Vec<&Value> = all_added
                .iter()
                .filter(|object| object.document == index)
                .map(|object| &object.value)
                .collect();
            for text in render_document(stream, document, objects, added) {
                if !stream.is_json && !output.is_empty() && !output.ends_with('\n') {
                    output += stream.newline();
                }
                output += &text;
            }
        }
        stream.bom.to_owned() + &output
    }
}

impl Index<usize> for Manifests<'_> {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.objects[index].value
    }
}

impl IndexMut<usize> for Manifests<'_> {
    fn index_mut(&mut self, index: usize) -> &mut Value {
        &mut self.objects[index].value
    }
}

/// Names an object for a message, as in `Deployment api`.
pub fn kind_and_name(object: &Value) -> String {
    format!("{} {}", object.kind(), object.name())
}

/// Returns the namespace that an object names, or else `default`.
pub fn namespace_or<'a>(object: &'a Value, default: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().unwrap_or(default)
}

/// Whether the object is a Job or a CronJob.
pub fn is_job(object: &Value) -> bool {
    object.kind().ends_with("Job")
}

/// Whether a base64 field is empty or holds `Cg==`, the encoded line break that templates use.
pub fn is_placeholder(value: &Value) -> bool {
    matches!(value.text().trim(), "" | "Cg==")
}

impl TrackedObject<'_> {
    fn is_unchanged(&self) -> bool {
        self.original == Some(&self.value)
    }

    fn describe_change(&self) -> Option<String> {
        let Some(original) = self.original else {
            return Some(format!("added {}", kind_and_name(&self.value)));
        };
        if self.is_unchanged() {
            return None;
        }
        let verb = if self.value.is_null() {
            "removed"
        } else {
            "edited"
        };
        Some(format!("{verb} {}", kind_and_name(original)))
    }
}

/// Returns the texts that replace one document, given its `objects` and those `added` before it.
fn render_document(
    stream: &ManifestStream<'_>,
    document: &Document<'_>,
    objects: &[TrackedObject<'_>],
    added: Vec<&Value>,
) -> Vec<String> {
    let is_list = objects.len() != 1 || objects[0].original != Some(&document.value);
    let is_unchanged = objects.iter().all(TrackedObject::is_unchanged);
    if is_unchanged && added.is_empty() {
        return vec![document.text.to_owned()];
    }
    if is_list {
        let list = rebuild_list(&document.value, objects, added);
        return vec![stream.render(&list, Some(document.text))];
    }

    let mut texts: Vec<String> = added
        .iter()
        .map(|value| stream.render(value, None))
        .collect();
    if is_unchanged {
        let has_separator = document.text.lines().next().is_some_and(is_separator);
        if !stream.is_json && !has_separator {
            texts.push(format!("---{}", stream.newline()));
        }
        texts.push(document.text.to_owned());
    } else if !objects[0].value.is_null() {
        texts.push(stream.render(&objects[0].value, Some(document.text)));
    }
    texts
}

/// Added objects join the List at its front, but after any Namespace, which must be created first.
fn rebuild_list(original: &Value, objects: &[TrackedObject<'_>], added: Vec<&Value>) -> Value {
    let values = objects.iter().map(|object| &object.value);
    let mut items = added;
    items.extend(values.filter(|value| !value.is_null()));
    items.sort_by_key(|value| value.kind() != "Namespace");

    let mut list = original.clone();
    list["apiVersion"] = "v1".into();
    list["kind"] = "List".into();
    list["items"] = items.into_iter().cloned().collect();
    list
}
