//! Reads an XML answer into a tree.

use std::collections::BTreeMap;
use std::str::FromStr;

use xmlparser::{ElementEnd, Token, Tokenizer};

/// Dropping a tree recurses, so an answer may not nest without end.
const DEEPEST: usize = 32;

/// An element. A path names its descendants, as in `placement/availabilityZone`, and the empty path itself.
#[derive(Debug, Default)]
pub struct Xml {
    pub name: String,
    text: String,
    children: Vec<Xml>,
}

impl Xml {
    /// `None` if the document is cut short, which must not pass for a shorter list.
    pub fn parse(document: &[u8]) -> Option<Self> {
        let mut open = vec![Self::default()];
        for token in Tokenizer::from(std::str::from_utf8(document).ok()?.trim_start()) {
            match token.ok()? {
                Token::ElementStart { .. } if open.len() > DEEPEST => return None,
                Token::ElementStart { local, .. } => open.push(Self { name: local.as_str().into(), ..Self::default() }),
                Token::Text { text } => open.last_mut()?.text.push_str(&unescape(text.as_str())?),
                Token::Cdata { text, .. } => open.last_mut()?.text.push_str(text.as_str()),
                Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. } => {
                    let whole = open.pop()?;
                    open.last_mut()?.children.push(whole);
                }
                _ => {}
            }
        }
        let [mut document] = <[Self; 1]>::try_from(open).ok()?;
        document.children.pop()
    }

    pub fn at(&self, path: &str) -> Option<&Self> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(self, |element, name| element.children.iter().find(|child| child.name == name))
    }

    /// Empty if there is no such element.
    pub fn text(&self, path: &str) -> &str {
        self.at(path).map_or("", |element| element.text.trim())
    }

    pub fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.at(path)?.text.trim().parse().ok()
    }

    /// The members of a list.
    pub fn items(&self, path: &str) -> &[Self] {
        self.at(path).map(|list| list.children.as_slice()).unwrap_or_default()
    }

    pub fn lists(&self, path: &str, text: &str) -> bool {
        self.items(path).iter().any(|item| item.text("") == text)
    }

    pub fn tags(&self) -> BTreeMap<String, String> {
        self.items("tagSet").iter().map(|tag| (tag.text("key").into(), tag.text("value").into())).collect()
    }
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('&');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (entity, rest) = piece.split_once(';')?;
        plain.push(match entity {
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            "quot" => '"',
            "apos" => '\'',
            _ => char::from_u32(match entity.strip_prefix("#x") {
                Some(hex) => u32::from_str_radix(hex, 16).ok()?,
                None => entity.strip_prefix('#')?.parse().ok()?,
            })?,
        });
        plain.push_str(rest);
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_document_is_read_and_no_part_of_one() {
        let document = b"<?xml version=\"1.0\"?>\n<R xmlns=\"x\"><set><item>a &amp;&#x41;&#66;</item><item/></set></R>";
        let root = Xml::parse(document).unwrap();
        assert_eq!((root.name.as_str(), root.items("set").len(), root.text("set/item")), ("R", 2, "a &AB"));
        assert!((0..document.len()).all(|length| Xml::parse(&document[..length]).is_none()));
        assert!(Xml::parse(("<a>".repeat(99) + &"</a>".repeat(99)).as_bytes()).is_none());
    }
}
