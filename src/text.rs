//! Text from outside, made safe to show.

const LONGEST: usize = 900;

/// One bounded line with no control or direction characters. It fits an Event's message.
pub fn sanitize(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if line.len() >= LONGEST {
            line.push('…');
            break;
        }
        let steers = matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || steers {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// The first few items, and how many more there are.
pub fn list_first_few(items: &[impl ToString]) -> String {
    let first = items
        .iter()
        .take(3)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > 3 {
        format!("{first} and {} more", items.len() - 3)
    } else {
        first
    }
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
