//! No two modules of a crate may depend on each other, directly or through others.
//!
//! A module may use what its parent defines, and a parent what its children do. So the rule is for
//! siblings, each taken with all the modules inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// A module's or an item's path within its crate.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// The paths that it imports, by the names that they get.
    imports: BTreeMap<String, Names>,
    /// Every path that it mentions, as written.
    mentions: Vec<Names>,
}

/// A crate's modules.
#[derive(Default)]
struct Crate(BTreeMap<Names, Module>);

impl Crate {
    /// Reads the module `path` from `file`, and its children from `folder`.
    fn read(&mut self, path: Names, file: &Path, folder: &Path) {
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
        let mut module = Module::default();
        for item in &syntax.items {
            match item {
                // The only modules that are written inline are tests and lists of constants.
                Item::Mod(child) if child.content.is_some() => {}
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let files =
                        [folder.join(format!("{name}.rs")), folder.join(&name).join("mod.rs")];
                    let file = files.iter().find(|file| file.exists()).unwrap();
                    self.read(joined(&path, &name), file, &folder.join(&name));
                }
                other => module.visit_item(other),
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines what the module `from` calls `written`, after any re-exports.
    /// For a path into another crate, that is `from` itself.
    fn definer(&self, from: &Names, written: &[String]) -> Names {
        let Some((first, rest)) = written.split_first() else { return from.clone() };
        let child = joined(from, first);
        match first.as_str() {
            "crate" => self.definer(&Names::new(), rest),
            "super" => self.definer(&from[..from.len() - 1].to_vec(), rest),
            "self" => self.definer(from, rest),
            _ if self.0.contains_key(&child) => self.definer(&child, rest),
            _ => match self.0[from].imports.get(first) {
                Some(import) if import[0] != *first => self.definer(from, &[import, rest].concat()),
                _ => from.clone(),
            },
        }
    }

    /// For each module, those of its siblings that it uses.
    fn sibling_uses(&self) -> BTreeMap<Names, BTreeSet<Names>> {
        let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, module) in &self.0 {
            for written in &module.mentions {
                let used = self.definer(user, written);
                let shared =
                    user.iter().zip(&used).take_while(|(ours, theirs)| ours == theirs).count();
                if shared < user.len() && shared < used.len() {
                    uses.entry(user[..=shared].to_vec())
                        .or_default()
                        .insert(used[..=shared].to_vec());
                }
            }
        }
        uses
    }

    /// The modules that are on a circle, or lead to one.
    fn tangled_modules(&self) -> Vec<String> {
        let mut uses = self.sibling_uses();
        // Take away whatever uses nothing that is left, until nothing more goes.
        loop {
            let left: BTreeSet<_> = uses.keys().cloned().collect();
            uses.retain(|_, used| !used.is_disjoint(&left));
            if uses.len() == left.len() {
                return left.iter().map(|path| path.join("::")).collect();
            }
        }
    }
}

impl Module {
    fn add_imports(&mut self, prefix: &Names, tree: &UseTree) {
        let (path, name) = match tree {
            UseTree::Path(step) => {
                return self.add_imports(&joined(prefix, &step.ident.to_string()), &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_imports(prefix, tree));
            }
            UseTree::Glob(_) => return self.mentions.push(prefix.clone()),
            UseTree::Name(leaf) => (joined(prefix, &leaf.ident.to_string()), &leaf.ident),
            UseTree::Rename(leaf) => (joined(prefix, &leaf.ident.to_string()), &leaf.rename),
        };
        self.imports.insert(name.to_string(), path.clone());
        self.mentions.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        self.add_imports(&Names::new(), &import.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(super)` names a module without using it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn joined(path: &Names, name: &str) -> Names {
    [&path[..], &[name.to_owned()]].concat()
}

fn tangled_modules(root_file: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.read(Names::new(), root_file, root_file.parent().unwrap());
    modules.tangled_modules()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = fs::read_dir(xtask.with_file_name("crates")).unwrap();
    let folders = crates.map(|entry| entry.unwrap().path()).chain([xtask.to_owned()]);

    let mut tangles = BTreeMap::new();
    for folder in folders {
        let roots = ["src/lib.rs", "src/main.rs"].map(|name| folder.join(name));
        let root = roots.into_iter().find(|root| root.exists()).unwrap();
        tangles.insert(root.clone(), tangled_modules(&root));
    }
    tangles.retain(|_, modules| !modules.is_empty());
    assert!(tangles.is_empty(), "these are on a circle, or lead to one: {tangles:#?}");
}

#[test]
fn a_circle_is_found_through_re_exports_and_nested_modules() {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, text: &str| ukl_host::files::write(&folder.path().join(name), text).unwrap();
    write("lib.rs", "mod dhcp; mod network; pub use network::Interface;");
    write("network/mod.rs", "mod address; pub struct Interface;");
    write("network/address.rs", "use super::Interface; fn configure() { crate::dhcp::start() }");
    write("dhcp.rs", "pub fn start() {}");
    assert_eq!(tangled_modules(&folder.path().join("lib.rs")), [""; 0]);

    write("dhcp.rs", "use crate::Interface; pub fn start() {}");
    assert_eq!(tangled_modules(&folder.path().join("lib.rs")), ["dhcp", "network"]);
}
