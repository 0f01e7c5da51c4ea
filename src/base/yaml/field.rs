//! Typed access to a YAML tree, by the rules of Go's JSON decoder: null is the empty value, and
//! any other wrong type is an error. An error names the field and never quotes its value.

use std::collections::BTreeMap;

use super::tree::Node;
use crate::base::{
    finding::{Finding, ProbeResult, Step},
    text,
};

pub(crate) struct Field<'a> {
    pub(crate) node: &'a Node,
    path: String,
}

impl<'a> Field<'a> {
    pub(crate) fn root(node: &'a Node) -> Self {
        Self { node, path: String::new() }
    }

    pub(crate) fn invalid(&self, why: &str) -> Finding {
        let path = self.path.strip_prefix('.').unwrap_or("the top level");
        ProbeResult::KubeconfigInvalid.at(Step::File, format!("{path}: {why}"))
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
    pub(crate) fn get(&self, key: &str) -> Result<Self, Finding> {
        let found = self.pairs()?.iter().rev().find(|(name, _)| name == key);
        Ok(Self {
            node: found.map_or(&Node::Null, |(_, node)| node),
            path: format!("{}.{key}", self.path),
        })
    }

    pub(crate) fn entries<T>(
        &self,
        read: impl Fn(Self) -> Result<T, Finding>,
    ) -> Result<BTreeMap<String, T>, Finding> {
        let last: BTreeMap<_, _> = self.pairs()?.iter().map(|(k, v)| (k, v)).collect();
        let mut entries = BTreeMap::new();
        for (key, node) in last {
            let path = format!("{}.{}", self.path, text::sanitize(key));
            entries.insert(key.clone(), read(Self { node, path })?);
        }
        Ok(entries)
    }

    pub(crate) fn items<T>(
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

    pub(crate) fn optional(self) -> Option<Self> {
        (!matches!(self.node, Node::Null)).then_some(self)
    }

    pub(crate) fn into_text(self) -> Result<String, Finding> {
        match self.node {
            Node::Null => Ok(String::new()),
            Node::Text(text) => Ok(text.clone()),
            _ => Err(self.wrong_type("a string")),
        }
    }

    pub(crate) fn text(&self, key: &str) -> Result<String, Finding> {
        self.get(key)?.into_text()
    }

    pub(crate) fn flag(&self, key: &str) -> Result<bool, Finding> {
        let field = self.get(key)?;
        match field.node {
            Node::Null => Ok(false),
            Node::Bool(value) => Ok(*value),
            _ => Err(field.wrong_type("true or false, without quotes")),
        }
    }
}
