//! Reads a spec field by field, so that an error names its field and no field is silently ignored.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{duration, refusal::Refusal};

/// A JSON object that remembers which of its fields have been read. Read every known field, and
/// then call [`finish`](Self::finish).
pub struct Fields<'a> {
    /// Where the object is, as in `spec.privateKey`.
    path: String,
    object: &'a Value,
    read_keys: Vec<&'static str>,
    /// What is wrong with fields that were accepted all the same.
    pub warnings: Vec<String>,
}

impl<'a> Fields<'a> {
    /// Starts at an object's `spec`.
    pub fn of(spec: &'a Value) -> Self {
        Self {
            path: "spec".into(),
            object: spec,
            warnings: Vec::new(),
            read_keys: Vec::new(),
        }
    }

    /// Reads a field. A missing or null one gives the type's default.
    pub fn take<T: DeserializeOwned + Default>(&mut self, key: &'static str) -> Result<T, Refusal> {
        self.read_keys.push(key);
        match &self.object[key] {
            Value::Null => Ok(T::default()),
            value => T::deserialize(value).map_err(|error| self.invalid(key, &error.to_string())),
        }
    }

    /// Reads a duration as Go writes it, such as `2160h0m0s`, in whole seconds.
    pub fn take_seconds(&mut self, key: &'static str) -> Result<Option<i64>, Refusal> {
        let Some(text) = self.take::<Option<String>>(key)? else {
            return Ok(None);
        };
        if let Some(seconds) = duration::parse_seconds(&text) {
            return Ok(Some(seconds));
        }
        // Release `3704765` accepted more, such as `24 hours`, and those Certificates must go on.
        let seconds = text
            .parse::<jiff::SignedDuration>()
            .map(|duration| duration.as_secs());
        let seconds = seconds
            .map_err(|_| self.invalid(key, "use hours, minutes and seconds, as in 2160h"))?;
        let exact = format!("{}h{}m{}s", seconds / 3600, seconds / 60 % 60, seconds % 60);
        self.warnings.push(format!(
            "{}.{key} is '{text}', which would keep cert-manager from reading any Certificate if \
             it came back: write {exact}",
            self.path
        ));
        Ok(Some(seconds))
    }

    /// Starts on a field that is an object itself, and so needs its own `finish`. A missing one
    /// reads as empty.
    pub fn nested(&mut self, key: &'static str) -> Result<Self, Refusal> {
        self.read_keys.push(key);
        let object = &self.object[key];
        if !object.is_object() && !object.is_null() {
            return Err(self.invalid(key, "it must be a map"));
        }
        Ok(Self {
            path: format!("{}.{key}", self.path),
            object,
            warnings: Vec::new(),
            read_keys: Vec::new(),
        })
    }

    /// Whether the object is there at all, even as `{}`.
    pub fn is_present(&self) -> bool {
        !self.object.is_null()
    }

    /// The refusal for a wrong value in the field `key`.
    pub fn invalid(&self, key: &str, fix: &str) -> Refusal {
        Refusal::invalid(format!("{}.{key} is wrong: {fix}", self.path))
    }

    /// Refuses the first field that was not read. Empty fields pass, because a chart's template
    /// often leaves a field empty and asks for nothing by it.
    pub fn finish(&self) -> Result<(), Refusal> {
        let Some(fields) = self.object.as_object() else {
            return Ok(());
        };
        for (key, value) in fields {
            if !self.read_keys.contains(&key.as_str()) && !is_empty(value) {
                return Err(Refusal::unsupported(&format!("{}.{key}", self.path)));
            }
        }
        Ok(())
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
