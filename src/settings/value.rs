//! Converts the values of flags to and from text.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    num::NonZeroU16,
    path::PathBuf,
    time::Duration,
};

use super::delivery::Delivery;
use crate::pki::{KeyEncoding, KeyType};

/// A day in seconds.
pub const DAY: u64 = 24 * 3600;
/// What `1y` means to humantime, in seconds.
pub const YEAR: u64 = 365 * DAY + DAY / 4;
/// The longest duration that any flag accepts.
pub const LONGEST_DURATION: Duration = Duration::from_secs(100 * YEAR);

/// A type that a flag can have. `from_text` reads back whatever `to_text` writes.
pub trait FlagValue: Sized {
    /// What stands for the value in a help text.
    const PLACEHOLDER: &'static str;
    const ARITY: Arity = Arity::Single;

    /// Returns `None` if the text is not a valid value.
    fn from_text(text: &str) -> Option<Self>;
    fn to_text(&self) -> String;
    /// Describes the valid values, worded to follow "use" in an error message.
    fn expected() -> String;

    /// The allowed words, or none if the value is free.
    fn choices() -> Vec<&'static str> {
        Vec::new()
    }
}

/// How many values a flag takes on the command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    /// It needs no value.
    Switch,
    /// It takes one value.
    Single,
    /// It may be repeated, or take several values with commas between them.
    List,
}

/// A value that is one of a few words.
pub trait Choice: Copy + PartialEq + 'static {
    /// Every value, with the word for it.
    const WORDS: &'static [(&'static str, Self)];
}

/// The value of `--log-format`.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// The value of `--unmanaged`: what the controller does for webhooks that another tool manages.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnmanagedMode {
    Ignore,
    /// It keeps a verdict on every webhook.
    Monitor,
    /// It also wakes and restarts their Pods.
    Assist,
}

/// The value of `--output`.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Table,
    Json,
}

impl Choice for KeyType {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("ecdsa-p256", Self::EcdsaP256),
        ("ecdsa-p384", Self::EcdsaP384),
        ("rsa-2048", Self::Rsa2048),
        ("rsa-4096", Self::Rsa4096),
    ];
}

impl Choice for KeyEncoding {
    const WORDS: &'static [(&'static str, Self)] =
        &[("pkcs8", Self::Pkcs8), ("pkcs1", Self::Pkcs1)];
}

impl Choice for Delivery {
    const WORDS: &'static [(&'static str, Self)] =
        &[("mount", Self::Mount), ("direct", Self::Direct)];
}

#[cfg(feature = "cli")]
impl Choice for UnmanagedMode {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("ignore", Self::Ignore),
        ("monitor", Self::Monitor),
        ("assist", Self::Assist),
    ];
}

#[cfg(feature = "cli")]
impl Choice for LogFormat {
    const WORDS: &'static [(&'static str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
}

#[cfg(feature = "cli")]
impl Choice for OutputFormat {
    const WORDS: &'static [(&'static str, Self)] = &[("table", Self::Table), ("json", Self::Json)];
}

impl<T: Choice> FlagValue for T {
    const PLACEHOLDER: &'static str = "WORD";

    fn from_text(text: &str) -> Option<Self> {
        T::WORDS
            .iter()
            .find(|(word, _)| *word == text)
            .map(|(_, value)| *value)
    }

    fn to_text(&self) -> String {
        T::WORDS
            .iter()
            .find(|(_, value)| value == self)
            .map_or_else(String::new, |(word, _)| (*word).to_owned())
    }

    fn expected() -> String {
        let mut words = Self::choices();
        let last = words.pop().unwrap_or_default();
        format!("{} or {last}", words.join(", "))
    }

    fn choices() -> Vec<&'static str> {
        T::WORDS.iter().map(|(word, _)| *word).collect()
    }
}

/// Any text is accepted here. `check.rs` checks names later, because those that come through the
/// library's builder are never parsed.
impl FlagValue for String {
    const PLACEHOLDER: &'static str = "NAME";

    fn from_text(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }

    fn to_text(&self) -> String {
        self.clone()
    }

    fn expected() -> String {
        "a name".into()
    }
}

impl FlagValue for PathBuf {
    const PLACEHOLDER: &'static str = "DIR";

    fn from_text(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn to_text(&self) -> String {
        self.display().to_string()
    }

    fn expected() -> String {
        "a directory such as /certs".into()
    }
}

impl FlagValue for bool {
    const PLACEHOLDER: &'static str = "BOOL";
    const ARITY: Arity = Arity::Switch;

    fn from_text(text: &str) -> Option<Self> {
        match text {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }

    fn to_text(&self) -> String {
        self.to_string()
    }

    fn expected() -> String {
        "true or false".into()
    }
}

impl FlagValue for Duration {
    const PLACEHOLDER: &'static str = "DURATION";

    fn from_text(text: &str) -> Option<Self> {
        humantime::parse_duration(text)
            .ok()
            .filter(|duration| *duration <= LONGEST_DURATION)
    }

    /// Uses the largest unit that loses nothing. humantime would write `90d` as months, days and
    /// hours.
    fn to_text(&self) -> String {
        let seconds = self.as_secs();
        if self.subsec_nanos() > 0 || seconds == 0 {
            return humantime::format_duration(*self).to_string();
        }
        let units = [(YEAR, "y"), (DAY, "d"), (3600, "h"), (60, "m")];
        let (unit_seconds, unit) = units
            .into_iter()
            .find(|(unit_seconds, _)| seconds.is_multiple_of(*unit_seconds))
            .unwrap_or((1, "s"));
        format!("{}{unit}", seconds / unit_seconds)
    }

    fn expected() -> String {
        "a number and a unit, such as 30s, 12h or 90d, up to 100y".into()
    }
}

/// `None` is `never`.
impl FlagValue for Option<Duration> {
    const PLACEHOLDER: &'static str = "DURATION";

    fn from_text(text: &str) -> Option<Self> {
        if text == "never" {
            Some(None)
        } else {
            Duration::from_text(text).map(Some)
        }
    }

    fn to_text(&self) -> String {
        self.map_or("never".into(), |duration| duration.to_text())
    }

    fn expected() -> String {
        format!("never, or {}", Duration::expected())
    }
}

impl FlagValue for NonZeroU16 {
    const PLACEHOLDER: &'static str = "PORT";

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn to_text(&self) -> String {
        self.to_string()
    }

    fn expected() -> String {
        "a port from 1 to 65535, such as 8443".into()
    }
}

impl FlagValue for IpAddr {
    const PLACEHOLDER: &'static str = "IP";

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn to_text(&self) -> String {
        self.to_string()
    }

    fn expected() -> String {
        "an address such as 10.0.0.1 or fd00::1".into()
    }
}

/// `HOST:PORT`, or `:PORT` for every address.
impl FlagValue for SocketAddr {
    const PLACEHOLDER: &'static str = "ADDR";

    fn from_text(text: &str) -> Option<Self> {
        match text.strip_prefix(':') {
            Some(port) => port.parse().ok().map(every_address),
            None => text.replacen("localhost:", "127.0.0.1:", 1).parse().ok(),
        }
    }

    fn to_text(&self) -> String {
        if self.ip() == Ipv6Addr::UNSPECIFIED {
            format!(":{}", self.port())
        } else {
            self.to_string()
        }
    }

    fn expected() -> String {
        ":PORT or IP:PORT, such as :8443 or 127.0.0.1:8080".into()
    }
}

/// The address `[::]:port`, which `:PORT` stands for.
pub fn every_address(port: u16) -> SocketAddr {
    (Ipv6Addr::UNSPECIFIED, port).into()
}
