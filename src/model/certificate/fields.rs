//! Reading a spec field by field, so that an error names the field, and nothing goes unread.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::refusal::Refusal;

pub struct Fields<'a> {
    path: String,
    object: &'a Value,
    read: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn of(spec: &'a Value) -> Self {
        Self {
            path: "spec".into(),
            object: spec,
            read: Vec::new(),
        }
    }

    /// The type's default if the field is missing.
    pub fn take<T: DeserializeOwned + Default>(&mut self, key: &'static str) -> Result<T, Refusal> {
        self.read.push(key);
        match &self.object[key] {
            Value::Null => Ok(T::default()),
            value => T::deserialize(value).map_err(|error| self.invalid(key, &error.to_string())),
        }
    }

    pub fn nested(&mut self, key: &'static str) -> Result<Self, Refusal> {
        self.read.push(key);
        let object = &self.object[key];
        if !object.is_object() && !object.is_null() {
            return Err(self.invalid(key, "it must be a map"));
        }
        Ok(Self {
            path: format!("{}.{key}", self.path),
            object,
            read: Vec::new(),
        })
    }

    pub fn is_present(&self) -> bool {
        !self.object.is_null()
    }

    pub fn invalid(&self, key: &str, fix: &str) -> Refusal {
        Refusal::invalid(format!("{}.{key} is wrong: {fix}", self.path))
    }

    /// Refuses any field that was not read. One that a template has left empty asks for nothing.
    pub fn finish(&self) -> Result<(), Refusal> {
        let is_empty = |value: &Value| match value {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        };
        let mut fields = self.object.as_object().into_iter().flatten();
        match fields.find(|(key, value)| !self.read.contains(&key.as_str()) && !is_empty(value)) {
            Some((key, _)) => Err(Refusal::unsupported(&format!("{}.{key}", self.path))),
            None => Ok(()),
        }
    }
}
