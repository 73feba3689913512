//! The folders that systemd would make for a root's packages at each boot, such as /run/postgresql.

use std::path::Path;

use anyhow::Result;
use ukl_bundle::Accounts;
use ukl_image::{Content, Node, Tree};
use ukl_manifest::User;

const RULES: &str = "/usr/lib/tmpfiles.d";

/// Makes each folder that a rule of tmpfiles.d(5) asks for, and that `tree` lacks.
pub fn create_folders(tree: &mut Tree, accounts: &Accounts) -> Result<()> {
    for file in tree.list(RULES.as_ref()) {
        let text = tree.read(&file).unwrap_or_default();
        for (path, node) in
            String::from_utf8_lossy(&text).lines().filter_map(|line| folder_of(line, accounts))
        {
            if tree.find(path).is_none() {
                tree.insert(path, node)?;
            }
        }
    }
    Ok(())
}

/// A rule is `TYPE PATH MODE USER GROUP`, and more. A dash, or nothing, is the default.
fn folder_of<'l>(rule: &'l str, accounts: &Accounts) -> Option<(&'l Path, Node)> {
    let mut fields = rule.split_whitespace();
    fields.next().filter(|kind| kind.starts_with(['d', 'D']))?;
    let path = fields.next().filter(|path| path.starts_with('/') && !path.contains('%'))?;
    let mut next_or = |default| fields.next().filter(|field| *field != "-").unwrap_or(default);

    let mut node = Node::new(Content::Folder, u32::from_str_radix(next_or("755"), 8).ok()?);
    let owner = User::Named(format!("{}:{}", next_or("0"), next_or("0")));
    node.meta.owner = accounts.identify(&owner).ok()?.ids;
    Some((Path::new(path), node))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_for_folders_are_followed() {
        let rules =
            "# d /comment\nd /run/a 2775 nobody nogroup - -\nD! /run/b\nr /run/c\nd /run/%u\n";
        let mut tree = Tree::default();
        tree.insert("/usr/lib/tmpfiles.d/a.conf".as_ref(), Node::file(Vec::from(rules), 0o644))
            .unwrap();
        create_folders(&mut tree, &Accounts::default()).unwrap();

        let made = tree
            .below("/run".as_ref())
            .map(|(path, node)| (path.to_str(), node.meta.mode, node.meta.owner));
        assert_eq!(
            Vec::from_iter(made),
            [(Some("/run/a"), 0o2775, (65534, 65534)), (Some("/run/b"), 0o755, (0, 0))]
        );
    }
}
