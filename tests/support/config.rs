//! Kubeconfigs to order.

use std::{fs, path::Path};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use super::pki::Pair;

#[derive(Clone)]
pub struct Config(pub Value);

pub fn base64(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

impl Config {
    pub fn new(server: &str, ca: &Pair, client: &Pair) -> Self {
        let skeleton = Self(json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "main",
            "contexts": [{"name": "main", "context": {"cluster": "kubernetes", "user": "client"}}],
            "clusters": [{"name": "kubernetes", "cluster": {"server": server}}],
            "users": [{"name": "client", "user": {}}],
        }));
        skeleton.ca(&ca.cert).client(client)
    }

    /// Null removes a key.
    fn merge(mut self, pointer: &str, fields: Value) -> Self {
        let map = self.0.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        for (key, value) in fields.as_object().unwrap() {
            match value {
                Value::Null => map.remove(key),
                value => map.insert(key.clone(), value.clone()),
            };
        }
        self
    }

    pub fn top(self, fields: Value) -> Self {
        self.merge("", fields)
    }

    pub fn context(self, fields: Value) -> Self {
        self.merge("/contexts/0/context", fields)
    }

    pub fn cluster(self, fields: Value) -> Self {
        self.merge("/clusters/0/cluster", fields)
    }

    pub fn user(self, fields: Value) -> Self {
        self.merge("/users/0/user", fields)
    }

    /// In place of the client certificate.
    pub fn only(mut self, user: Value) -> Self {
        self.0["users"][0]["user"] = user;
        self
    }

    pub fn add(mut self, list: &str, entry: Value) -> Self {
        self.0[list].as_array_mut().unwrap().push(entry);
        self
    }

    pub fn server(self, url: &str) -> Self {
        self.cluster(json!({"server": url}))
    }

    pub fn ca(self, pem: &str) -> Self {
        self.cluster(json!({"certificate-authority-data": base64(pem)}))
    }

    pub fn ca_file(self, path: impl AsRef<Path>) -> Self {
        self.cluster(
            json!({"certificate-authority-data": null, "certificate-authority": path.as_ref()}),
        )
    }

    pub fn client(self, pair: &Pair) -> Self {
        self.only(json!({
            "client-certificate-data": base64(&pair.cert), "client-key-data": base64(&pair.key),
        }))
    }

    /// An exec plugin that runs this shell script.
    pub fn plugin(self, script: &str) -> Self {
        self.only(json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
            "command": "/bin/sh", "args": ["-c", script],
        }}))
    }

    pub fn yaml(&self) -> String {
        yaml(&self.0, 0).trim_start().to_owned() + "\n"
    }

    /// In place, as `kubeadm certs renew` does.
    pub fn write(&self, path: impl AsRef<Path>) {
        fs::write(path, self.yaml()).unwrap();
    }
}

/// What a plugin prints.
pub fn credential(status: Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}

/// A token with these claims, and no real signature.
pub fn jwt(claims: Value) -> String {
    format!("e30.{}.c2lnbmVk", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// By a rename, as configuration tools do.
pub fn replace(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let new = path.as_ref().with_extension("new");
    fs::write(&new, content).unwrap();
    fs::rename(new, path).unwrap();
}

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

/// Block style, with quotes only where they are needed. The text starts with a separator.
fn yaml(value: &Value, indent: usize) -> String {
    let line = format!("\n{}", " ".repeat(indent));
    match value {
        Value::Object(map) if !map.is_empty() => map
            .iter()
            .map(|(key, value)| format!("{line}{key}:{}", yaml(value, indent + 2)))
            .collect(),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .map(|item| format!("{line}- {}", yaml(item, indent + 2).trim_start()))
            .collect(),
        Value::String(text)
            if text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.len() > 5
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "+/=:.-_".contains(c)) =>
        {
            format!(" {text}")
        }
        other => format!(" {other}"),
    }
}
