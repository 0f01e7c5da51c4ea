//! The layout in `ARCHITECTURE.md`: imports go one way, and the pure folders stay pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{UseTree, visit::Visit};

/// Each may import only those before it.
const LAYERS: [&str; 14] = [
    "base",
    "tls",
    "net",
    "kubeconfig",
    "apiserver",
    "process",
    "decide",
    "sidecar",
    "manifest",
    "node",
    "cluster",
    "services",
    "commands",
    "cli",
];

/// The parts of `node`, under the same rule.
const NODE_LAYERS: [&str; 5] = ["host", "inventory", "plan", "apply", "install"];

/// A module's path below the crate, or any path that it names.
type Name = Vec<String>;

/// The paths that one file names outside its tests.
#[derive(Default)]
struct Names {
    all: Vec<Name>,
    /// Those in `pub(crate) use` and the like.
    exported: Vec<Name>,
}

fn flatten(tree: &UseTree, mut prefix: Name, into: &mut Vec<Name>) {
    let last = match tree {
        UseTree::Path(path) => {
            prefix.push(path.ident.to_string());
            return flatten(&path.tree, prefix, into);
        }
        UseTree::Group(group) => {
            return group.items.iter().for_each(|item| flatten(item, prefix.clone(), into));
        }
        UseTree::Name(name) => name.ident.to_string(),
        UseTree::Rename(rename) => rename.ident.to_string(),
        UseTree::Glob(_) => "self".into(),
    };
    prefix.extend((last != "self").then_some(last));
    into.push(prefix);
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let private = matches!(item.vis, syn::Visibility::Inherited);
        flatten(&item.tree, Vec::new(), &mut self.all);
        if !private {
            flatten(&item.tree, Vec::new(), &mut self.exported);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            syn::visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.all.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

fn read(folder: &Path, module: &[String], into: &mut BTreeMap<Name, Names>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["tests", "test_ca", "simulation", "soak", "fuzz", "lib", "main"].contains(&&*stem) {
            continue;
        }
        let name: Name = module.iter().cloned().chain((stem != "mod").then_some(stem)).collect();
        if path.is_dir() {
            read(&path, &name, into);
        } else {
            let file = syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap();
            into.entry(name).or_default().visit_file(&file);
        }
    }
}

struct Crate(BTreeMap<Name, Names>);

impl Crate {
    fn read() -> Self {
        let mut modules = BTreeMap::new();
        read(&PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
        Self(modules)
    }

    /// The file that defines what `from` calls `path`; `None` if that is not in another file here.
    fn home(&self, from: &[String], path: &[String]) -> Option<Name> {
        let ups = path.iter().take_while(|part| *part == "super").count();
        let whole = match &*path[0] {
            "crate" => path[1..].to_vec(),
            _ => [&from[..from.len() - ups], &path[ups..]].concat(),
        };
        let length =
            (1..=whole.len()).rev().find(|length| self.0.contains_key(&whole[..*length]))?;
        let (module, item) = (&whole[..length], whole.get(length));
        match self.0[module].exported.iter().find(|export| export.last() == item) {
            Some(export) if module != from => self.home(module, export),
            _ => (module != from).then(|| module.to_vec()),
        }
    }

    fn imports(&self, module: &[String]) -> BTreeSet<Name> {
        self.0[module].all.iter().filter_map(|path| self.home(module, path)).collect()
    }
}

#[test]
fn each_folder_imports_only_those_before_it() {
    let source = Crate::read();
    let rank = |module: &Name| {
        let found = LAYERS.iter().position(|layer| *layer == module[0]);
        let part = module.get(1).filter(|_| module[0] == "node");
        let in_node = NODE_LAYERS.iter().position(|layer| part.is_some_and(|part| part == layer));
        let layer = found.unwrap_or_else(|| panic!("{} has no place among the layers", module[0]));
        (layer, in_node.unwrap_or(NODE_LAYERS.len()))
    };
    for module in source.0.keys() {
        for import in source.imports(module) {
            assert!(rank(&import) <= rank(module), "{module:?} imports {import:?}");
        }
    }
    let verdict = ["decide", "verdict"].map(String::from);
    assert!(source.imports(&verdict).contains(&["base", "finding"].map(String::from)[..]));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let source = Crate::read();
    let imports: BTreeMap<_, _> = source.0.keys().map(|it| (it, source.imports(it))).collect();
    let reaches_itself = |start: &&Name| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = next.pop() {
            next.extend(imports[module].iter().filter(|import| reached.insert(*import)));
        }
        reached.contains(start)
    };
    let in_circles: Vec<_> =
        source.0.keys().filter(reaches_itself).map(|it| it.join("/")).collect();
    assert!(in_circles.is_empty(), "{in_circles:?}");
}

#[test]
fn the_pure_folders_use_no_flags_no_io_and_no_clock() {
    let impure = ["clap", "tokio", "rustix", "tracing", "fs", "env", "Instant", "SystemTime"];
    for (module, names) in Crate::read().0 {
        if ["decide", "manifest", "node/plan"].iter().any(|pure| module.join("/").starts_with(pure))
        {
            let used = names.all.iter().find(|path| {
                let outside = path[0] == "std" || path.len() > 1 && impure.contains(&&*path[0]);
                outside && path.iter().any(|part| impure.contains(&&**part))
            });
            assert_eq!(used, None, "{module:?}");
        }
    }
}
