//! Text that comes from nodes and users, made safe to show.

/// Escapes whatever could break a line, drive a terminal or reorder what a reader sees, and cuts
/// the result to at most `max_chars` characters, ending it with `…` if it was cut.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut out = String::new();
    for c in text.chars().take(max_chars.saturating_add(1)) {
        if c.is_control() || steers_layout(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    if out.chars().count() > max_chars {
        out = out.chars().take(max_chars.saturating_sub(1)).collect();
        out.push('…');
    }
    out
}

fn steers_layout(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_and_direction_characters_are_spelled_out() {
        assert_eq!(
            printable("a\nb\x1b[2J\u{202e}é", 80),
            r"a\nb\u{1b}[2J\u{202e}é"
        );
    }

    #[test]
    fn only_text_past_the_limit_is_cut() {
        assert_eq!(printable("ééé", 3), "ééé");
        assert_eq!(printable("éééé", 3), "éé…");
        assert_eq!(printable("\n\n", 3), r"\n…");
    }
}
