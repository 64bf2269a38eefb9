//! The limits on what certkeel reads from one object. `docs/security.md` lists them.
//!
//! Anyone who may write in one namespace chooses what its objects hold, and one controller reads
//! the objects of all namespaces. So the limits are checked before the costly work, except that a
//! Service is parsed first and then cut down. They all lie far above real use.

use serde::de::DeserializeOwned;

/// How deeply JSON may be nested.
const MAX_DEPTH: usize = 64;

/// Fails if `count` of `what` is more than `limit`. The message follows the object's name.
pub fn check_count(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count > limit {
        return Err(format!("has {count} {what}, and the limit is {limit}"));
    }
    Ok(())
}

/// Parses JSON that has at most `max_values` values. A parsed value takes up to 50 times the room
/// of its text, so they are counted first.
///
/// The error never quotes the input, which may hold a private key.
pub fn parse_within<T: DeserializeOwned>(json: &str, max_values: usize) -> Result<T, String> {
    let size = JsonSize::of(json);
    check_count(size.depth, MAX_DEPTH, "levels of nesting")?;
    check_count(size.values, max_values, "fields and list items")?;
    parse_any_size(json)
}

/// Parses JSON with no limit of its own. The caller must drop what it does not need.
pub fn parse_any_size<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json)
        .map_err(|error| format!("cannot be parsed at byte {}", error.column()))
}

#[derive(Debug, Default, PartialEq, Eq)]
struct JsonSize {
    /// The members of all objects and arrays. An empty object or array counts as having one.
    values: usize,
    depth: usize,
}

impl JsonSize {
    fn of(json: &str) -> Self {
        let mut size = Self::default();
        let mut depth: usize = 0;
        let mut is_in_string = false;
        let mut bytes = json.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => {
                    // The next byte is escaped.
                    bytes.next();
                }
                b'"' => is_in_string = !is_in_string,
                _ if is_in_string => {}
                b',' => size.values += 1,
                b'{' | b'[' => {
                    size.values += 1;
                    depth += 1;
                    size.depth = size.depth.max(depth);
                }
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn punctuation_in_strings_does_not_count() {
        let size = JsonSize::of(r#"{"a": "[[,\"{,\\", "b": [1, 2, {"c": 3}]}"#);
        assert_eq!(
            size,
            JsonSize {
                values: 6,
                depth: 3
            }
        );
    }

    #[test]
    fn an_error_names_the_limit_and_quotes_nothing() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse_within::<Value>(&nested(64), 100).is_ok());
        assert_eq!(
            parse_within::<Value>(&nested(65), 100).unwrap_err(),
            "has 65 levels of nesting, and the limit is 64"
        );
        assert_eq!(
            parse_within::<Value>("[1,2,3]", 2).unwrap_err(),
            "has 3 fields and list items, and the limit is 2"
        );
        assert_eq!(
            parse_within::<u8>(r#""key""#, 2).unwrap_err(),
            "cannot be parsed at byte 5"
        );
    }
}
