//! Reading XML by local name, since servers choose their own prefixes.

use roxmltree::{Document, Node};

use super::http::Reply;
use crate::witnesses::cloud::witness::Unknown;

const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// The parser recurses, so a deeper document could overflow the stack.
const MAX_DEPTH: usize = 100;

/// Parses a reply of any status. DTDs, and so entities, are refused.
pub fn parse(reply: &Reply) -> Result<Document<'_>, Unknown> {
    let document = is_shallow(&reply.body).then(|| Document::parse(&reply.body).ok());
    document.flatten().ok_or_else(|| {
        if reply.status.is_success() {
            reply.malformed()
        } else {
            reply.unexpected()
        }
    })
}

/// Never counts less depth than the parser will meet.
fn is_shallow(text: &str) -> bool {
    let (mut depth, mut rest) = (0, text);
    while let Some((_, markup)) = rest.split_once('<') {
        let opaque = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")]
            .into_iter()
            .find_map(|(start, end)| Some((markup.strip_prefix(start)?, end)));
        rest = match opaque {
            Some((inside, end)) => inside.split_once(end).map_or("", |(_, after)| after),
            None => markup,
        };
        match opaque {
            Some(_) => {}
            None if markup.starts_with('/') => depth = usize::saturating_sub(depth, 1),
            None => depth += usize::from(!closes_itself(markup)),
        }
        if depth > MAX_DEPTH {
            return false;
        }
    }
    true
}

fn closes_itself(tag: &str) -> bool {
    let mut quote = None;
    let end = tag.find(|c| {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
        c == '<' || (c == '>' && quote.is_none())
    });
    end.is_some_and(|end| tag[..=end].ends_with("/>"))
}

pub trait Element<'a>: Sized {
    /// The children with this name.
    fn all(self, name: &str) -> impl Iterator<Item = Self>;
    /// The first descendant at a path such as `a/b`.
    fn at(self, path: &str) -> Option<Self>;
    /// Its text there, unless that is empty.
    fn value(self, path: &str) -> Option<&'a str>;
    /// Its `xsi:type`, with no prefix.
    fn kind(self) -> Option<&'a str>;
}

impl<'a> Element<'a> for Node<'a, '_> {
    fn all(self, name: &str) -> impl Iterator<Item = Self> {
        (self.children()).filter(move |child| child.tag_name().name() == name)
    }

    fn at(self, path: &str) -> Option<Self> {
        (path.split('/')).try_fold(self, |node, name| node.all(name).next())
    }

    fn value(self, path: &str) -> Option<&'a str> {
        Some(self.at(path)?.text()?.trim()).filter(|text| !text.is_empty())
    }

    fn kind(self) -> Option<&'a str> {
        let name = self.attribute((SCHEMA_INSTANCE, "type"))?;
        name.rsplit(':').next()
    }
}

pub fn escape(text: &str) -> String {
    (text.replace('&', "&amp;").replace('<', "&lt;")).replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::is_shallow;

    #[test]
    fn depth_is_counted_through_comments_and_attributes() {
        assert!(is_shallow(&"<a><b c='>'/></a>".repeat(1000)));
        for level in ["<a>", "<a b='/>'>", "<a><!--</a>-->", "<a><![CDATA[</a>]]>"] {
            assert!(!is_shallow(&level.repeat(1000)), "{level}");
        }
    }
}
