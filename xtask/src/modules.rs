//! Finds modules that import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use syn::{Item, UseTree, Visibility};

type ModulePath = Vec<String>;

/// What one file imports. A name that it passes on with `pub use` is no import of its own.
#[derive(Default)]
struct Module {
    imports: Vec<ModulePath>,
    exports: BTreeMap<String, ModulePath>,
}

/// Fails if the `use` items of the crate in `src` form a cycle. Test modules do not count.
pub(crate) fn check_acyclic(src: &Path) -> anyhow::Result<()> {
    let mut modules = BTreeMap::new();
    read(&src.join("lib.rs"), src, Vec::new(), &mut modules)?;
    let mut edges: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (path, module) in &modules {
        let targets = module.imports.iter().map(|import| definer(import, &modules));
        edges.insert(path.clone(), targets.filter(|target| target != path).collect());
    }
    // Whatever imports nothing that is left, or is imported by nothing, is in no cycle.
    loop {
        let left = edges.clone();
        edges.retain(|path, targets| {
            targets.iter().any(|target| left.contains_key(target))
                && left.values().any(|targets| targets.contains(path))
        });
        if edges.len() == left.len() {
            break;
        }
    }
    if edges.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = edges.keys().map(|path| format!("crate::{}", path.join("::"))).collect();
    bail!("in {}, these import each other in a circle: {}", src.display(), names.join(", "))
}

fn read(
    file: &Path,
    folder: &Path,
    path: ModulePath,
    modules: &mut BTreeMap<ModulePath, Module>,
) -> anyhow::Result<()> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut module = Module::default();
    for item in syn::parse_file(&text)?.items {
        match item {
            Item::Mod(child) if child.content.is_none() && child.ident != "tests" => {
                let name = child.ident.to_string();
                let (own, inner) = (folder.join(format!("{name}.rs")), folder.join(&name));
                let file = if own.exists() { own } else { inner.join("mod.rs") };
                read(&file, &inner, [path.clone(), vec![name]].concat(), modules)?;
            }
            Item::Use(item) => {
                for import in flatten(&item.tree, path.clone()) {
                    match (&item.vis, import.last()) {
                        (Visibility::Inherited, _) | (_, None) => module.imports.push(import),
                        (_, Some(name)) => drop(module.exports.insert(name.clone(), import)),
                    }
                }
            }
            _ => {}
        }
    }
    modules.insert(path, module);
    Ok(())
}

/// Another crate's name reads as a child of the importer, and so leads back to the importer.
fn flatten(tree: &UseTree, mut prefix: ModulePath) -> Vec<ModulePath> {
    let (name, rest) = match tree {
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|item| flatten(item, prefix.clone())).collect();
        }
        UseTree::Glob(_) => return vec![prefix],
        UseTree::Path(path) => (&path.ident, Some(&path.tree)),
        UseTree::Name(name) => (&name.ident, None),
        UseTree::Rename(rename) => (&rename.ident, None),
    };
    match name.to_string().as_str() {
        "crate" => prefix.clear(),
        "super" => drop(prefix.pop()),
        "self" => {}
        name => prefix.push(name.into()),
    }
    rest.map_or_else(|| vec![prefix.clone()], |rest| flatten(rest, prefix.clone()))
}

/// The module that defines what `import` names.
fn definer(import: &[String], modules: &BTreeMap<ModulePath, Module>) -> ModulePath {
    let depth =
        (0..=import.len()).rfind(|depth| modules.contains_key(&import[..*depth])).unwrap_or(0);
    let (module, rest) = import.split_at(depth);
    match rest.first().and_then(|name| modules[module].exports.get(name)) {
        Some(origin) if origin != import => definer(origin, modules),
        _ => module.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_found_through_re_exports() {
        let src = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(src.path().join(name), text).unwrap();
        write("lib.rs", "mod a; mod b; pub use a::A; pub use b::B;");
        write("a.rs", "use std::fmt; use crate::B;");
        write("b.rs", "");
        check_acyclic(src.path()).unwrap();
        write("b.rs", "use super::{a::A};");
        let error = check_acyclic(src.path()).unwrap_err().to_string();
        assert!(error.ends_with("circle: crate::a, crate::b"), "{error}");
    }
}
