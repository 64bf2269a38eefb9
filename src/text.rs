//! Makes text from the cluster or the user safe and short enough to show.

/// The length in bytes after which [`sanitize`] cuts. An Event's message holds 1024.
const MAX_LINE_BYTES: usize = 900;
/// How many items [`list_first_few`] names.
const MAX_LISTED_ITEMS: usize = 3;

/// Turns any text into one line that fits an Event's message.
///
/// Control characters and those that change the layout are escaped, so that the text cannot forge a
/// log line or control a terminal.
pub fn sanitize(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if line.len() >= MAX_LINE_BYTES {
            line.push('…');
            break;
        }
        if character.is_control() || changes_layout(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// The first few items and how many more there are, such as `a, b, c and 2 more`.
pub fn list_first_few(items: &[impl ToString]) -> String {
    let listed = items.iter().take(MAX_LISTED_ITEMS);
    let listed: Vec<String> = listed.map(ToString::to_string).collect();
    let list = listed.join(", ");
    match items.len() - listed.len() {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}

/// Whether this is a Unicode line or paragraph separator, or sets the direction of text.
fn changes_layout(character: char) -> bool {
    matches!(
        character,
        '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_newlines_become_visible_and_other_text_stays() {
        assert_eq!(sanitize("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
        assert_eq!(sanitize(&sanitize("a\tb")), "a\\tb");
        assert!(sanitize(&"語".repeat(5000)).len() < 1024);
    }
}
