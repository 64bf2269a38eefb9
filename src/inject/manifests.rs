//! The objects of a stream, with `List`s opened up, and the way back to text.

use std::ops::{Index, IndexMut};

use serde_json::Value;

use super::stream::{Stream, is_separator, objects_in};
use crate::model::json::{Json, pod};

pub struct Manifests<'a>(Vec<Item<'a>>);

struct Item<'a> {
    /// `Null` once it is removed.
    value: Value,
    /// `None` for a new object.
    original: Option<&'a Value>,
    /// The document that it is in, or that a new object goes in front of.
    document: usize,
}

impl<'a> Manifests<'a> {
    pub fn of(stream: &'a Stream<'_>) -> Self {
        let mut items = Vec::new();
        for (document, it) in stream.documents.iter().enumerate() {
            items.extend(objects_in(&it.value).into_iter().map(|value| Item {
                value: value.clone(),
                original: Some(value),
                document,
            }));
        }
        Self(items)
    }

    pub fn all(&self) -> impl Iterator<Item = (usize, &Value)> {
        self.0
            .iter()
            .map(|item| &item.value)
            .enumerate()
            .filter(|(_, value)| value.is_object())
    }

    /// An object that names no namespace is in whichever one it is applied to.
    pub fn within<'s>(&'s self, namespace: &'s str) -> impl Iterator<Item = (usize, &'s Value)> {
        self.all().filter(move |(_, object)| {
            ["", namespace].contains(&object["metadata"]["namespace"].text())
        })
    }

    pub fn of_kind<'s>(
        &'s self,
        kind: &'s str,
        namespace: &'s str,
    ) -> impl Iterator<Item = (usize, &'s Value)> {
        self.within(namespace)
            .filter(move |(_, object)| object.kind() == kind)
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<usize> {
        self.of_kind(kind, namespace)
            .find(|(_, object)| object.name() == name)
            .map(|(index, _)| index)
    }

    /// The Pod template of a workload.
    pub fn template(&self, index: usize) -> &Value {
        pod::template(&self[index]).unwrap_or(&Value::Null)
    }

    /// Each with its workload, and the pointer to that one's template.
    pub fn containers<'s>(
        &'s self,
        namespace: &'s str,
    ) -> impl Iterator<Item = (usize, &'static str, &'s Value)> {
        let workloads = self
            .within(namespace)
            .filter_map(|(index, object)| Some((index, pod::template_pointer(object)?)));
        workloads.flat_map(|(index, pointer)| {
            pod::containers(&self.template(index)["spec"]).map(move |it| (index, pointer, it))
        })
    }

    /// Returns whether the annotation was there.
    pub fn unannotate(&mut self, index: usize, key: &str) -> bool {
        let object = &mut self[index];
        let was_there = object.take_out("/metadata/annotations", key).is_some();
        if was_there
            && object["metadata"]["annotations"]
                .as_object()
                .is_some_and(serde_json::Map::is_empty)
        {
            object.take_out("/metadata", "annotations");
        }
        was_there
    }

    pub fn remove(&mut self, index: usize) -> Value {
        self[index].take()
    }

    /// Updates the object of that kind and name, or adds it in front of `before`.
    pub fn put(&mut self, mut object: Value, before: usize) {
        let Some(index) = self.find(
            object.kind(),
            object["metadata"]["namespace"].text(),
            object.name(),
        ) else {
            return self.0.push(Item {
                value: object,
                original: None,
                document: self.0[before].document,
            });
        };
        object["metadata"] = self[index]["metadata"].take();
        self[index] = object;
    }

    pub fn changes(&self) -> Vec<String> {
        let change = |item: &Item<'_>| match item.original {
            None => Some(format!("added {} {}", item.value.kind(), item.value.name())),
            Some(original) if *original == item.value => None,
            Some(original) => Some(format!(
                "{} {} {}",
                if item.value.is_null() {
                    "removed"
                } else {
                    "edited"
                },
                original.kind(),
                original.name()
            )),
        };
        self.0.iter().filter_map(change).collect()
    }

    pub fn print(&self, stream: &Stream<'_>) -> String {
        let newline = if stream.crlf { "\r\n" } else { "\n" };
        let (mut output, mut rest) = (
            String::new(),
            &self.0[..self.0.partition_point(|item| item.original.is_some())],
        );
        let added = &self.0[rest.len()..];
        let mut push = |text: &str| {
            if !output.is_empty() && !output.ends_with('\n') && !stream.json {
                output += newline;
            }
            output += text;
        };
        for (index, document) in stream.documents.iter().enumerate() {
            let (items, later) = rest.split_at(rest.partition_point(|item| item.document == index));
            rest = later;
            let mut values: Vec<&Value> = added
                .iter()
                .filter(|item| item.document == index)
                .map(|item| &item.value)
                .collect();
            let is_list = items.len() != 1 || items[0].original != Some(&document.value);
            let untouched = items.iter().all(|item| item.original == Some(&item.value));
            if is_list && !(untouched && values.is_empty()) {
                // New objects join the List, after any Namespace in it.
                values.extend(
                    items
                        .iter()
                        .map(|item| &item.value)
                        .filter(|value| !value.is_null()),
                );
                values.sort_by_key(|value| value.kind() != "Namespace");
                let mut list = document.value.clone();
                list["apiVersion"] = "v1".into();
                list["kind"] = "List".into();
                list["items"] = values.into_iter().cloned().collect();
                push(&stream.render(&list, Some(document.text)));
                continue;
            }
            values
                .iter()
                .for_each(|value| push(&stream.render(value, None)));
            if untouched {
                if !values.is_empty()
                    && !stream.json
                    && !document.text.lines().next().is_some_and(is_separator)
                {
                    push(&format!("---{newline}"));
                }
                push(document.text);
            } else if !items[0].value.is_null() {
                push(&stream.render(&items[0].value, Some(document.text)));
            }
        }
        stream.bom.to_owned() + &output
    }
}

impl Index<usize> for Manifests<'_> {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.0[index].value
    }
}

impl IndexMut<usize> for Manifests<'_> {
    fn index_mut(&mut self, index: usize) -> &mut Value {
        &mut self.0[index].value
    }
}
