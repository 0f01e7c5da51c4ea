//! Typed access to a YAML tree, by the rules of Go's JSON decoder: null is the empty value, and
//! any other wrong type is an error. An error names the field and never quotes its value.

use std::collections::BTreeMap;

use super::yaml::Node;
use crate::{
    collect,
    finding::{Finding, Kind, Step},
    text,
    tls::pem,
};

pub(super) struct Field<'a> {
    pub(super) node: &'a Node,
    path: String,
}

impl<'a> Field<'a> {
    pub(super) fn root(node: &'a Node) -> Self {
        Self { node, path: String::new() }
    }

    pub(super) fn invalid(&self, why: &str) -> Finding {
        let path = self.path.strip_prefix('.').unwrap_or("the top level");
        Kind::KubeconfigInvalid.at(Step::File, format!("{path}: {why}"))
    }

    fn wrong_type(&self, expected: &str) -> Finding {
        let found = match self.node {
            Node::Null => "null",
            Node::Bool(_) => "a boolean",
            Node::Number(_) => "a number",
            Node::Text(_) => "a string",
            Node::List(_) => "a list",
            Node::Map(_) => "a mapping",
        };
        self.invalid(&format!("expected {expected}, found {found}"))
    }

    fn pairs(&self) -> Result<&'a [(String, Node)], Finding> {
        match self.node {
            Node::Null => Ok(&[]),
            Node::Map(pairs) => Ok(pairs),
            _ => Err(self.wrong_type("a mapping")),
        }
    }

    /// Keys are case-sensitive, and the last of a repeated key wins.
    pub(super) fn get(&self, key: &str) -> Result<Self, Finding> {
        let found = self.pairs()?.iter().rev().find(|(name, _)| name == key);
        Ok(Self {
            node: found.map_or(&Node::Null, |(_, node)| node),
            path: format!("{}.{key}", self.path),
        })
    }

    pub(super) fn entries<T>(
        &self,
        read: impl Fn(Self) -> Result<T, Finding>,
    ) -> Result<BTreeMap<String, T>, Finding> {
        let last: BTreeMap<_, _> = collect::ordered(self.pairs()?.iter().map(|(k, v)| (k, v)));
        let mut entries = BTreeMap::new();
        for (key, node) in last {
            let path = format!("{}.{}", self.path, text::foreign(key));
            entries.insert(key.clone(), read(Self { node, path })?);
        }
        Ok(entries)
    }

    pub(super) fn items<T>(
        &self,
        read: impl FnMut(Self) -> Result<T, Finding>,
    ) -> Result<Vec<T>, Finding> {
        let items = match self.node {
            Node::Null => &[][..],
            Node::List(items) => items,
            _ => return Err(self.wrong_type("a list")),
        };
        let item = |(index, node)| Self { node, path: format!("{}[{index}]", self.path) };
        items.iter().enumerate().map(item).map(read).collect()
    }

    pub(super) fn optional(self) -> Option<Self> {
        (!matches!(self.node, Node::Null)).then_some(self)
    }

    pub(super) fn into_text(self) -> Result<String, Finding> {
        match self.node {
            Node::Null => Ok(String::new()),
            Node::Text(text) => Ok(text.clone()),
            _ => Err(self.wrong_type("a string")),
        }
    }

    pub(super) fn text(&self, key: &str) -> Result<String, Finding> {
        self.get(key)?.into_text()
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool, Finding> {
        let field = self.get(key)?;
        match field.node {
            Node::Null => Ok(false),
            Node::Bool(value) => Ok(*value),
            _ => Err(field.wrong_type("true or false, without quotes")),
        }
    }

    pub(super) fn data(&self, key: &str) -> Result<Vec<u8>, Finding> {
        let field = self.get(key)?;
        let refusal = field.invalid("not base64 (it must be padded, and hold no spaces)");
        pem::base64(field.into_text()?.as_bytes()).ok_or(refusal)
    }
}
