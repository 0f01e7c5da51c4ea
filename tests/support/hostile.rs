//! Kubeconfigs at and past the limits.

use serde_json::json;

use super::config::{Config, base64};

/// Each with its name, and words that its refusal must hold.
pub fn files() -> Vec<(&'static str, String, &'static str)> {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let merge = |n: usize| format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1);
    let stairs = (0..200).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    vec![
        ("17 MiB", "#".repeat(17 << 20), "limit of 16 MiB"),
        ("deep brackets", "[".repeat(1 << 20), "deeper than 64"),
        ("deep blocks", stairs, "deeper than 64"),
        ("deep dashes", "- ".repeat(1 << 20), "deeper than 64"),
        ("a flood of values", format!("a: [{}]", "b,".repeat(4 << 20)), "250000 values"),
        (
            "a flood in one flow mapping",
            format!("{{\"a\": [{}]}}", "{},".repeat(4 << 20)),
            "250000 values",
        ),
        ("a flood of directives", "%TAG !a! b\n".repeat(1 << 20), "limit of 100 %TAG"),
        (
            "depth through aliases",
            format!("a: &a {0}{1}\nb: {0}*a{1}", "[".repeat(60), "]".repeat(60)),
            "deeper than 64",
        ),
        ("a flood of keys", "a: b\n".repeat(2 << 20), "250000 values"),
        (
            "aliases of aliases",
            format!("a0: &a0 x\n{}", (1..30).map(level).collect::<String>()),
            "aliases expanded",
        ),
        (
            "merges of merges",
            format!("a0: &a0 {{k: v}}\n{}", (1..60).map(merge).collect::<String>()),
            "aliases expanded",
        ),
        (
            "one long string, aliased",
            format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(9000)),
            "aliases expanded",
        ),
    ]
}

/// Each cluster has a user and a context, with data as long as RSA 2048 makes it.
pub fn many_clusters(mut config: Config, count: usize) -> String {
    let (certificate, key) = (base64([7; 1150]), base64([7; 1680]));
    for name in (0..count).map(|number| format!("other-{number}")) {
        config = config
            .add("clusters", json!({"name": name, "cluster": {"server": "https://other.test", "certificate-authority-data": certificate}}))
            .add("users", json!({"name": name, "user": {"client-certificate-data": certificate, "client-key-data": key}}))
            .add("contexts", json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    config.yaml()
}
