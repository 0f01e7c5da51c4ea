//! One good kubeconfig, spelled in many ways.

use serde_json::json;

use super::{ANONYMOUS, Duel, INVALID, OK, ONLY_GO_CAN, UNREADABLE, put};
use crate::{
    lab::{ADMIN_TOKEN, Lab, SERVER},
    support::config::{base64, utf16},
};

pub(super) fn encodings(duel: &mut Duel, lab: &mut Lab) {
    let config = lab.config();
    let (yaml, json) = (config.yaml(), format!("{:#}", config.0));
    let windows = yaml.replace('\n', "\r\n");
    for (name, expected, bytes) in [
        ("JSON on one line", OK, config.0.to_string().into_bytes()),
        ("JSON with tabs", OK, json.replace("  ", "\t").into()),
        ("JSON with escaped slashes", INVALID, json.replace('/', "\\/").into()),
        ("JSON with a trailing comma", OK, json.replace("\n}", ",\n}").into()),
        ("JSON from PowerShell", OK, utf16(&json.replace('\n', "\r\n"), u16::to_le_bytes)),
        (
            "a backslash and a slash that are no escape",
            OK,
            format!("a: b\\/c # \\/\nd: \"\\\\/\"\n{yaml}").into(),
        ),
        ("CRLF", OK, windows.clone().into()),
        ("CR alone", OK, yaml.replace('\n', "\r").into()),
        ("Notepad's UTF-8", OK, format!("\u{feff}{windows}").into()),
        ("PowerShell's UTF-16", OK, utf16(&windows, u16::to_le_bytes)),
        ("big-endian UTF-16", OK, utf16(&yaml, u16::to_be_bytes)),
        ("a second mark before a key", OK, format!("{yaml}\u{feff}users: 7\n").into()),
        ("a second mark before a comment", INVALID, format!("{yaml}\u{feff}# a\n").into()),
        ("UTF-16 without a mark", INVALID, utf16(&yaml, u16::to_le_bytes)[2..].into()),
        ("a Latin-1 comment", INVALID, [b"# caf\xe9\n", yaml.as_bytes()].concat()),
        ("a UTF-8 comment", OK, format!("# caf\u{e9} \u{1f511}\n{yaml}").into()),
        ("no final newline", OK, yaml.trim_end().into()),
        ("trailing blanks", OK, yaml.replace('\n', " \t\n\n").into()),
        ("indented as a whole", OK, format!("  {}", yaml.replace('\n', "\n  ")).into()),
        ("indented with tabs", INVALID, yaml.replace("\n  ", "\n\t").into()),
        ("no-break spaces from a web page", INVALID, yaml.replace("  ", "\u{a0}\u{a0}").into()),
        ("zeros after a crash", INVALID, format!("{yaml}\0\0\0").into()),
        ("a DOS end of file", INVALID, format!("{windows}\x1a").into()),
        ("empty", INVALID, Vec::new()),
        ("only a comment", INVALID, "# nothing\n".into()),
        ("cut in the key", INVALID, yaml[..yaml.len() - 42].into()),
        ("base64 as a whole", INVALID, base64(&yaml).into()),
    ] {
        duel.bytes(name, expected, bytes);
    }
}

pub(super) fn yaml(duel: &mut Duel, lab: &mut Lab) {
    let good = lab.config().yaml();
    let token = lab.config().only(json!({"token": ADMIN_TOKEN})).yaml();
    let user = |lines: &str| {
        token.replace(&format!("token: {ADMIN_TOKEN}"), &lines.replace('\n', "\n      "))
    };
    let blind = lab
        .config()
        .cluster(json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true}));
    let insecure = |word: &str| blind.yaml().replace("verify: true", &format!("verify: {word}"));
    let anchors =
        format!("right: &right {{token: {ADMIN_TOKEN}}}\nwrong: &wrong {{token: wrong}}\n");
    let ca = base64(&lab.ca.cert);
    let folded = |separator| format!("{}{separator}\n        {}", &ca[..64], &ca[64..]);
    for (name, expected, text) in [
        ("a directive and markers", OK, format!("%YAML 1.1\n---\n{good}...\n")),
        ("a second document that is junk", OK, format!("{good}---\n{{{{: ]\n")),
        ("a second document with the user", ANONYMOUS, good.replace("\nusers:", "\n---\nusers:")),
        ("an empty first document", INVALID, format!("---\n---\n{good}")),
        ("an alias", OK, format!("x: &t {ADMIN_TOKEN}\n{}", user("token: *t"))),
        ("an unknown alias", INVALID, user("token: *t")),
        ("a merge key", OK, anchors.clone() + &user("<<: *right")),
        (
            "a key after a merge",
            OK,
            anchors.clone() + &user(&format!("<<: *wrong\ntoken: {ADMIN_TOKEN}")),
        ),
        ("a merge after a key", OK, anchors.clone() + &user("token: wrong\n<<: *right")),
        ("a list of merges", OK, anchors.clone() + &user("<<: [*right, *wrong]")),
        ("a repeated key", OK, user(&format!("token: wrong\ntoken: {ADMIN_TOKEN}"))),
        ("a repeated list", OK, format!("users: 7\n{good}")),
        ("a tag", OK, user(&format!("token: !!str {ADMIN_TOKEN}"))),
        ("a binary tag", OK, user(&format!("token: !!binary {}", base64(ADMIN_TOKEN)))),
        ("an unknown tag", OK, user(&format!("token: !secret {ADMIN_TOKEN}"))),
        ("a stripped block", OK, user(&format!("token: |-\n  {ADMIN_TOKEN}"))),
        ("a block that keeps its newline", INVALID, user(&format!("token: |\n  {ADMIN_TOKEN}"))),
        ("a number as the token", INVALID, user("token: 123456")),
        ("yes as a boolean", OK, insecure("yes")),
        ("On as a boolean", OK, insecure("On")),
        ("y as a boolean", OK, insecure("y")),
        ("a quoted boolean", INVALID, insecure("'true'")),
        ("1 as a boolean", INVALID, insecure("1")),
        ("no as a name", INVALID, good.replace("\"main\"", "no")),
        ("a date as a name", OK, good.replace("\"main\"", "2024-01-02")),
        ("keys that are no strings", OK, format!("1: a\ntrue: b\n{good}")),
        ("base64 in a literal block", OK, good.replace(&ca, &format!("|\n        {}", folded("")))),
        ("base64 folded with spaces", INVALID, good.replace(&ca, &folded(""))),
        ("base64 with escaped line ends", OK, good.replace(&ca, &format!("\"{}\"", folded("\\")))),
        ("a line with only a tab", INVALID, good.replace("\nusers:", "\n\t\nusers:")),
        ("a tab after the last newline", INVALID, format!("{good}\t")),
        ("a tab on the first line", INVALID, format!("\t\n{good}")),
        ("a tab before a comment", INVALID, format!("{good}\t# note\n")),
        ("a tab after a dash", INVALID, format!("{good}x:\n-\ta\n")),
        ("a tab line after a quoted value", INVALID, format!("{good}x: 'a'\n  \t\n")),
        ("a tab line after a comment", INVALID, format!("{good}x: a # b\n  \t\n")),
        ("an indented tab line after a plain value", OK, format!("{good}x: a\n  \t\ny: b\n")),
        (
            "tabs after a colon, a value and a hash",
            OK,
            format!("{good}x:\t'a'\t# b\tc\n#\td\ny: e\t\n"),
        ),
        (
            "tabs in a block and in brackets",
            OK,
            format!("{good}x: |\n  a\n  \tb\ny: [\n \ta,\n\t\n ]\n"),
        ),
        ("a tab line in the second document", OK, format!("{good}---\na: 'b'\n\t\n")),
        ("YAML 1.2", INVALID, format!("%YAML 1.2\n---\n{good}")),
        ("an unknown directive", INVALID, format!("%OTHER a\n---\n{good}")),
        ("a tag directive", OK, format!("%TAG !e! tag:example.com,2000:\n---\n{good}x: !e!a b\n")),
        ("a block at the very end", OK, format!("{good}current-context: |\n  main")),
        ("a quoted merge key", ANONYMOUS, anchors.clone() + &user("'<<': *right")),
        ("yEs as a boolean", INVALID, insecure("yEs")),
        ("Server in capitals", INVALID, good.replace("server:", "Server:")),
    ] {
        duel.bytes(name, expected, text);
    }
    for (expected, value) in [
        (INVALID, r#""\ud83d\ude80""#),
        (OK, r#""\U0001f680""#),
        (INVALID, "\"a\\"),
        (INVALID, "{url: https://a/?b}"),
        (INVALID, "[a?]"),
        (OK, "[a, 'b?']\nz: c?"),
        (INVALID, "&a.b c"),
        (INVALID, "&a [*a]"),
        (INVALID, ".inf"),
        (OK, "1234e567"),
        (INVALID, "!!int a"),
        (INVALID, "!!binary a"),
        (INVALID, "{~: a}"),
        (INVALID, "{[a]: b}"),
        (INVALID, "{<<: a}"),
        (INVALID, "{: a}"),
        (INVALID, "{a\n  : b}"),
        (OK, "[a,\nb]"),
        (OK, "'a\nb'"),
        (OK, "'a'#b"),
        (OK, "[a!, 'b !c', !d e,f] # !g,"),
        (ONLY_GO_CAN, "[!a, b]"),
        (ONLY_GO_CAN, "[a:]"),
        (ONLY_GO_CAN, r#""a\'b""#),
    ] {
        duel.bytes(value, expected, format!("{good}x: {value}"));
    }
}

pub(super) fn fields(duel: &mut Duel, lab: &mut Lab) {
    let good = || lab.config();
    put("ca.crt", &lab.ca.cert);
    let unpadded = base64(format!("{:1$}", lab.ca.cert, lab.ca.cert.len().div_ceil(3) * 3 + 1));
    let spare = |cluster| json!({"name": "spare", "cluster": cluster});
    let nameless = |current| {
        let context = good().0["contexts"][0]["context"].take();
        json!({"contexts": [{"context": context}], "current-context": current})
    };
    let many = (0..1000).fold(good(), |config, number| {
        let cluster = json!({"server": SERVER, "certificate-authority-data": base64(&lab.ca.cert)});
        config.add("clusters", json!({"name": format!("cluster-{number}"), "cluster": cluster}))
    });
    for (name, expected, config) in [
        ("no kind or apiVersion", OK, good().top(json!({"kind": null, "apiVersion": null}))),
        ("a wrong kind", INVALID, good().top(json!({"kind": "Pod"}))),
        ("a wrong apiVersion", INVALID, good().top(json!({"apiVersion": "v2"}))),
        ("unknown fields", OK, good().top(json!({"x": [1, {"y": 2.5}]})).user(json!({"z": true}))),
        ("a null item", OK, good().add("clusters", json!(null))),
        ("two null items", INVALID, good().add("users", json!(null)).add("users", json!(null))),
        (
            "a broken entry that is not selected",
            OK,
            good().add("clusters", spare(json!({"certificate-authority": "/nowhere"}))),
        ),
        (
            "a wrong type that is not selected",
            INVALID,
            good().add("clusters", spare(json!({"server": 1}))),
        ),
        (
            "bad base64 that is not selected",
            INVALID,
            good().add("clusters", spare(json!({"certificate-authority-data": "!"}))),
        ),
        (
            "a name used twice",
            INVALID,
            good().add("clusters", spare(json!({}))).add("clusters", spare(json!({}))),
        ),
        ("1,000 clusters", OK, many),
        (
            "base64 without padding",
            INVALID,
            good().cluster(json!({"certificate-authority-data": unpadded.trim_end_matches('=')})),
        ),
        ("no current-context", INVALID, good().top(json!({"current-context": null}))),
        (
            "a current-context that names nothing",
            INVALID,
            good().top(json!({"current-context": "other"})),
        ),
        ("a context without a name", INVALID, good().top(nameless(json!("main")))),
        ("that and no current-context", OK, good().top(nameless(json!(null)))),
        ("an absent cluster", INVALID, good().context(json!({"cluster": "other"}))),
        ("an absent user", ANONYMOUS, good().context(json!({"user": "other"}))),
        (
            "a CA as file and as data",
            INVALID,
            good().cluster(json!({"certificate-authority": "ca.crt"})),
        ),
        (
            "empty strings",
            OK,
            good()
                .cluster(json!({"certificate-authority": "", "proxy-url": ""}))
                .user(json!({"token": "", "client-key": ""})),
        ),
        ("insecure with a CA", INVALID, good().cluster(json!({"insecure-skip-tls-verify": true}))),
        ("a certificate without a key", INVALID, good().user(json!({"client-key-data": null}))),
        (
            "a key without a certificate",
            OK,
            good().only(json!({"token": ADMIN_TOKEN, "client-key": "/nowhere"})),
        ),
        ("a relative path", OK, good().ca_file("ca.crt")),
        ("a path through a folder that is not there", OK, good().ca_file("./absent/../ca.crt")),
        ("a path with a tilde", UNREADABLE, good().ca_file("~/ca.crt")),
        ("a Windows path", UNREADABLE, good().ca_file("C:\\kube\\ca.crt")),
        ("a folder as the CA", UNREADABLE, good().ca_file(".")),
    ] {
        duel.config(name, expected, config);
    }
    good().ca_file("ca.crt").write("elsewhere");
    std::os::unix::fs::symlink("../elsewhere", "conf/link").unwrap();
    duel.run("paths are relative to a link, not to its target", OK, "--kubeconfig conf/link", &[]);
}

pub(super) fn merging(duel: &mut Duel, lab: &mut Lab) {
    let admin = lab.config().only(json!({"token": ADMIN_TOKEN}));
    put("scheduler", lab.config().yaml());
    put(
        "users",
        admin.top(json!({"clusters": null, "contexts": null, "current-context": null})).yaml(),
    );
    put("sub/own.crt", &lab.ca.cert);
    put("sub/cluster", lab.config().ca_file("own.crt").top(json!({"users": null})).yaml());
    put("lost", "current-context: other\n");
    put("junk", "{");
    put("empty", "");
    for (name, expected, list) in [
        ("parts in two files", OK, "conf/users:conf/sub/cluster"),
        ("the first user wins, whole", OK, "conf/users:conf/scheduler"),
        ("and in the other order", OK, "conf/scheduler:conf/users"),
        ("gaps in the list", OK, ":conf/absent::conf/empty:conf/scheduler:conf/scheduler"),
        ("the first current-context wins", INVALID, "conf/lost:conf/scheduler"),
        ("junk in the list", INVALID, "conf/scheduler:conf/junk"),
        ("no file of the list exists", UNREADABLE, "conf/absent:conf/gone"),
    ] {
        duel.run(name, expected, "", &[("KUBECONFIG", list)]);
    }
    duel.run("--context", OK, "--context main", &[("KUBECONFIG", "conf/lost:conf/scheduler")]);
    duel.run(
        "an unknown --context",
        INVALID,
        "--context other",
        &[("KUBECONFIG", "conf/scheduler")],
    );
    duel.run(
        "--kubeconfig wins",
        OK,
        "--kubeconfig conf/scheduler",
        &[("KUBECONFIG", "conf/junk")],
    );
    put(".kube/config", lab.config().yaml());
    duel.run("the home folder", OK, "", &[("HOME", "conf")]);
}
