//! The types with which a flag is declared, read and written. `flags/` has the flags themselves.

use std::{collections::BTreeMap, marker::PhantomData};

use serde::{Deserialize, Serialize};

use super::value::{Arity, FlagValue};
use crate::error::Error;

/// The text of flags by name, with commas between the items of a list.
///
/// It may come from a command line, from variables, from a Pod's spec or from the Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags(BTreeMap<String, String>);

/// A flag that has a value even if it is not given.
pub struct Defaulted<T> {
    pub name: &'static str,
    pub help: &'static str,
    pub default: fn() -> T,
}

/// A flag that may be absent.
pub struct Optional<T> {
    pub name: &'static str,
    help: &'static str,
    value: PhantomData<fn() -> T>,
}

/// A flag that may be repeated.
pub struct Repeated<T> {
    pub name: &'static str,
    help: &'static str,
    value: PhantomData<fn() -> T>,
}

/// A flag of any type, for help texts and for reading a whole command line.
pub trait Declared {
    fn describe(&self) -> Description;
}

/// What a help text or a parser needs to know about a flag, whatever its type.
pub struct Description {
    pub name: &'static str,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub help: &'static str,
    /// What stands for the value in a help text, such as `DURATION`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub placeholder: &'static str,
    /// The default as text. A switch shows none.
    pub default: Option<String>,
    /// The allowed words, or none if the value is free.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub choices: Vec<&'static str>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub arity: Arity,
}

impl Flags {
    /// The flag's text, if it is set. Names have no leading dashes.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The name and the text of each flag, sorted by name.
    #[cfg(feature = "cli")]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, text)| (name.as_str(), text.as_str()))
    }

    /// Sets a flag, and replaces any text that it had.
    pub fn insert(&mut self, name: &str, text: impl Into<String>) {
        self.0.insert(name.to_owned(), text.into());
    }

    /// Adds an item to a list.
    pub fn append(&mut self, name: &str, item: &str) {
        match self.text(name) {
            Some(list) => self.insert(name, format!("{list},{item}")),
            None => self.insert(name, item),
        }
    }

    /// Adds an item to a list that lacks it.
    #[cfg(feature = "cli")]
    pub fn include(&mut self, name: &str, item: &str) {
        let is_listed = self
            .text(name)
            .is_some_and(|list| list.split(',').any(|present| present == item));
        if !is_listed {
            self.append(name, item);
        }
    }

    /// Adds the flags of `other`, which replace those of the same name.
    pub fn overlay(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Keeps the flags for whose name and text `keep` returns true.
    #[cfg(feature = "cli")]
    pub fn retain(&mut self, keep: impl Fn(&str, &str) -> bool) {
        self.0.retain(|name, text| keep(name, text));
    }
}

impl<T: FlagValue> Defaulted<T> {
    pub const fn new(name: &'static str, default: fn() -> T, help: &'static str) -> Self {
        Self {
            name,
            help,
            default,
        }
    }

    pub fn default_value(&self) -> T {
        (self.default)()
    }

    /// The given value, or else the default.
    pub fn read(&self, flags: &Flags) -> Result<T, Error> {
        match flags.text(self.name) {
            Some(text) => self.parse(text),
            None => Ok(self.default_value()),
        }
    }

    /// Parses one value. The error names this flag.
    pub fn parse(&self, text: &str) -> Result<T, Error> {
        parse(self.name, text)
    }

    /// Sets the flag, even if `value` is the default.
    pub fn write(&self, flags: &mut Flags, value: &T) {
        flags.insert(self.name, value.to_text());
    }
}

impl Defaulted<bool> {
    /// A flag that is off unless it is given.
    pub const fn switch(name: &'static str, help: &'static str) -> Self {
        Self::new(name, || false, help)
    }
}

impl<T: FlagValue> Optional<T> {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            value: PhantomData,
        }
    }

    /// The given value, if there is one.
    pub fn read(&self, flags: &Flags) -> Result<Option<T>, Error> {
        flags
            .text(self.name)
            .map(|text| self.parse(text))
            .transpose()
    }

    /// Parses one value. The error names this flag.
    pub fn parse(&self, text: &str) -> Result<T, Error> {
        parse(self.name, text)
    }

    /// Sets the flag. `None` leaves `flags` as it is.
    pub fn write(&self, flags: &mut Flags, value: Option<&T>) {
        if let Some(value) = value {
            flags.insert(self.name, value.to_text());
        }
    }
}

impl<T: FlagValue> Repeated<T> {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            value: PhantomData,
        }
    }

    /// The given items, which are none if the flag is absent.
    pub fn read(&self, flags: &Flags) -> Result<Vec<T>, Error> {
        let Some(list) = flags.text(self.name) else {
            return Ok(Vec::new());
        };
        list.split(',')
            .map(|item| parse(self.name, item.trim()))
            .collect()
    }

    /// Adds the items to any that `flags` has already.
    pub fn write(&self, flags: &mut Flags, items: &[T]) {
        for item in items {
            flags.append(self.name, &item.to_text());
        }
    }
}

impl<T: FlagValue> Declared for Defaulted<T> {
    fn describe(&self) -> Description {
        let mut description = Description::of::<T>(self.name, self.help, T::ARITY);
        if T::ARITY != Arity::Switch {
            description.default = Some(self.default_value().to_text());
        }
        description
    }
}

impl<T: FlagValue> Declared for Optional<T> {
    fn describe(&self) -> Description {
        Description::of::<T>(self.name, self.help, T::ARITY)
    }
}

impl<T: FlagValue> Declared for Repeated<T> {
    fn describe(&self) -> Description {
        Description::of::<T>(self.name, self.help, Arity::List)
    }
}

impl Description {
    fn of<T: FlagValue>(name: &'static str, help: &'static str, arity: Arity) -> Self {
        Self {
            name,
            help,
            placeholder: T::PLACEHOLDER,
            default: None,
            choices: T::choices(),
            arity,
        }
    }

    /// The environment variable that sets the flag.
    pub fn variable(&self) -> String {
        let suffix = self.name.replace('-', "_").to_ascii_uppercase();
        format!("CERTKEEL_{suffix}")
    }
}

/// Whether a variable with this value is treated as if it were not set.
///
/// Templates often leave a variable empty. And for a Service named `certkeel`, Kubernetes sets
/// `CERTKEEL_PORT=tcp://…` in the Pods of the namespace, which is not meant as `--port`.
pub fn counts_as_unset(value: &str) -> bool {
    let schemes = ["tcp://", "udp://", "sctp://"];
    value.is_empty() || schemes.iter().any(|scheme| value.starts_with(scheme))
}

fn parse<T: FlagValue>(flag: &str, text: &str) -> Result<T, Error> {
    T::from_text(text).ok_or_else(|| Error::flag(flag, text, &format!("use {}", T::expected())))
}
