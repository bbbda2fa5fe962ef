//! Small helpers for names, identifiers and messages.

pub fn sha256_hex(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

/// Such as "a, b and 3 more".
pub fn first_few(names: &[String], shown: usize) -> String {
    match names.split_at_checked(shown) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Puts a message on one line, and keeps its sentences apart.
pub fn join_sentences<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let mut joined = String::new();
    for line in lines {
        if !joined.is_empty() {
            let has_ended = joined.ends_with(['.', ':', '…']);
            joined += if has_ended { " " } else { ". " };
        }
        joined += line;
    }
    joined
}

/// Two identifiers, both known, that are not the same.
pub fn differ(a: &str, b: &str) -> bool {
    !a.is_empty() && !b.is_empty() && !a.eq_ignore_ascii_case(b)
}

/// Implements `Display` for an enum whose names are public. They are spelled out, so that renaming
/// a variant cannot change one.
#[macro_export]
macro_rules! public_names {
    ($type:ty { $($variant:ident => $name:literal,)* }) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        #[cfg(test)]
        impl $type {
            /// Fails unless JSON has the same name for each variant.
            pub(crate) fn assert_names_match_json() {
                $(assert_eq!(serde_json::json!(Self::$variant), $name);)*
            }
        }
    };
}
