//! Lists of globs, as `--host-devices` and `--local-drivers` take them.

use std::{fmt, str::FromStr};

use glob::{Pattern, PatternError};

/// Comma-separated globs. The last one that matches decides, and a leading `!` negates.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<(Pattern, bool)>);

impl Patterns {
    /// What the list says about `name`, if it mentions it at all.
    pub fn decide(&self, name: &str) -> Option<bool> {
        let last = self.0.iter().rfind(|(glob, _)| glob.matches(name));
        last.map(|(_, included)| *included)
    }
}

impl FromStr for Patterns {
    type Err = PatternError;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let entries = list.split(',').map(str::trim).filter(|e| !e.is_empty());
        let patterns = entries.map(|entry| {
            let negated = entry.strip_prefix('!');
            Ok((Pattern::new(negated.unwrap_or(entry))?, negated.is_none()))
        });
        patterns.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |(glob, included): &(Pattern, bool)| {
            format!("{}{glob}", if *included { "" } else { "!" })
        };
        f.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::Patterns;

    #[test]
    fn the_last_matching_entry_decides() {
        let patterns: Patterns = "loop*, !loop12??,loop1207,".parse().unwrap();
        assert_eq!(patterns.decide("loop12"), Some(true));
        assert_eq!(patterns.decide("loop1203"), Some(false));
        assert_eq!(patterns.decide("loop1207"), Some(true));
        assert_eq!(patterns.decide("sda"), None);
        assert_eq!(patterns.to_string(), "loop*,!loop12??,loop1207");
    }
}
