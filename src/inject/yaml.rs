//! One YAML document, read and written as kubectl would have it.

use serde_json::Value;

/// Each one costs another pass over its document.
const MOST_OVERFLOWS: usize = 100;

/// YAML 1.1: `0644` is octal and `yes` is true. A number that overflows, such as the commit `123e456`, is a string.
pub fn parse(text: &str) -> Result<Value, serde_saphyr::Error> {
    let mut text = std::borrow::Cow::Borrowed(text);
    for _ in 0..MOST_OVERFLOWS {
        let result = parse_strictly(&text);
        let Err(serde_saphyr::Error::NonFiniteFloat { value, location }) = &result else {
            return result;
        };
        let start = location
            .span()
            .byte_offset()
            .and_then(|offset| usize::try_from(offset).ok());
        let is_there = |start: &usize| {
            text.get(*start..)
                .is_some_and(|rest| rest.starts_with(value.as_str()))
        };
        // kubectl refuses `.inf` and `.nan` too.
        let Some(start) = start
            .filter(is_there)
            .filter(|_| value.contains(|it: char| it.is_ascii_digit()))
        else {
            return result;
        };
        text.to_mut()
            .replace_range(start..start + value.len(), &format!("\"{value}\""));
    }
    parse_strictly(&text)
}

/// JSON is YAML too, and stands in for anything that would not read back the same.
pub fn write(value: &Value) -> String {
    let options = serde_saphyr::ser_options! {
        compact_list_indent: true,
        folded_wrap_chars: 100_000,
        prefer_block_scalars: !has_leading_tab(value),
    };
    let yaml = serde_saphyr::to_string_with_options(value, options).ok();
    yaml.filter(|yaml| parse(yaml).is_ok_and(|again| again == *value))
        .unwrap_or_else(|| format!("{value:#}\n"))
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
