//! Reads and writes one YAML document, so that it means the same here as it does to kubectl.

use std::{borrow::Cow, ops::Range};

use serde_json::Value;

/// The limit on overflowing numbers in a document. Each costs another pass of the parser.
const MAX_OVERFLOWS: usize = 100;

/// Parses YAML 1.1, in which `0644` is octal and `yes` is true.
///
/// A number that overflows, such as the commit hash `123e456`, is read as a string.
pub fn parse(text: &str) -> Result<Value, serde_saphyr::Error> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_OVERFLOWS {
        let error = match parse_strictly(&text) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Some(range) = overflowing_number(&text, &error) else {
            return Err(error);
        };
        let quoted = format!("\"{}\"", &text[range.clone()]);
        text.to_mut().replace_range(range, &quoted);
    }
    parse_strictly(&text)
}

/// Writes YAML. If that would not read back as the same value, writes JSON, which is YAML too.
pub fn write(value: &Value) -> String {
    let options = serde_saphyr::ser_options! {
        compact_list_indent: true,
        folded_wrap_chars: 100_000,
        prefer_block_scalars: !has_leading_tab(value),
    };
    match serde_saphyr::to_string_with_options(value, options) {
        Ok(yaml) if parse(&yaml).is_ok_and(|read_back| read_back == *value) => yaml,
        _ => format!("{value:#}\n"),
    }
}

/// Returns where the number is in `text`, if the error is about a number that overflows.
fn overflowing_number(text: &str, error: &serde_saphyr::Error) -> Option<Range<usize>> {
    let serde_saphyr::Error::NonFiniteFloat { value, location } = error else {
        return None;
    };
    // `.inf` and `.nan` stay errors, because kubectl refuses them too.
    if !value.contains(|character: char| character.is_ascii_digit()) {
        return None;
    }
    let start = usize::try_from(location.span().byte_offset()?).ok()?;
    let is_at_start = text.get(start..)?.starts_with(value.as_str());
    is_at_start.then_some(start..start + value.len())
}

/// kubectl takes a tab at the start of a block string for indentation.
fn has_leading_tab(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_start_matches(['\n', ' ']).starts_with('\t'),
        Value::Array(items) => items.iter().any(has_leading_tab),
        Value::Object(members) => members.values().any(has_leading_tab),
        _ => false,
    }
}

/// The limits admit large CRDs, and stop runaway aliases and nesting.
fn parse_strictly(text: &str) -> Result<Value, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 200_000 },
        budget: serde_saphyr::budget! {
            max_depth: 120,
            max_events: 20_000_000,
            max_nodes: 10_000_000,
            max_buffered_comment_events: 1_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
}
