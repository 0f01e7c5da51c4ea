//! The certificates and keys in a kubeconfig, for a caller that wants to replace them.
//!
//! The edits work on the file's text, so that its comments, order and quotes stay as they are.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use libyaml_safer::EventData;

use super::{
    Credentials,
    files::Files,
    raw::{self, Cluster, Config, PathOrData, User},
    resolve::resolve,
    selected::Selected,
    shown,
};
use crate::{
    base::{
        Secret,
        finding::{Finding, ProbeResult, Step},
        yaml,
    },
    tls::pem,
};

const PAIR_FIELDS: [&str; 2] = ["client-certificate-data", "client-key-data"];

/// Where a kubeconfig has the PEM text of one field.
pub(crate) enum Material {
    File(PathBuf),
    Embedded(Vec<u8>),
}

pub(crate) struct StoredPair {
    pub(crate) certificate: Material,
    pub(crate) key: Material,
    /// Whether the current context uses it.
    pub(crate) is_selected: bool,
}

/// A kubeconfig that is valid YAML. Its certificates and keys need not be usable.
pub(crate) struct StoredConfig {
    config: Config,
    path: PathBuf,
}

impl StoredConfig {
    pub(crate) fn parse(bytes: &[u8], path: &Path) -> Result<Self, Finding> {
        let config = Config::parse(bytes, path).map_err(|why| why.within(shown::path(path)))?;
        Ok(Self { config, path: path.into() })
    }

    /// The key pair of each user that has one.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = StoredPair> {
        let selected = self.context().map(|context| &context.user);
        self.config.users.iter().filter_map(move |(name, user)| {
            Some(StoredPair {
                certificate: self.material(&user.value.certificate)?,
                key: self.material(&user.value.key)?,
                is_selected: Some(name) == selected,
            })
        })
    }

    /// The CA bundle of each cluster that has one.
    pub(crate) fn authorities(&self) -> impl Iterator<Item = Material> {
        self.config.clusters.values().filter_map(|cluster| self.material(&cluster.value.authority))
    }

    /// The CA bundle of the current context's cluster.
    pub(crate) fn selected_authority(&self) -> Option<Material> {
        self.material(&self.cluster()?.authority)
    }

    /// The address of the current context's cluster, as the file spells it.
    pub(crate) fn server(&self) -> Option<&str> {
        Some(&self.cluster()?.server)
    }

    /// Credentials for the current context's cluster, with this token in place of the user.
    pub(crate) fn with_token(&self, token: &Secret) -> Result<Credentials, Finding> {
        let file = &self.path;
        let place = shown::path(file);
        let cluster = self.cluster().ok_or_else(|| {
            ProbeResult::KubeconfigInvalid.at(Step::Context, "selects no cluster").within(&place)
        })?;
        let user = User { token: token.expose().into(), ..User::default() };
        resolve(
            &Selected { value: cluster, file, place },
            &Selected { value: &user, file, place: "--token".into() },
            "--token".into(),
            &mut Files::new(None),
        )
    }

    fn context(&self) -> Option<&raw::Context> {
        Some(&self.config.contexts.get(&self.config.current_context)?.value)
    }

    fn cluster(&self) -> Option<&Cluster> {
        Some(&self.config.clusters.get(&self.context()?.cluster)?.value)
    }

    fn material(&self, field: &PathOrData) -> Option<Material> {
        field.is_set().then(|| match field.data.is_empty() {
            true => Material::File(raw::beside(&self.path, &field.path)),
            false => Material::Embedded(field.data.clone()),
        })
    }
}

/// A string in the file, whether it is a key or a value.
struct Scalar {
    value: String,
    /// Where its characters are, without quotes, an anchor or a block's header.
    range: Range<usize>,
}

/// Returns the PEM text of each field that embeds one.
pub(crate) fn embedded(kubeconfig: &[u8]) -> Vec<Vec<u8>> {
    let text = yaml::decode(kubeconfig).unwrap_or_default();
    scalars(&text).iter().filter_map(embedded_pem).collect()
}

/// Returns the kubeconfig with other PEM text in each field for which `edit` returns some.
pub(crate) fn edit_embedded(kubeconfig: &[u8], edit: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    rewrite(kubeconfig, |scalars| {
        let edited = |scalar: &Scalar| {
            let pem = edit(&embedded_pem(scalar)?)?;
            Some((scalar.range.clone(), BASE64_STANDARD.encode(pem)))
        };
        scalars.iter().filter_map(edited).collect()
    })
}

/// Returns the kubeconfig with `client-certificate` and `client-key` set to `path` wherever it
/// embedded them. The path must need no quoting.
pub(crate) fn name_pair_by_path(kubeconfig: &[u8], path: &str) -> Vec<u8> {
    rewrite(kubeconfig, |scalars| {
        let fields = scalars.iter().zip(scalars.iter().skip(1));
        let embedding = fields.filter(|(key, value)| {
            PAIR_FIELDS.contains(&&*key.value) && embedded_pem(value).is_some()
        });
        let edits = embedding.flat_map(|(key, value)| {
            let new_key = key.value.trim_end_matches("-data");
            [(key.range.clone(), new_key.into()), (value.range.clone(), path.into())]
        });
        edits.collect()
    })
}

fn embedded_pem(scalar: &Scalar) -> Option<Vec<u8>> {
    pem::base64(scalar.value.as_bytes()).filter(|text| pem::blocks(text).next().is_some())
}

/// `edits` must come in the order of the text. A UTF-16 file becomes UTF-8.
fn rewrite(bytes: &[u8], edits: impl FnOnce(&[Scalar]) -> Vec<(Range<usize>, String)>) -> Vec<u8> {
    let Ok(text) = yaml::decode(bytes) else { return bytes.into() };
    let byte_order_mark = bytes.strip_suffix(text.as_bytes()).unwrap_or_default();
    let mut edited = text.to_string();
    for (range, new) in edits(&scalars(&text)).into_iter().rev() {
        edited.replace_range(range, &new);
    }
    [byte_order_mark, edited.as_bytes()].concat()
}

fn scalars(text: &str) -> Vec<Scalar> {
    let events = yaml::events(text).into_iter().flatten().flatten();
    let scalar = |event: libyaml_safer::Event| {
        let EventData::Scalar { value, .. } = event.data else { return None };
        let start = usize::try_from(event.start_mark.index).ok()?;
        let written = text.get(start..usize::try_from(event.end_mark.index).ok()?)?;
        let end = written.trim_end().trim_end_matches(['"', '\'']).len();
        let offset = written.get(..end)?.find(value.get(..8)?)?;
        Some(Scalar { value, range: start + offset..start + end })
    };
    events.filter_map(scalar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "-----BEGIN A-----\naGk=\n-----END A-----\n";

    #[test]
    fn only_the_embedded_text_changes_however_the_file_is_written() {
        let old = BASE64_STANDARD.encode(OLD);
        let (head, tail) = old.split_at(20);
        for (before, value, after) in [
            ("a: ", old.clone(), " # why\n"),
            ("\u{feff}# é\r\na: &anchor '", old.clone(), "'\r\nb: *anchor\r\n"),
            ("{\n\t\"a\": \"", old.clone(), "\"}"),
            ("a: |\n  ", format!("{head}\n  {tail}"), "\n\nb: c\n"),
        ] {
            let comment = format!("\n# {old}\n");
            let file = format!("{before}{value}{after}{comment}");
            assert_eq!(embedded(file.as_bytes()), [OLD.as_bytes()]);
            let edited = edit_embedded(file.as_bytes(), |_| Some(b"new".into()));
            assert_eq!(String::from_utf8(edited).unwrap(), format!("{before}bmV3{after}{comment}"));
        }
    }

    #[test]
    fn a_path_replaces_the_pair_and_not_the_ca() {
        let pem = BASE64_STANDARD.encode(OLD);
        let file = |suffix: &str, value: &str| {
            format!(
                "certificate-authority-data: {pem}\n# note\nclient-certificate{suffix}: {value}\n\
                 \"client-key{suffix}\": \"{value}\"\n"
            )
        };
        let edited = name_pair_by_path(file("-data", &pem).as_bytes(), "/a.pem");
        assert_eq!(String::from_utf8(edited).unwrap(), file("", "/a.pem"));
    }
}
